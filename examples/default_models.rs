//! Fits the default booster and the default random forest on the Carseats table, and saves them for
//! Python: `cargo run --release --example default_models -- FOLDER`.

use std::error::Error;
use std::path::PathBuf;

use forestrs::{
    BoostParams, Dataset, Features, ForestParams, Progress, SavedModel, Schema, Target, Values,
};

fn main() -> Result<(), Box<dyn Error>> {
    let folder =
        PathBuf::from(std::env::args().nth(1).ok_or("give a folder to save the models in")?);

    // This file has no quoted commas, and its first column is the target.
    let cells =
        |line: &'static str| Vec::from_iter(line.split(',').map(|cell| cell.trim_matches('"')));
    let rows: Vec<_> = include_str!("../tests/data/carseats.csv").lines().map(cells).collect();
    let (names, rows) = (&rows[0], &rows[1..]);
    let texts = Vec::from_iter(
        (0..names.len()).map(|column| Vec::from_iter(rows.iter().map(|row| Some(row[column])))),
    );
    // A column is numeric if all of its cells parse as numbers.
    let parse =
        |column: &Vec<Option<&str>>| column.iter().map(|cell| (*cell)?.parse().ok()).collect();
    let numbers: Vec<Option<Vec<f64>>> = texts.iter().map(parse).collect();
    let named = |column: usize| match &numbers[column] {
        Some(numbers) => (names[column], Values::Numbers(numbers)),
        None => (names[column], Values::Text(&texts[column])),
    };
    let columns: Vec<_> = (1..names.len()).map(named).collect();
    let sales = numbers[0].as_deref().ok_or("the target is not numeric")?;

    let schema = Schema::learn(&columns)?;
    let x = schema.encode(&columns)?;
    let features = Features::from(x.view());
    let data = Dataset::new(&features, Target::Numbers(sales))?.with_schema(&schema)?;

    let progress = Progress::default();
    let booster = BoostParams::default().fit(&data, &progress)?.model;
    let forest = ForestParams::default().fit(&data, &progress)?.model;
    // A model can also be saved without its schema. It then predicts from encoded numbers alone.
    std::fs::write(folder.join("unnamed.frs"), forest.to_bytes())?;
    for (name, model) in [("booster.frs", booster), ("forest.frs", forest)] {
        let saved = SavedModel::new(model, schema.clone(), Vec::new())?;
        println!("{name} predicts {} for the first store", saved.predict(&columns)?[[0, 0]]);
        std::fs::write(folder.join(name), saved.to_bytes())?;
    }
    Ok(())
}
