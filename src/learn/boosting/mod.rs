//! Gradient boosting: trees fitted in turn to the gradients of a loss.
//!
//! [`BoostParams`] is what the caller asks for. `learn::auto` turns that into [`BoosterSettings`]
//! for one booster or for several, which share a [`Context`]. Each is a [`Booster`] that adds
//! rounds ([`round`]), and a round grows a tree for each output ([`tree`]).

mod average;
mod booster;
mod compare;
mod context;
mod leaves;
mod params;
mod round;
mod settings;
mod stopping;
mod tree;
mod validation;

pub(super) use self::average::Job;
pub(super) use self::booster::{Booster, Run};
pub(super) use self::compare::{Differences, LossComparator, Losses, has_outliers};
pub(super) use self::context::Context;
pub use self::params::BoostParams;
pub use self::settings::{BoosterSettings, Schedule};
pub(super) use self::stopping::EarlyStopping;
pub(super) use self::validation::{HoldOut, Validation};
use crate::model::Model;

/// A fitted booster, or the mean of several.
#[derive(Clone, Debug, PartialEq)]
pub struct Boosted {
    /// The model, with the rounds that were kept.
    pub model: Model,
    /// The training loss after each round that this fit added and kept.
    pub train_loss: Vec<f64>,
    /// The loss on validation or held-out rows after each of those rounds. It is empty if there
    /// were no such rows.
    pub validation_loss: Vec<f64>,
    /// The settings of each booster in the mean, with the number of rounds that it kept.
    pub boosters: Vec<BoosterSettings>,
}
