//! Tests that the crate alone reads the files that Python saved.

mod common;

use std::fs::read;
use std::path::PathBuf;

use forestrs::SavedModel;
use forestrs::serde_json::{self, Value};

fn path(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests", "data", "models", name].iter().collect()
}

/// The records and the predictions that Python stored with the files of this format version.
fn expected(version: u32) -> Value {
    serde_json::from_slice(&read(path(&format!("v{version}.json"))).unwrap()).unwrap()
}

#[test]
fn each_predicts_from_named_values_as_python_did() {
    [1, 2].map(expected).iter().for_each(check_predictions);
}

fn check_predictions(expected: &Value) {
    for (name, rows) in expected["outputs"].as_object().unwrap() {
        let saved = SavedModel::from_bytes(&read(path(name)).unwrap()).unwrap();
        for (index, record) in expected["records"].as_array().unwrap().iter().enumerate() {
            assert_eq!(Value::from(saved.predict_one(record).unwrap()), rows[index], "{name}");
        }
        let records = expected["records"].as_array().unwrap();
        let batch =
            SavedModel::from_bytes(&saved.to_bytes()).unwrap().predict_records(records).unwrap();
        assert_eq!(
            Value::from_iter(batch.rows().into_iter().map(|row| row.to_vec())),
            *rows,
            "{name}"
        );
        let error = saved.predict_one(&serde_json::json!({"normal": "text"})).unwrap_err();
        assert!(error.to_string().contains("normal"));
    }
}

#[test]
fn altered_bytes_under_a_right_checksum_give_an_error_or_a_sound_model() {
    for name in expected(1)["outputs"].as_object().unwrap().keys() {
        let file = read(path(name)).unwrap();
        assert!(common::load_and_use(&file));
        // The trees are at the end of the file.
        let positions = (0..file.len()).rev().take(1500).step_by(7);
        for (position, flip) in positions.zip([1, 0x80, 0x7f].into_iter().cycle()) {
            let mut altered = file.clone();
            altered[position] ^= flip;
            common::load_and_use(&common::repaired(&altered));
        }
    }
}
