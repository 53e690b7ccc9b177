//! The statistics of a table from which a booster's defaults are computed.

use crate::data::Dataset;
use crate::learn::BoostParams;
use crate::learn::boosting::has_outliers;
use crate::quantile::at_rank;

/// A typical weight is the median, but at most this many times the lowest decile. One heavy group
/// of rows then cannot set a penalty that flattens all other rows.
const MAX_RATIO_TO_LOW_WEIGHT: f64 = 10.0;
const LOW_WEIGHT_QUANTILE: f64 = 0.1;

/// Each statistic covers the rows of all workers.
#[derive(Clone, Copy)]
pub(super) struct TableSummary {
    /// The number of rows of positive weight.
    pub n_rows: usize,
    pub n_features: usize,
    pub n_outputs: usize,
    /// The weighted hessian of a typical row.
    pub typical_hessian: f64,
    /// Whether the target has outliers and the loss is sensitive to them.
    pub has_outliers: bool,
}

impl TableSummary {
    pub fn new(params: &BoostParams, data: &Dataset) -> Self {
        let (objective, communicator) = (params.objective_for(data.target), data.communicator);
        let rows = data.positive_weight_rows();
        let mut summary = Self {
            n_rows: communicator.count(rows.len()),
            n_features: data.kinds.len(),
            n_outputs: objective.n_outputs(data.target),
            typical_hessian: 1.0,
            has_outliers: false,
        };
        // These two statistics each take a pass over the rows, and are not used if the caller gave
        // the number of rounds.
        if params.n_rounds.is_none() {
            let local =
                objective.typical_hessian(data).unwrap_or_else(|| typical_weight(data, &rows));
            // A worker whose counts are all zero is left out of the minimum.
            let smallest = communicator.min(if local > 0.0 { local } else { f64::INFINITY });
            summary.typical_hessian = if smallest.is_finite() { smallest } else { 0.0 };
            let targets =
                || rows.iter().map(|&row| data.target.component(row as usize, 0)).collect();
            summary.has_outliers =
                communicator.any(objective.predicts_mean() && has_outliers(targets()));
        }
        summary
    }
}

fn typical_weight(data: &Dataset, rows: &[u32]) -> f64 {
    let Some(weights) = data.weights else { return 1.0 };
    let mut weights: Vec<_> = rows.iter().map(|&row| weights[row as usize]).collect();
    let mut quantile = |share: f64| at_rank(&mut weights, (share * (rows.len() - 1) as f64).ceil());
    quantile(0.5).min(MAX_RATIO_TO_LOW_WEIGHT * quantile(LOW_WEIGHT_QUANTILE))
}
