//! What a learner is given: features, a target and weights, checked once.

use super::{Binned, Features, Kind, Sorted};
use crate::Result;
use crate::error::ensure;
use crate::parallel::{AllReduce, Communicator};
use crate::schema::{FieldType, Schema};

/// The most rows in a fit.
pub const MAX_ROWS: usize = 1 << 30;
/// The most features.
pub const MAX_COLUMNS: usize = 1 << 24;
/// The most classes.
pub const MAX_CLASSES: usize = 1 << 16;

/// What is to be predicted, for each row.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    /// Finite numbers.
    Numbers(&'a [f64]),
    /// Classes.
    Classes {
        /// Each in `0..n_classes`.
        labels: &'a [u32],
        /// How many classes there are, including any without rows.
        n_classes: usize,
    },
    /// Several targets, for trees and forests. Classes are given as an indicator for each, and
    /// need [`Criterion::Gini`](crate::Criterion::Gini) or entropy.
    Vectors {
        /// `width` finite numbers for each row.
        values: &'a [f64],
        /// The numbers, or the classes of all the targets.
        width: usize,
        /// At least two.
        n_targets: usize,
    },
}

impl Target<'_> {
    /// A row's true value of one output: its number, or 1 if it has that class and else 0.
    pub(crate) fn component(&self, row: usize, output: usize) -> f64 {
        match self {
            Self::Numbers(values) => values[row],
            Self::Classes { labels, .. } => (labels[row] as usize == output).into(),
            Self::Vectors { values, width, .. } => values[row * width + output],
        }
    }

    /// The squared error or the misclassification of one row's prediction.
    #[inline(always)]
    pub(crate) fn error(&self, row: usize, predicted: &[f64]) -> f64 {
        match self {
            Self::Numbers(values) => (predicted[0] - values[row]).powi(2),
            Self::Vectors { values, width, n_targets } => {
                let pairs = predicted.iter().zip(&values[row * width..]);
                pairs.map(|(predicted, y)| (predicted - y).powi(2)).sum::<f64>() / *n_targets as f64
            }
            Self::Classes { labels, .. } => {
                let (before, rest) = predicted.split_at(labels[row] as usize);
                // The first of equal shares wins, and sums may round equal ones apart.
                const ROUNDING: f64 = 1e-12;
                let beaten = before.iter().any(|p| *p >= rest[0] - ROUNDING)
                    || rest.iter().any(|p| *p > rest[0] + ROUNDING);
                beaten.into()
            }
        }
    }
}

/// A label in `0..n_groups` for each row.
#[derive(Clone, Copy)]
pub(crate) struct GroupLabels<'a> {
    pub labels: &'a [u32],
    pub n_groups: usize,
}

/// The rows to learn from.
#[derive(Clone)]
pub struct Dataset<'a> {
    pub(crate) features: &'a Features<'a>,
    pub(crate) kinds: Vec<Kind>,
    pub(crate) target: Target<'a>,
    pub(crate) weights: Option<&'a [f64]>,
    /// A number for each row and output, by rows.
    pub(crate) offset: Option<&'a [f64]>,
    pub(crate) groups: Option<GroupLabels<'a>>,
    /// The features that hold dates.
    pub(crate) date_features: Vec<usize>,
    /// For messages. It may be empty.
    feature_names: &'a [String],
    /// A larger table that is sorted already, and the indices of these rows in it.
    pub(super) sorted: Option<(&'a Sorted, &'a [u32])>,
    pub(crate) binned: Option<&'a Binned>,
    pub(crate) communicator: Communicator<'a>,
}

