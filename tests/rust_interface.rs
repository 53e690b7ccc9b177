//! The crate, used without Python.

use forestrs::ndarray::{Array2, s};
use forestrs::{
    BoostParams, Dataset, Error, Features, ForestParams, InstructionSet, Kind, Model, Progress,
    PruneOn, Target, TreeParams,
};

/// A number with gaps, a category and noise; the class follows the first two.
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
    let forest = ForestParams { n_trees: 5, ..ForestParams::default() };
    let booster = BoostParams { n_rounds: 5, ..BoostParams::default() };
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
fn bad_data_and_cancelling_are_errors() -> forestrs::Result<()> {
    let (x, _) = table(3);
    let features = Features::from(x.view());
    let with_gap = Dataset::new(&features, Target::Numbers(&[0.0, f64::NAN, 1.0]));
    assert!(matches!(with_gap, Err(Error::Invalid(message)) if message.contains("row 1")));

    let (data, progress) =
        (Dataset::new(&features, Target::Numbers(&[0.0; 3]))?, Progress::default());
    progress.cancel();
    assert!(matches!(ForestParams::default().fit(&data, &progress), Err(Error::Cancelled)));
    Ok(())
}

#[test]
fn a_rising_rate_has_the_given_mean() -> forestrs::Result<()> {
    let x = Array2::<f32>::zeros((4, 1));
    let features = Features::from(x.view());
    let data = Dataset::new(&features, Target::Numbers(&[1.0; 4]))?;
    let usual = BoostParams { n_rounds: 2, start_from_zero: true, ..BoostParams::default() };
    let model = BoostParams { rate_rises: true, ..usual }.fit(&data, &Progress::default())?.model;
    assert!((model.predict(&features)?[[0, 0]] - (1.0 - 0.94 * 0.86)).abs() < 1e-6);
    Ok(())
}
