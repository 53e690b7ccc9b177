//! Reading a fitted model: why it predicts what it does, and how sure it is.

mod permutation;
mod quadrature;
mod quantiles;
mod shap;
mod shap_tree;
mod spread;

pub use shap::Explainer;
