//! The named columns that a model was fitted on, and the encoding of named data into its features.

mod levels;

use std::collections::BTreeSet;
use std::ops::Deref;

use ndarray::{Array2, ShapeBuilder};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

pub use self::levels::{Level, LevelIndex, Lookup};
pub(crate) use self::levels::{find_placeholders, find_respelling};
use crate::data::Kind;
use crate::error::ensure;
use crate::memory::ensure_memory;
use crate::{Error, Result};

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FieldType {
    /// Numbers.
    Number,
    /// Instants, as seconds from 1970 in UTC.
    Datetime,
    /// Lengths of time, in seconds.
    Duration,
    /// Levels without an order.
    Category,
    /// Levels in order. Trees split their codes as they would a number.
    #[serde(rename = "ordered category")]
    OrderedCategory,
}

/// One column of a schema.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// The column's name. It is null if the model was fitted on an array without names.
    pub name: Json,
    /// The type of the column's values.
    pub kind: FieldType,
    /// A category's levels. A level's index here is its code, which is the number that trees read.
    pub levels: Option<Vec<Json>>,
    /// For a datetime column, whether its values had a time zone, if that is known.
    pub is_zoned: Option<bool>,
}

/// The values of one named column, for fitting or for predicting.
#[derive(Clone, Copy, Debug)]
pub enum Values<'a> {
    /// Numbers, with NaN for a missing value. A fit treats them as numeric. A prediction treats
    /// them as levels if the column was categorical in the fit.
    Numbers(&'a [f64]),
    /// Seconds from 1970. NaN is missing.
    Datetimes(&'a [f64]),
    /// Levels that are text.
    Text(&'a [Option<&'a str>]),
    /// Levels that are integers, such as IDs.
    Ids(&'a [Option<i64>]),
}

impl Values<'_> {
    fn len(self) -> usize {
        match self {
            Self::Numbers(values) | Self::Datetimes(values) => values.len(),
            Self::Text(values) => values.len(),
            Self::Ids(values) => values.len(),
        }
    }
}

/// A model's columns, in the order of its features. Columns are matched by name, and levels by
/// value.
#[derive(Clone, Debug)]
pub struct Schema {
    fields: Vec<Field>,
    names: Vec<String>,
    /// The index of each field's levels. It is empty for a field that has no levels.
    indexes: Vec<LevelIndex>,
    /// Whether a level that the fit did not see is an error, and not a missing value.
    pub refuses_unknown: bool,
}

impl Deref for Schema {
    type Target = [Field];

    fn deref(&self) -> &[Field] {
        &self.fields
    }
}

impl<'a> IntoIterator for &'a Schema {
    type Item = &'a Field;
    type IntoIter = std::slice::Iter<'a, Field>;

    fn into_iter(self) -> Self::IntoIter {
        self.fields.iter()
    }
}

impl Schema {
    /// The schema of these fields.
    pub fn new(fields: Vec<Field>) -> Result<Self> {
        let name = |(index, field): (usize, &Field)| match &field.name {
            Json::String(name) => name.clone(),
            Json::Null => format!("x{index}"),
            other => other.to_string(),
        };
        let names: Vec<_> = fields.iter().enumerate().map(name).collect();
        let mut seen = std::collections::HashSet::new();
        for (field, name) in fields.iter().zip(&names) {
            let is_category =
                matches!(field.kind, FieldType::Category | FieldType::OrderedCategory);
            ensure!(
                is_category == field.levels.is_some(),
                "column '{name}' must have levels only if it is a category"
            );
            ensure!(
                field.name.is_null() || seen.insert(&field.name),
                "there are two columns named '{name}'"
            );
        }
        let indexes = fields
            .iter()
            .map(|field| field.levels.iter().flatten().map(Level::from).collect())
            .collect();
        Ok(Self { fields, names, indexes, refuses_unknown: false })
    }

    /// The schema that Python would learn from these columns. Levels are sorted, and a placeholder
    /// such as "N/A" is missing. Several spellings of one level, or of a missing value, are
    /// refused.
    pub fn learn(columns: &[(&str, Values)]) -> Result<Self> {
        let field = |&(name, values): &(&str, Values)| {
            let (kind, levels) = match values {
                Values::Numbers(_) => (FieldType::Number, None),
                Values::Datetimes(_) => (FieldType::Datetime, None),
                Values::Text(texts) => (FieldType::Category, Some(text_levels(name, texts)?)),
                Values::Ids(ids) => {
                    let distinct = BTreeSet::from_iter(ids.iter().flatten().copied());
                    (FieldType::Category, Some(distinct.into_iter().map(Json::from).collect()))
                }
            };
            Ok(Field { name: name.into(), kind, levels, is_zoned: None })
        };
        Self::new(columns.iter().map(field).collect::<Result<_>>()?)
    }

    /// How trees read each feature.
    pub fn kinds(&self) -> Vec<Kind> {
        let kind = |field: &Field| match (&field.levels, field.kind) {
            (Some(levels), FieldType::Category) => {
                Kind::Categorical { n_levels: levels.len() as u32 }
            }
            _ => Kind::Numeric,
        };
        self.fields.iter().map(kind).collect()
    }

