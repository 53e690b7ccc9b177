//! A model with its columns and class labels, which is what a file from Rust or Python holds.

use std::collections::BTreeMap;

use ndarray::Array2;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use serde_json::value::{RawValue, to_raw_value};

use super::damaged;
use crate::Result;
use crate::data::{Features, Kind};
use crate::error::ensure;
use crate::model::{Model, Output, Voting};
use crate::schema::{Field, FieldType, Schema, Values};

/// A model without a schema gets numbered levels, up to this many in total. Without a limit, a
/// small file could make them take gigabytes.
const MAX_NUMBERED_LEVELS: usize = 1 << 22;

/// JSON values that only Python interprets. They are kept as the exact text that it wrote.
type Verbatim = BTreeMap<String, Box<RawValue>>;

/// The JSON that a file holds beside its trees. `docs/format.md` specifies it.
#[derive(Serialize, Deserialize)]
struct Description {
    estimator: String,
    columns: Vec<Field>,
    has_names: bool,
    n_targets: usize,
    classes: Vec<Labels>,
    params: Verbatim,
    results: Verbatim,
}

#[derive(Serialize, Deserialize)]
struct Labels {
    items: Vec<Json>,
    /// NumPy's name for the type of the labels.
    dtype: String,
}

/// The part of a description that is needed to load the trees. [`Model::to_bytes`] writes only this
/// part.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Header {
    #[serde(skip_serializing)]
    estimator: Option<String>,
    pub params: HeaderParams,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct HeaderParams {
    #[serde(default)]
    pub voting: Voting,
}

impl Header {
    pub fn read(description: &str) -> Result<Self> {
        if description.is_empty() {
            Ok(Self::default())
        } else {
            serde_json::from_str(description).map_err(damaged)
        }
    }

    pub fn write(voting: Voting) -> String {
        to_json(&Self { estimator: None, params: HeaderParams { voting } }).to_string()
    }
}

/// A model with its columns and class labels. It predicts from named values, and both Rust and
/// Python can load its bytes.
#[derive(Clone, Debug)]
pub struct SavedModel {
    /// The trees.
    pub model: Model,
    /// The features, in order.
    pub columns: Schema,
    /// A classifier's labels for each target, in the order of their probabilities.
    pub classes: Vec<Vec<Json>>,
    /// The model's voting at the time when this value was made or loaded.
    pub voting: Voting,
    /// The name of the Python class that the file loads as.
    estimator: String,
    label_dtypes: Vec<String>,
    params: Verbatim,
    results: Verbatim,
}

impl SavedModel {
    /// A model that was fitted on columns with this schema. `classes` is empty for numeric targets.
    pub fn new(model: Model, columns: Schema, classes: Vec<Vec<Json>>) -> Result<Self> {
        let family = match model.trees.len() {
            _ if model.additive.is_some() => "GradientBoosting",
            1 if model.voting == Voting::Soft => "DecisionTree",
            _ => "RandomForest",
        };
        let task = if classes.is_empty() { "Regressor" } else { "Classifier" };
        let mut params = Verbatim::new();
        if family == "RandomForest" {
            params.insert("n_estimators".into(), to_json(&model.trees.len()));
        }
        if family == "RandomForest" && model.trees.iter().any(|tree| tree.has_kept_targets()) {
            params.insert("keep_targets".into(), to_json(&true));
        }
        let label_dtypes = classes.iter().map(|labels| dtype_of(labels).into()).collect();
        let saved = Self {
            voting: model.voting,
            model,
            columns,
            classes,
            estimator: format!("{family}{task}"),
            label_dtypes,
            params,
            results: Verbatim::new(),
        };
        ensure!(saved.is_consistent(), "the schema or the classes are not those of the model");
        Ok(saved)
    }

    /// Wraps a model without a schema. Its columns have no names, and its levels and classes are
    /// labelled 0, 1, 2, and so on.
    pub fn unnamed(model: Model) -> Result<Self> {
        let count = |kind: &Kind| {
            if let Kind::Categorical { n_levels } = *kind { Some(n_levels as usize) } else { None }
        };
        let n_levels: usize = model.kinds.iter().filter_map(count).sum();
        ensure!(n_levels <= MAX_NUMBERED_LEVELS, "a model with {n_levels} levels needs a schema");
        let numbers = |count: usize| Vec::from_iter((0..count).map(Json::from));
        let field = |levels: Option<usize>| Field {
            name: Json::Null,
            kind: if levels.is_some() { FieldType::Category } else { FieldType::Number },
            levels: levels.map(numbers),
            is_zoned: None,
        };
        let columns = Schema::new(model.kinds.iter().map(count).map(field).collect())?;
        let classes = if let Output::Classes(count) = model.output {
            vec![numbers(count)]
        } else {
            Vec::new()
        };
        Self::new(model, columns, classes)
    }

