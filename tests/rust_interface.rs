//! Tests of the crate's public interface, without Python.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use forestrs::ndarray::{Array2, s};
use forestrs::objective::{Gradients, Huber, Objective, Scores, SquaredError};
use forestrs::serde_json::json;
use forestrs::{
    BoostParams, Dataset, Error, Features, ForestParams, InstructionSet, Kind, Model, Progress,
    PruneOn, SavedModel, Schema, Target, TreeParams, Values, Voting, run_watched,
};

/// A table of three features: a number with missing values, a category and noise. The class depends
/// on the first two.
fn table(n_rows: usize) -> (Array2<f32>, Vec<u32>) {
    let cell = |(row, column): (usize, usize)| match column {
        0 if row % 11 == 0 => f32::NAN,
        0 => (row * 37 % 101) as f32,
        1 => (row * 7 % 5) as f32,
        _ => (row * 7919 % 1009) as f32,
    };
    let x = Array2::from_shape_fn((n_rows, 3), cell);
    let label = |row: usize| u32::from(x[[row, 0]] > 50.0) + u32::from(x[[row, 1]] % 2.0 == 1.0);
    let labels = (0..n_rows).map(label).collect();
    (x, labels)
}

fn fit_each(data: &Dataset) -> forestrs::Result<[Model; 3]> {
    let progress = &Progress::default();
    let tree = TreeParams { max_features: Some(3), ..ForestParams::default().tree };
    let forest = ForestParams { n_trees: 5, tree, ..ForestParams::default() };
    let booster = BoostParams { n_rounds: Some(5), ..BoostParams::default() };
    let tree = TreeParams::default().fit(data, progress)?;
    Ok([tree, forest.fit(data, progress)?.model, booster.fit(data, progress)?.model])
}

#[test]
fn every_learner_fits_saves_and_predicts_alike_on_any_instructions() -> forestrs::Result<()> {
    let (x, labels) = table(9000);
    let features = Features::from(x.view());
    let kinds = vec![Kind::Numeric, Kind::Categorical { n_levels: 5 }, Kind::Numeric];
    let target = Target::Classes { labels: &labels, n_classes: 3 };
    let data = Dataset::new(&features, target)?.with_kinds(kinds)?;
    let models = fit_each(&data)?;
    for model in &models {
        let shares = model.predict(&Features::from(x.slice(s![..300, ..])))?;
        assert!((0..300).all(|row| shares[[row, labels[row] as usize]] > 0.5));
        assert_eq!(&Model::from_bytes(&model.to_bytes())?, model);
    }
    assert_eq!(models[0].prune(&[1.0], PruneOn::Error)?[0].trees()[0].n_leaves(), 1);
    for set in InstructionSet::available() {
        set.force()?;
        assert_eq!(fit_each(&data)?, models);
    }
    Ok(())
}

#[test]
fn a_booster_is_the_same_however_its_work_is_divided() -> forestrs::Result<()> {
    // Batches of splits are undone, rows are divided, and with 150 columns so are the features.
    for (n_rows, n_columns, max_bins) in
        [(30_000, 6, Some(255)), (6000, 150, Some(63)), (2000, 6, None)]
    {
        let hash = |number: usize| BuildHasherDefault::<DefaultHasher>::new().hash_one(number);
        let n_values = |column: usize| if column < 3 { [600, 5, 2][column] } else { 1000 };
        let cell = |(row, column)| (hash(row * n_columns + column) % n_values(column)) as f32;
        let x = Array2::from_shape_fn((n_rows, n_columns), cell);
        let y: Vec<_> = x
            .outer_iter()
            .map(|x| f64::from(x[0] % 3.0 + x[1] * (x[3] / 99.0).sin() + x[5] % 2.0))
            .collect();
        let mut kinds = vec![Kind::Numeric; n_columns];
        kinds[..2].copy_from_slice(&[600, 5].map(|n_levels| Kind::Categorical { n_levels }));
        let features = Features::from(x.view());
        let data = Dataset::new(&features, Target::Numbers(&y))?.with_kinds(kinds)?;
        let plain = BoostParams {
            n_rounds: Some(2),
            max_leaf_nodes: Some(40),
            max_bins,
            ..BoostParams::default()
        };
        let huber = BoostParams {
            objective: Some(Arc::new(Huber(0.9))),
            subsample: 0.7,
            random_thresholds: Some(true),
            ..plain.clone()
        };
        let by_depth =
            BoostParams { max_leaf_nodes: Some(usize::MAX), max_depth: Some(5), ..plain.clone() };
        for params in [plain, huber, by_depth] {
            let fit =
                |n_threads| run_watched(n_threads, |progress| params.fit(&data, progress), |_| ());
            let model = fit(1)?.model;
            for n_threads in [2, 5, 24] {
                assert!(fit(n_threads)?.model == model, "{n_rows} rows on {n_threads} threads");
            }
        }
    }
    Ok(())
}

