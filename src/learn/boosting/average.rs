//! Fitting several boosters in parallel, and merging their mean into a single model.

use std::sync::Arc;

use super::{Boosted, Booster, BoosterSettings, Context, Run, Validation};
use crate::Result;
use crate::model::Tree;
use crate::objective::Scores;
use crate::parallel::{map_init, n_threads};

/// One booster to fit.
pub(crate) struct Job<'a> {
    pub settings: &'a BoosterSettings,
    pub seed: u64,
    pub validation: Validation<'a>,
}

impl<'a> Context<'a> {
    /// Runs the boosters in parallel, each starting from `scores`.
    pub fn run_all(&'a self, jobs: &[Job<'a>], scores: Scores<'a>) -> Result<Vec<Run<'a>>> {
        let n_at_once = self.data.communicator.max_concurrent(jobs.len()).min(n_threads());

        // The last job takes the scores themselves, so a single booster copies nothing.
        let tasks = jobs.iter().zip(std::iter::repeat_n(scores, jobs.len()));
        let runs = map_init(n_at_once, tasks, |(), (job, scores)| {
            Booster::new(self, job.settings, job.seed, scores, job.validation)?.run()
        });
        runs.into_iter().collect()
    }

    /// Fits the boosters, and adds the mean of their raw scores to the context's model. The losses
    /// are the means of the boosters' own.
    pub fn fit_mean(
        &'a self,
        boosters: &'a [BoosterSettings],
        scores: Scores<'a>,
        validation: Validation<'a>,
    ) -> Result<Boosted> {
        self.progress.begin_stage(boosters.iter().map(|settings| settings.n_rounds).sum());
        let job = |(settings, index)| Job {
            settings,
            seed: self.params.seed.wrapping_add(index),
            validation,
        };
        let runs = self.run_all(&Vec::from_iter(boosters.iter().zip(0..).map(job)), scores)?;
        let n_outputs = self.model.n_scores();
        let share = 1.0 / runs.len() as f64;
        let n_rounds: Vec<_> = runs.iter().map(|run| run.trees.len() / n_outputs).collect();
        let scaled = |tree: &Arc<Tree>| match runs[..] {
            [_] => tree.clone(),
            _ => Arc::new(tree.with_values(|leaf| leaf.value.number() * share)),
        };
        let mut trees = self.model.trees.clone();
        let mut n_done = vec![0; runs.len()];
        let (mut train_loss, mut validation_loss) = (Vec::new(), Vec::new());
        for booster in interleaved(&n_rounds) {
            trees.extend(
                runs[booster].trees[n_done[booster] * n_outputs..][..n_outputs].iter().map(scaled),
            );
            n_done[booster] += 1;
            let so_far = || runs.iter().zip(&n_done);
            train_loss
                .push(so_far().map(|(run, &round)| run.train_loss[round]).sum::<f64>() * share);
            let validated = so_far().map(|(run, &round)| run.validation_loss.get(round));
            validation_loss.extend(validated.sum::<Option<f64>>().map(|sum| sum * share));
        }
        let model = self.model.with_trees(trees);
        if runs.len() > 1 {
            // Build the bitset form for prediction now. Its cost is small next to fitting several
            // boosters, but large next to a first prediction.
            model.bitset();
        }
        let kept = |(settings, n_rounds): (&BoosterSettings, _)| BoosterSettings {
            n_rounds,
            ..settings.clone()
        };
        Ok(Boosted {
            model,
            train_loss,
            validation_loss,
            boosters: boosters.iter().zip(n_rounds).map(kept).collect(),
        })
    }
}

/// For each round of the merged model, the index of the booster that it comes from. The rounds are
/// interleaved so that any prefix of the model holds about the same share of every booster.
fn interleaved(n_rounds: &[usize]) -> impl Iterator<Item = usize> {
    let mut rounds = Vec::new();
    for (booster, &count) in n_rounds.iter().enumerate() {
        rounds.extend((0..count).map(|round| (round as f64 / count as f64, booster)));
    }
    rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
    rounds.into_iter().map(|(_, booster)| booster)
}