    /// Reads a file that was written from Rust or Python.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (model, description) = Model::from_described_bytes(bytes)?;
        if Header::read(description)?.estimator.is_none() {
            return Self::unnamed(model);
        }
        let Description { estimator, columns, classes, params, results, .. } =
            serde_json::from_str(description).map_err(damaged)?;
        let mut columns = Schema::new(columns).map_err(damaged)?;
        columns.refuses_unknown =
            params.get("on_unknown").is_some_and(|value| value.get() == r#""raise""#);
        let (classes, label_dtypes) =
            classes.into_iter().map(|labels| (labels.items, labels.dtype)).unzip();
        let saved = Self {
            voting: model.voting,
            model,
            columns,
            classes,
            estimator,
            label_dtypes,
            params,
            results,
        };
        if saved.is_consistent() {
            Ok(saved)
        } else {
            Err(damaged("its columns or labels do not fit its trees"))
        }
    }

    /// The contents of a file that `forestrs.load` and [`Self::from_bytes`] open.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.model.to_described_bytes(&self.description())
    }

    /// Predicts the targets or class probabilities from named columns, which may be in any order.
    pub fn predict(&self, columns: &[(&str, Values)]) -> Result<Array2<f64>> {
        self.model.predict(&Features::from(self.columns.encode(columns)?.view()))
    }

    /// Like [`Self::predict`], but for records as [`Schema::encode_records`] takes them.
    pub fn predict_records(&self, records: &[Json]) -> Result<Array2<f64>> {
        self.model.predict(&Features::from(self.columns.encode_records(records)?.view()))
    }

    /// Like [`Self::predict_records`], but for one record.
    pub fn predict_one(&self, record: &Json) -> Result<Vec<f64>> {
        Ok(self.predict_records(std::slice::from_ref(record))?.into_iter().collect())
    }

    /// Returns a file's description. If the file has only a [`Header`], this makes up a full
    /// description with unnamed columns.
    #[cfg(feature = "python")]
    pub(crate) fn completed(model: &Model, description: &str) -> Result<String> {
        let is_full = Header::read(description)?.estimator.is_some();
        Ok(if is_full { description.into() } else { Self::unnamed(model.clone())?.description() })
    }

    fn is_consistent(&self) -> bool {
        let output = self.model.output;
        let n_labels: usize = self.classes.iter().map(Vec::len).sum();
        let has_its_labels = match output {
            Output::Number => self.classes.is_empty(),
            Output::Vector { .. } if self.classes.is_empty() => true,
            _ => n_labels == output.width() && self.classes.len() == output.n_targets(),
        };
        has_its_labels && self.columns.kinds() == *self.model.kinds
    }

    fn description(&self) -> String {
        let mut params = self.params.clone();
        params.insert(
            "on_unknown".into(),
            to_json(&if self.columns.refuses_unknown { "raise" } else { "missing" }),
        );
        if self.model.voting == Voting::Hard || params.contains_key("voting") {
            params.insert("voting".into(), to_json(&self.model.voting));
        }
        let labels = |(items, dtype): (&Vec<Json>, &String)| Labels {
            items: items.clone(),
            dtype: dtype.clone(),
        };
        let description = Description {
            estimator: self.estimator.clone(),
            columns: self.columns.to_vec(),
            has_names: self.columns.iter().any(|field| !field.name.is_null()),
            n_targets: if self.classes.is_empty() {
                self.model.output.width()
            } else {
                self.classes.len()
            },
            classes: self.classes.iter().zip(&self.label_dtypes).map(labels).collect(),
            params,
            results: self.results.clone(),
        };
        to_json(&description).to_string()
    }
}

fn to_json(value: &impl Serialize) -> Box<RawValue> {
    to_raw_value(value).expect("all keys are text")
}

fn dtype_of(labels: &[Json]) -> &'static str {
    let all = |is_of_type: fn(&Json) -> bool| labels.iter().all(is_of_type);
    match () {
        _ if all(Json::is_boolean) => "bool",
        _ if all(Json::is_i64) => "int64",
        _ if all(Json::is_f64) => "float64",
        _ => "O",
    }
}