impl<'a> Dataset<'a> {
    /// Numeric features and equal weights.
    pub fn new(features: &'a Features<'a>, target: Target<'a>) -> Result<Self> {
        let (n_rows, n_columns) = (features.n_rows(), features.n_columns());
        ensure!((1..=MAX_ROWS).contains(&n_rows), "X has {n_rows} rows; give 1 to {MAX_ROWS}");
        ensure!(
            (1..=MAX_COLUMNS).contains(&n_columns),
            "X has {n_columns} columns; give 1 to {MAX_COLUMNS}"
        );
        match target {
            Target::Numbers(values) => {
                check_rows("y", values, n_rows, "a finite number", |value| value.is_finite())?;
            }
            Target::Vectors { values, width, n_targets } => {
                ensure!(
                    width <= MAX_CLASSES && (2..=width).contains(&n_targets),
                    "y has {n_targets} targets with {width} outputs; give 2 to {MAX_CLASSES}"
                );
                ensure!(values.len() == n_rows * width, "y needs {width} numbers in {n_rows} rows");
                ensure!(values.iter().all(|value| value.is_finite()), "y must be finite");
            }
            Target::Classes { labels, n_classes } => {
                ensure!(
                    n_classes <= MAX_CLASSES,
                    "y has {n_classes} classes, and the limit is {MAX_CLASSES}"
                );
                check_rows("y", labels, n_rows, "a class", |label| (label as usize) < n_classes)?;
            }
        }
        Ok(Self {
            features,
            kinds: vec![Kind::Numeric; n_columns],
            target,
            weights: None,
            offset: None,
            groups: None,
            date_features: Vec::new(),
            feature_names: &[],
            sorted: None,
            binned: None,
            communicator: Communicator::default(),
        })
    }

    /// Says which features are categorical.
    pub fn with_kinds(self, kinds: Vec<Kind>) -> Result<Self> {
        let n_columns = self.kinds.len();
        ensure!(kinds.len() == n_columns, "{} kinds for {n_columns} columns", kinds.len());
        Ok(Self { kinds, ..self })
    }

    /// Says which features hold dates. By those, a fit can hold out the latest of shuffled rows.
    pub fn with_date_features(self, date_features: Vec<usize>) -> Self {
        Self { date_features, ..self }
    }

    /// Names the features in error messages.
    pub fn with_feature_names(self, feature_names: &'a [String]) -> Self {
        Self { feature_names, ..self }
    }

    /// Takes the kinds, names and dates of the features from the schema that encoded them.
    pub fn with_schema(self, schema: &'a Schema) -> Result<Self> {
        let dates =
            (0..schema.len()).filter(|&feature| schema[feature].kind == FieldType::Datetime);
        Ok(self
            .with_kinds(schema.kinds())?
            .with_feature_names(schema.names())
            .with_date_features(dates.collect()))
    }

    /// Gives each row a label in `0..n_groups`. Rows with the same label stay on the same side of
    /// every hold-out that a fit makes.
    pub fn with_groups(self, labels: &'a [u32], n_groups: usize) -> Result<Self> {
        ensure!(n_groups <= MAX_ROWS, "there are {n_groups} groups; give at most {MAX_ROWS}");
        let is_group = |label| (label as usize) < n_groups;
        check_rows(
            "groups",
            labels,
            self.features.n_rows(),
            "below the number of groups",
            is_group,
        )?;
        Ok(Self { groups: Some(GroupLabels { labels, n_groups }), ..self })
    }

    /// Gives a booster numbers to add to its raw scores: for each row in turn, one for each output.
    pub fn with_offset(self, offset: &'a [f64]) -> Result<Self> {
        ensure!(offset.iter().all(|offset| offset.is_finite()), "offset must be finite");
        Ok(Self { offset: Some(offset), ..self })
    }

    /// Weights the rows. A row of weight zero is as if it were not there.
    pub fn with_weights(self, weights: &'a [f64]) -> Result<Self> {
        let usable = |weight: f64| weight.is_finite() && weight >= 0.0;
        let n_rows = self.features.n_rows();
        check_rows("sample_weight", weights, n_rows, "finite and not negative", usable)?;
        let total: f64 = weights.iter().sum();
        ensure!(total > 0.0, "sample_weight is zero in every row; some weight must be positive");
        ensure!(total.is_finite(), "the sum of sample_weight overflows; scale it down");
        Ok(Self { weights: Some(weights), ..self })
    }

    /// Says that the features are these `rows` of a table that is sorted already. That saves time,
    /// and gives the same models.
    pub fn with_sorted(self, sorted: &'a Sorted, rows: &'a [u32]) -> Result<Self> {
        ensure!(sorted.kinds == self.kinds, "the sorted table has other columns");
        let is_sorted = |row| (row as usize) < sorted.n_rows;
        check_rows("rows", rows, self.features.n_rows(), "a row of the sorted table", is_sorted)?;
        Ok(Self { sorted: Some((sorted, rows)), ..self })
    }