#[test]
fn bad_data_and_cancelling_are_errors() -> forestrs::Result<()> {
    let (x, _) = table(3);
    let features = Features::from(x.view());
    let with_missing = Dataset::new(&features, Target::Numbers(&[0.0, f64::NAN, 1.0]));
    assert!(matches!(with_missing, Err(Error::Invalid(message)) if message.contains("row 1")));

    let data = Dataset::new(&features, Target::Numbers(&[0.0; 3]))?;
    let progress = Progress::default();
    progress.cancel();
    assert!(matches!(ForestParams::default().fit(&data, &progress), Err(Error::Cancelled)));
    Ok(())
}

/// Squared error, as a user would write it over whole arrays.
#[derive(Debug)]
struct CustomSquaredError;

impl Objective for CustomSquaredError {
    fn initial_scores(&self, scores: &Scores) -> Vec<f64> {
        SquaredError.initial_scores(scores)
    }

    fn gradients(&self, scores: &Scores, out: &mut Gradients) -> forestrs::Result<f64> {
        let raw = scores.raw();
        let errors =
            Array2::from_shape_fn(raw.dim(), |(_, row)| raw[[0, row]] - scores.target(row));
        let losses: Vec<_> = errors.iter().map(|error| error * error).collect();
        out.write_arrays(scores, &losses, errors.view(), Array2::ones(raw.dim()).view())
    }
}

#[test]
fn an_objective_from_outside_gives_the_built_in_model() -> forestrs::Result<()> {
    let (x, labels) = table(1500);
    let y: Vec<_> =
        labels.iter().zip(0..).map(|(&label, row)| f64::from(label + row % 3)).collect();
    let weights: Vec<_> = (0..y.len()).map(|row| (row % 4) as f64).collect();
    let features = Features::from(x.view());
    let data = Dataset::new(&features, Target::Numbers(&y))?.with_weights(&weights)?;
    let built_in = BoostParams { n_rounds: Some(8), ..BoostParams::default() };
    let custom = BoostParams { objective: Some(Arc::new(CustomSquaredError)), ..built_in.clone() };
    let [built_in, custom] =
        [built_in, custom].map(|params| params.fit(&data, &Progress::default()).unwrap());
    assert_eq!(custom.model.predict(&features)?, built_in.model.predict(&features)?);
    assert_eq!(custom.train_loss, built_in.train_loss);
    Ok(())
}

#[test]
fn a_named_model_keeps_its_voting_and_reads_levels_by_value() -> forestrs::Result<()> {
    let towns = [Some("Lynn"), Some("Salem"), Some("N/A")].repeat(20);
    let (rooms, labels): (Vec<_>, Vec<_>) =
        (0..60).map(|row| (f64::from(row % 4), u32::from(row % 3 == 1 || row % 7 == 0))).unzip();
    let columns = [("rooms", Values::Numbers(&rooms)), ("town", Values::Text(&towns))];
    let mut schema = Schema::learn(&columns)?;
    schema.refuses_unknown = true;
    assert_eq!(schema[1].levels, Some(vec![json!("Lynn"), json!("Salem")]));
    let x = schema.encode(&columns)?;
    let features = Features::from(x.view());
    let data = Dataset::new(&features, Target::Classes { labels: &labels, n_classes: 2 })?
        .with_schema(&schema)?;
    let params = ForestParams { n_trees: 8, voting: Voting::Hard, ..ForestParams::default() };
    let model = params.fit(&data, &Progress::default())?.model;
    assert_eq!(Model::from_bytes(&model.to_bytes())?.voting(), Voting::Hard);

    let bytes = SavedModel::new(model, schema, vec![vec![json!("no"), json!("yes")]])?.to_bytes();
    let saved = SavedModel::from_bytes(&bytes)?;
    let votes = saved.predict(&[columns[1], columns[0]])?;
    assert_eq!(votes, Model::from_bytes(&bytes)?.predict(&features)?);
    assert!(votes.iter().all(|share| (8.0 * share).fract() == 0.0));
    let in_town = |town| saved.predict_one(&json!({"rooms": 1, "town": town}));
    assert_eq!(in_town(json!(" SALEM"))?, votes.row(1).to_vec());
    assert_eq!(in_town(json!("n/a"))?, in_town(json!(null))?);
    for wrong in [json!("Boston"), json!(3)] {
        assert!(
            matches!(in_town(wrong), Err(Error::Invalid(message)) if message.contains("'town'"))
        );
    }
    Ok(())
}
