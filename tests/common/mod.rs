//! Helpers that the fuzzer and the tests of damaged files share.

use forestrs::ndarray::Array2;
use forestrs::serde_json::Value;
use forestrs::{Explainer, Features, Model, Progress, PruneOn, SavedModel, Voting};

/// A header has the magic bytes, the format version, the file's length and a checksum of those.
const HEADER_BYTES: usize = 24;
/// A checksum of the body ends the file.
const CHECKSUM_BYTES: usize = 4;

/// Gives the file's body a valid header and checksum, so that damage to the body reaches the
/// parser.
pub fn repaired(file: &[u8]) -> Vec<u8> {
    let body =
        file.get(HEADER_BYTES..file.len().saturating_sub(CHECKSUM_BYTES)).unwrap_or_default();
    let length = ((HEADER_BYTES + body.len() + CHECKSUM_BYTES) as u64).to_le_bytes();
    let header = [&b"forestrs"[..], &1u32.to_le_bytes(), &length].concat();
    let checksum = |part: &[u8]| crc32fast::hash(part).to_le_bytes();
    [&header[..], &checksum(&header), body, &checksum(body)].concat()
}

/// Returns whether the file loads. If it does, this uses the model in many ways, and panics if the
/// model is not sound.
pub fn load_and_use(file: &[u8]) -> bool {
    if let Ok(saved) = SavedModel::from_bytes(file) {
        saved.predict_one(&vec![Value::Null; saved.columns.len()].into()).unwrap();
    }
    let Ok(model) = Model::from_bytes(file) else { return false };
    let cell = |(row, column): (usize, usize)| {
        [0.0, 1.0, f64::NAN, 70.0, -3.5, f64::INFINITY, 2.0][(row * (column + 1) + column) % 7]
    };
    let progress = &Progress::default();
    for n_rows in [1, 20] {
        let x = Array2::from_shape_fn((n_rows, model.kinds().len()), cell);
        let features = Features::from(x.view());
        for voting in [Voting::Soft, Voting::Hard] {
            model.predict_with(&features, voting, progress).unwrap();
            model.clone().with_voting(voting).onnx_trees();
        }
        model.apply(&features, progress).unwrap();
        // An error is fine here, since not every model supports quantiles.
        let _ = model.predict_quantiles(&features, &[0.0, 0.5, 1.0], progress);
        if let Ok(explainer) = Explainer::new(&model) {
            explainer.shap_values(&features, progress).unwrap();
        }
    }
    model.importances();
    // An error is fine here, such as one for lack of memory.
    let _ = (model.pruning_path(PruneOn::Error), model.prune(&[0.01], PruneOn::Impurity));
    assert_eq!(Model::from_bytes(&model.to_bytes()).unwrap().trees().len(), model.trees().len());
    true
}