    /// Each column's name as text. Columns without a name are called `x0`, `x1` and so on.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Encodes named columns, in any order, as a matrix of shape (rows, features). Columns that the
    /// schema lacks are ignored.
    pub fn encode(&self, columns: &[(&str, Values)]) -> Result<Array2<f64>> {
        let by_name: foldhash::HashMap<_, _> = columns.iter().copied().collect();
        ensure!(by_name.len() == columns.len(), "two of the columns have the same name");
        let find =
            |name: &String| by_name.get(name.as_str()).copied().ok_or_else(|| missing_column(name));
        let columns: Vec<_> = self.names.iter().map(find).collect::<Result<_>>()?;
        let n_rows = columns.first().map_or(0, |values| values.len());
        ensure_memory([size_of::<f64>(), n_rows, self.len()])?;
        let mut matrix = Array2::zeros((n_rows, self.len()).f());
        for (feature, (values, mut cells)) in
            columns.into_iter().zip(matrix.columns_mut()).enumerate()
        {
            let name = &self.names[feature];
            ensure!(
                values.len() == n_rows,
                "column '{name}' has {} rows, and the first has {n_rows}",
                values.len()
            );
            for (row, cell) in cells.iter_mut().enumerate() {
                *cell = match values {
                    Values::Numbers(numbers) | Values::Datetimes(numbers) => {
                        self.encode_value(feature, &Level::Float(numbers[row]))?
                    }
                    Values::Text(texts) => {
                        texts[row].map_or(Ok(f64::NAN), |text| self.encode_text(feature, text))?
                    }
                    Values::Ids(ids) => ids[row].map_or(Ok(f64::NAN), |id| {
                        self.encode_value(feature, &Level::Integer(id.into()))
                    })?,
                };
            }
        }
        Ok(matrix)
    }

    /// Encodes records as a matrix of shape (rows, features). Each record is a JSON object of named
    /// values, or an array of values in the order of the features. Null is a missing value.
    pub fn encode_records(&self, records: &[Json]) -> Result<Array2<f64>> {
        ensure_memory([size_of::<f64>(), records.len(), self.len()])?;
        let mut matrix = Array2::zeros((records.len(), self.len()));
        for (record, mut cells) in records.iter().zip(matrix.rows_mut()) {
            let has_all_values = record.as_array().is_none_or(|values| values.len() == self.len());
            ensure!(has_all_values, "the record needs {} values", self.len());
            for (feature, (cell, name)) in cells.iter_mut().zip(&self.names).enumerate() {
                let value = record.get(feature).or_else(|| record.get(name));
                *cell = match value.ok_or_else(|| missing_column(name))? {
                    Json::String(text) => self.encode_text(feature, text)?,
                    Json::Array(_) | Json::Object(_) => {
                        return Err(Error::Invalid(format!("column '{name}' takes one value")));
                    }
                    value => self.encode_value(feature, &value.into())?,
                };
            }
        }
        Ok(matrix)
    }

    fn encode_text(&self, feature: usize, text: &str) -> Result<f64> {
        let is_category = self.fields[feature].levels.is_some();
        let lookup =
            if is_category { self.indexes[feature].lookup_text(text) } else { Lookup::OtherType };
        self.encode_lookup(feature, lookup, &text)
    }

    fn encode_value(&self, feature: usize, value: &Level) -> Result<f64> {
        match (&self.fields[feature].levels, value) {
            (None, &Level::Float(number)) => Ok(number),
            (None, &Level::Integer(number)) => Ok(number as f64),
            _ => self.encode_lookup(feature, self.indexes[feature].lookup(value), value),
        }
    }

    /// The number that trees read for a value that was looked up, or the error that refuses it.
    fn encode_lookup(
        &self,
        feature: usize,
        lookup: Lookup,
        value: &dyn std::fmt::Debug,
    ) -> Result<f64> {
        let problem = match lookup {
            Lookup::Known(code) => return Ok(code.into()),
            Lookup::Missing => return Ok(f64::NAN),
            Lookup::Unknown if !self.refuses_unknown => return Ok(f64::NAN),
            Lookup::Unknown => "a level that the fit did not see",
            Lookup::OtherType => "of another type than its values in the fit",
            Lookup::Rounded => "a float that is too coarse for its integer levels",
        };
        Err(Error::Invalid(format!(
            "column '{}' has {value:?}, which is {problem}",
            self.names[feature]
        )))
    }
}

fn missing_column(name: &str) -> Error {
    Error::Invalid(format!("the data lacks column '{name}'"))
}

/// The sorted levels of a text column, without any placeholder for a missing value.
fn text_levels(name: &str, texts: &[Option<&str>]) -> Result<Vec<Json>> {
    let mut levels = Vec::from_iter(BTreeSet::from_iter(texts.iter().flatten().copied()));
    let placeholders = find_placeholders(&levels);
    ensure!(
        placeholders.len() + usize::from(texts.contains(&None)) <= 1,
        "column '{name}' seems to spell a missing value in several ways, one of them {:?}; make them all None",
        levels[placeholders[0]]
    );
    if let Some(found) = find_respelling(&levels) {
        let [first, second] = found.indices.map(|index| levels[index]);
        let difference = found.difference;
        return Err(Error::Invalid(format!(
            "in column '{name}', {first:?} and {second:?} differ only in {difference}"
        )));
    }
    if let [index] = placeholders[..] {
        levels.remove(index);
    }
    Ok(levels.into_iter().map(Json::from).collect())
}
