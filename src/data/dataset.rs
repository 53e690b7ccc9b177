//! What a learner is given: features, a target and weights, checked once.

use super::{Binned, Features, Kind, Sorted};
use crate::Result;
use crate::error::ensure;
use crate::parallel::{AllReduce, Communicator};
use crate::schema::{FieldType, Schema};

/// The most rows in a fit.
pub const MAX_ROWS: usize = 1 << 30;
/// The most features in a fit.
pub const MAX_COLUMNS: usize = 1 << 24;
/// The most classes in a fit.
pub const MAX_CLASSES: usize = 1 << 16;

/// What is to be predicted, for each row.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    /// Finite numbers.
    Numbers(&'a [f64]),
    /// Classes.
    Classes {
        /// Each row's class, in `0..n_classes`.
        labels: &'a [u32],
        /// How many classes there are, including any without rows.
        n_classes: usize,
    },
    /// Several targets, for trees and forests. A categorical target is given as one indicator per
    /// class, and needs [`Criterion::Gini`](crate::Criterion::Gini) or entropy.
    Vectors {
        /// `width` finite numbers for each row.
        values: &'a [f64],
        /// The number of numeric targets, or the total number of classes over all targets.
        width: usize,
        /// The number of targets, which is at least two.
        n_targets: usize,
    },
}

impl Target<'_> {
    /// A row's true value for one output. For classes, it is 1 if the row has class `output`, and
    /// otherwise 0.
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
                // A tie goes to the first class. The tolerance keeps rounding errors in the sums
                // from breaking a tie.
                const ROUNDING: f64 = 1e-12;
                let is_misclassified = before.iter().any(|p| *p >= rest[0] - ROUNDING)
                    || rest.iter().any(|p| *p > rest[0] + ROUNDING);
                is_misclassified.into()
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
    /// A number to add to each raw score, in row-major order.
    pub(crate) offset: Option<&'a [f64]>,
    pub(crate) groups: Option<GroupLabels<'a>>,
    /// The features that hold dates.
    pub(crate) date_features: Vec<usize>,
    /// The names used in error messages. The slice may be empty.
    feature_names: &'a [String],
    /// A larger table that is sorted already, and the indices of these rows in it.
    pub(super) sorted: Option<(&'a Sorted, &'a [u32])>,
    /// The codes of these rows, if they are already encoded.
    pub(crate) binned: Option<&'a Binned>,
    pub(crate) communicator: Communicator<'a>,
}

impl<'a> Dataset<'a> {
    /// A dataset in which all features are numeric and all rows have equal weight.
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

    /// Says which features hold dates, so that a fit can hold out the latest rows even if the rows
    /// are shuffled.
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

    /// Gives a booster an offset to add to each raw score, as a row-major matrix of rows by scores.
    pub fn with_offset(self, offset: &'a [f64]) -> Result<Self> {
        ensure!(offset.iter().all(|offset| offset.is_finite()), "offset must be finite");
        Ok(Self { offset: Some(offset), ..self })
    }

    /// Weights the rows. A row of weight zero is ignored entirely.
    pub fn with_weights(self, weights: &'a [f64]) -> Result<Self> {
        let is_valid = |weight: f64| weight.is_finite() && weight >= 0.0;
        let n_rows = self.features.n_rows();
        check_rows("sample_weight", weights, n_rows, "finite and not negative", is_valid)?;
        let total: f64 = weights.iter().sum();
        ensure!(total > 0.0, "sample_weight is zero in every row; some weight must be positive");
        ensure!(total.is_finite(), "the sum of sample_weight overflows; scale it down");
        Ok(Self { weights: Some(weights), ..self })
    }

    /// Says that the features are these `rows` of a table that is sorted already. That saves time,
    /// and gives the same models.
    pub fn with_sorted(self, sorted: &'a Sorted, rows: &'a [u32]) -> Result<Self> {
        ensure!(sorted.kinds == self.kinds, "the sorted table has other columns");
        let is_in_table = |row| (row as usize) < sorted.n_rows;
        check_rows("rows", rows, self.features.n_rows(), "a row of the sorted table", is_in_table)?;
        Ok(Self { sorted: Some((sorted, rows)), ..self })
    }

    /// Says that these rows, which must all have positive weight, are one worker's partition of a
    /// distributed table. A booster then reads `binned` instead of the features, and every worker
    /// gets the same model.
    pub fn shared_with(self, workers: &'a dyn AllReduce, binned: &'a Binned) -> Result<Self> {
        let matches_codes =
            binned.kinds == self.kinds && binned.table.n_rows == self.features.n_rows();
        ensure!(
            matches_codes && self.rows_without_zero_weights().is_none(),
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
        let labels = self.groups.map_or(Vec::new(), |groups| select(groups.labels, 1, rows));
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
    pub(crate) fn positive_weight_rows(&self) -> Vec<u32> {
        self.rows_without_zero_weights()
            .unwrap_or_else(|| (0..self.features.n_rows() as u32).collect())
    }

    #[inline(always)]
    pub(crate) fn weight(&self, row: usize) -> f64 {
        self.weights.map_or(1.0, |weights| weights[row])
    }

    /// The rows of positive weight, or `None` if all rows have positive weight.
    pub(crate) fn rows_without_zero_weights(&self) -> Option<Vec<u32>> {
        let weights = self.weights.filter(|weights| weights.contains(&0.0))?;
        Some((0..).zip(weights).filter(|(_, weight)| **weight > 0.0).map(|(row, _)| row).collect())
    }
}

fn check_rows<T: Copy + std::fmt::Display>(
    name: &str,
    items: &[T],
    n_rows: usize,
    wanted: &str,
    is_valid: impl Fn(T) -> bool,
) -> Result<()> {
    ensure!(items.len() == n_rows, "{name} has {} rows, and X has {n_rows}", items.len());
    for (row, &item) in items.iter().enumerate() {
        ensure!(is_valid(item), "{name} is {item} in row {row}; it must be {wanted}");
    }
    Ok(())
}
