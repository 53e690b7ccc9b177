//! Asking the system for memory in ways that can fail.
//!
//! Rust aborts the process when an allocation fails. So each large step first checks that what it
//! will need is there.

use memmap2::MmapMut;

use crate::{Error, Result};

/// A step that needs less than this is not worth a system call.
const LEAST_CHECKED: usize = 1 << 20;
/// What the allocator and the small steps may take besides.
const HEADROOM: usize = 1 << 25;

/// Fails unless the product of these factors, in bytes, could be had now.
pub(crate) fn ensure_room<const N: usize>(factors: [usize; N]) -> Result<()> {
    let bytes = factors.into_iter().fold(1, usize::saturating_mul);
    if bytes >= LEAST_CHECKED {
        map(bytes.saturating_add(HEADROOM))?;
    }
    Ok(())
}

/// Zeroed memory for scattered reads, which in small pages would mostly miss the address cache.
pub(crate) fn huge_pages(size: usize) -> Result<MmapMut> {
    const HUGE_PAGE: usize = 1 << 21;
    // Linux aligns a mapping to huge pages if its size is a whole number of them.
    let memory = map(if size < HUGE_PAGE / 2 { size } else { size.next_multiple_of(HUGE_PAGE) })?;
    #[cfg(target_os = "linux")]
    let _only_a_hint = memory.advise(memmap2::Advice::HugePage);
    Ok(memory)
}

fn map(bytes: usize) -> Result<MmapMut> {
    MmapMut::map_anon(bytes).map_err(|_| Error::Memory(bytes))
}
