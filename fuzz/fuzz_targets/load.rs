//! Any bytes under right checksums must give an error, or a model on which every call works.
#![no_main]

#[path = "../../tests/common/mod.rs"]
mod common;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    common::load_and_use(&common::repaired(bytes));
});