    /// Says that these rows, all of positive weight, are one worker's part of a table. A booster
    /// then reads `binned` and not the features, and every worker gets the same model.
    pub fn shared_with(self, workers: &'a dyn AllReduce, binned: &'a Binned) -> Result<Self> {
        let is_alike = binned.kinds == self.kinds && binned.table.n_rows == self.features.n_rows();
        ensure!(
            is_alike && self.rows_of_positive_weight().is_none(),
            "the codes are of other rows"
        );
        Ok(Self { binned: Some(binned), communicator: Communicator(Some(workers)), ..self })
    }

    /// The same rows, already encoded, with another target, other weights and no offset.
    pub(crate) fn with_other_target<'b>(
        &'b self,
        target: Target<'b>,
        weights: Option<&'b [f64]>,
        binned: &'b Binned,
    ) -> Dataset<'b> {
        Dataset { target, weights, offset: None, binned: Some(binned), ..self.clone() }
    }

    /// The same rows, with their encoding.
    pub(crate) fn with_binned<'b>(&'b self, binned: &'b Binned) -> Dataset<'b> {
        Dataset { binned: Some(binned), ..self.clone() }
    }

    /// Calls `job` with a copy of some rows of a local dataset that has no offset.
    pub(crate) fn with_rows<T>(
        &self,
        rows: &[u32],
        job: impl FnOnce(&Dataset) -> Result<T>,
    ) -> Result<T> {
        fn select<T: Copy>(items: &[T], width: usize, rows: &[u32]) -> Vec<T> {
            rows.iter().flat_map(|&row| &items[row as usize * width..][..width]).copied().collect()
        }
        let (numbers, classes);
        let target = match self.target {
            Target::Numbers(values) => {
                numbers = select(values, 1, rows);
                Target::Numbers(&numbers)
            }
            Target::Classes { labels, n_classes } => {
                classes = select(labels, 1, rows);
                Target::Classes { labels: &classes, n_classes }
            }
            Target::Vectors { values, width, n_targets } => {
                numbers = select(values, width, rows);
                Target::Vectors { values: &numbers, width, n_targets }
            }
        };
        let weights = self.weights.map(|weights| select(weights, 1, rows));
        let labels = select(
            self.groups.map_or(&[], |groups| groups.labels),
            self.groups.is_some().into(),
            rows,
        );
        let groups = self.groups.map(|groups| GroupLabels { labels: &labels, ..groups });
        let sorted_rows = self.sorted.map(|(_, indices)| select(indices, 1, rows));
        let sorted = self.sorted.map(|(sorted, _)| sorted).zip(sorted_rows.as_deref());
        self.features.with_rows(rows, |features| {
            job(&Dataset {
                features,
                target,
                weights: weights.as_deref(),
                groups,
                sorted,
                binned: None,
                ..self.clone()
            })
        })
    }

    /// How a message refers to a feature.
    pub(crate) fn describe_feature(&self, feature: usize) -> String {
        self.feature_names
            .get(feature)
            .map_or_else(|| format!("feature {feature}"), |name| format!("column '{name}'"))
    }

    /// The rows of positive weight. A fit ignores all others.
    pub(crate) fn counted_rows(&self) -> Vec<u32> {
        self.rows_of_positive_weight()
            .unwrap_or_else(|| (0..self.features.n_rows() as u32).collect())
    }

    #[inline(always)]
    pub(crate) fn weight(&self, row: usize) -> f64 {
        self.weights.map_or(1.0, |weights| weights[row])
    }

    /// `None` if that is every row.
    pub(crate) fn rows_of_positive_weight(&self) -> Option<Vec<u32>> {
        let weights = self.weights.filter(|weights| weights.contains(&0.0))?;
        Some((0..).zip(weights).filter(|(_, weight)| **weight > 0.0).map(|(row, _)| row).collect())
    }
}

fn check_rows<T: Copy + std::fmt::Display>(
    name: &str,
    items: &[T],
    n_rows: usize,
    wanted: &str,
    usable: impl Fn(T) -> bool,
) -> Result<()> {
    ensure!(items.len() == n_rows, "{name} has {} rows, and X has {n_rows}", items.len());
    for (row, &item) in items.iter().enumerate() {
        ensure!(usable(item), "{name} is {item} in row {row}; it must be {wanted}");
    }
    Ok(())
}
