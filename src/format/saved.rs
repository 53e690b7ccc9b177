//! A model that Python saved, with what it takes to predict from named values.

use std::collections::HashMap;

use ndarray::ArrayView2;
use serde::Deserialize;
use serde_json::Value as Json;

use super::damaged;
use crate::data::{Features, Kind};
use crate::error::ensure;
use crate::{Error, Model, Progress, Result, Voting};

/// A column that the model expects.
#[derive(Clone, Debug, Deserialize)]
pub struct SavedColumn {
    /// Null after a fit on an array.
    pub name: Json,
    /// `"number"`, `"category"`, `"ordered category"`, or in seconds `"datetime"` or `"duration"`.
    pub kind: String,
    /// A category's levels. [`Model::predict`] takes each as its place here.
    pub levels: Option<Vec<Json>>,
}

/// A model with its columns and labels.
#[derive(Clone, Debug)]
pub struct SavedModel {
    /// The trees.
    pub model: Model,
    /// The features, in order.
    pub columns: Vec<SavedColumn>,
    /// A classifier's labels for each target, in the order of their probabilities.
    pub classes: Vec<Vec<Json>>,
    /// How the estimator combined its trees.
    pub voting: Voting,
    refuses_unknown: bool,
    codes: Vec<HashMap<Level, f64>>,
}

#[derive(Deserialize)]
struct Description {
    columns: Vec<SavedColumn>,
    classes: Vec<Labels>,
    params: Json,
}

#[derive(Deserialize)]
struct Labels {
    items: Vec<Json>,
}

/// As in Python, 1, 1.0 and true are one level.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Level {
    Text(String),
    Whole(i128),
    Other(String),
}

impl From<&Json> for Level {
    fn from(value: &Json) -> Self {
        let whole =
            value.as_f64().filter(|x| x.fract() == 0.0 && x.abs() < 1e38).map(|x| x as i128);
        let exact = value.as_number().and_then(|number| number.as_i128());
        match (value, exact.or(whole).or(value.as_bool().map(i128::from))) {
            (Json::String(text), _) => Self::Text(text.clone()),
            (_, Some(whole)) => Self::Whole(whole),
            _ => Self::Other(value.to_string()),
        }
    }
}

impl SavedModel {
    /// Reads the contents of a file that Python's `save` wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (model, description) = Model::from_described_bytes(bytes)?;
        let Description { columns, classes, params } =
            serde_json::from_str(description).map_err(damaged)?;
        let kind = |column: &SavedColumn| match &column.levels {
            Some(levels) if column.kind == "category" => {
                Kind::Categorical { n_levels: levels.len() as u32 }
            }
            _ => Kind::Numeric,
        };
        let classes: Vec<_> = classes.into_iter().map(|labels| labels.items).collect();
        let n_labels: usize = classes.iter().map(Vec::len).sum();
        if !columns.iter().map(kind).eq(model.kinds.iter().copied())
            || ![0, model.output.width()].contains(&n_labels)
        {
            return Err(damaged("its columns or labels do not fit its trees"));
        }
        let codes_of = |column: &SavedColumn| {
            let levels = column.levels.iter().flatten().zip(0u32..);
            levels.map(|(level, code)| (level.into(), code.into())).collect()
        };
        Ok(Self {
            voting: if params["voting"] == "hard" { Voting::Hard } else { Voting::Soft },
            refuses_unknown: params["on_unknown"] == "raise",
            codes: columns.iter().map(codes_of).collect(),
            model,
            columns,
            classes,
        })
    }

    /// The numbers or class probabilities for a JSON object of named values, or an array of
    /// values in order. Null is missing.
    pub fn predict_one(&self, record: &Json) -> Result<Vec<f64>> {
        let n_columns = self.columns.len();
        let is_whole = record.as_array().is_none_or(|values| values.len() == n_columns);
        ensure!(is_whole, "the record needs {n_columns} values");
        let row: Vec<_> =
            (0..n_columns).map(|place| self.cell(record, place)).collect::<Result<_>>()?;
        let row = ArrayView2::from_shape((1, n_columns), &row).expect("the row has this size");
        let outputs =
            self.model.predict_with(&Features::from(row), self.voting, &Progress::default())?;
        Ok(outputs.into_iter().collect())
    }

    fn cell(&self, record: &Json, place: usize) -> Result<f64> {
        let SavedColumn { name, levels, .. } = &self.columns[place];
        let value = record.get(place).or_else(|| record.get(name.as_str()?));
        let value =
            value.ok_or_else(|| Error::Invalid(format!("the record lacks column {name}")))?;
        let found = match levels {
            _ if value.is_null() => Some(f64::NAN),
            None => value.as_f64().or(value.as_bool().map(f64::from)),
            Some(levels) => self.codes[place].get(&value.into()).copied().or_else(|| {
                // Text comes last, so the two ends show which types the fit saw.
                let mut ends = levels.first().into_iter().chain(levels.last());
                let is_alike =
                    levels.is_empty() || ends.any(|end| end.is_string() == value.is_string());
                (is_alike && !self.refuses_unknown).then_some(f64::NAN)
            }),
        };
        found.ok_or_else(|| Error::Invalid(format!("column {name} cannot take {value}")))
    }
}
