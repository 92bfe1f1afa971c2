//! Returns and lengths of episodes, from the environment's own rewards.

use std::collections::VecDeque;

use sandlot_contract::{Corpus, Fate, Results, Spec};
use serde::{Deserialize, Serialize};

/// How many of the last returns are remembered.
pub(crate) const RECENT: usize = 100;

/// An episode that has ended.
#[derive(Debug, Clone)]
pub struct Episode {
    /// The run's step when the episode ended, and its environment's number. Episodes are sorted by this pair.
    pub place: (u64, usize),
    /// The episode's return: the sum of its rewards.
    pub total: f64,
    /// The number of steps in the episode.
    pub length: u64,
    /// The episode's metrics, in the order of [`metric_names`].
    pub metrics: Vec<f32>,
}

/// The return and the length so far of each environment's running episode, and the episodes that have ended.
#[derive(Debug)]
pub(crate) struct Tally {
    pub totals: Vec<f64>,
    pub lengths: Vec<u64>,
    pub ended: Vec<Episode>,
}

impl Tally {
    pub fn new(count: usize) -> Self {
        Self { totals: vec![0.0; count], lengths: vec![0; count], ended: Vec::new() }
    }

    /// Adds one step. `first` is the number of the first environment.
    pub fn add(&mut self, results: &Results, rewards: impl Iterator<Item = f32>, step: u64, first: usize) {
        self.add_rewards(rewards);
        for (position, &row) in results.ended().iter().enumerate() {
            let (total, length) = self.take(row);
            self.ended.push(Episode {
                place: (step, first + row),
                total,
                length,
                metrics: results.metrics(position).collect(),
            });
        }
    }

    /// Adds one step to each running episode's return and length.
    pub fn add_rewards(&mut self, rewards: impl Iterator<Item = f32>) {
        self.totals.iter_mut().zip(rewards).for_each(|(total, reward)| *total += f64::from(reward));
        self.lengths.iter_mut().for_each(|length| *length = length.saturating_add(1));
    }

    /// The return and the length of a row's episode, which has ended. The row's next episode counts from zero.
    pub fn take(&mut self, row: usize) -> (f64, u64) {
        (std::mem::take(&mut self.totals[row]), std::mem::take(&mut self.lengths[row]))
    }
}

/// The mean; NaN if there are no values.
pub(crate) fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

/// The names of an episode's metrics: the environment's own, and then a game's win, draw and loss rates and each
/// group's return.
pub fn metric_names(spec: &std::sync::Arc<Spec>) -> Vec<String> {
    let outcomes =
        ["win_rate", "draw_rate", "loss_rate"].into_iter().filter(|_| spec.teams().len() > 1).map(String::from);
    let groups = spec.groups();
    let returns = groups.iter().filter(|_| groups.len() > 1).map(|group| format!("{}/return", group.name));
    spec.metrics.iter().cloned().chain(outcomes).chain(returns).collect()
}

/// Any number of episodes, summed in fixed memory.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Episodes {
    pub count: u64,
    pub total: f64,
    pub length: f64,
    /// The episodes whose tasks were invalid, which are left out of `count`, `total` and `length`.
    pub invalid: u64,
    /// The steps of all the episodes, valid or not.
    pub steps: u64,
    /// The last [`RECENT`] returns.
    pub recent: VecDeque<f64>,
    /// The sum and the count of the values that each metric was given.
    metrics: Vec<(f64, f64)>,
}

impl Episodes {
    /// Adds episodes in the order of their places, so that the sums do not depend on which actor played each.
    pub fn add_all(&mut self, mut ended: Vec<Episode>, corpus: &Corpus) {
        ended.sort_by_key(|episode| episode.place);
        ended.iter().for_each(|episode| self.add(episode, corpus));
    }

    pub fn add(&mut self, episode: &Episode, corpus: &Corpus) {
        self.steps = self.steps.saturating_add(episode.length);
        if corpus.fate(&episode.metrics) == Fate::Invalid {
            self.invalid += 1;
            return;
        }
        let sample = |&value: &f32| if value.is_nan() { (0.0, 0.0) } else { (value.into(), 1.0) };
        self.add_metrics(episode.metrics.iter().map(sample));
        (self.count, self.total, self.length) =
            (self.count + 1, self.total + episode.total, self.length + episode.length as f64);
        self.recent.push_back(episode.total);
        self.recent.drain(..self.recent.len().saturating_sub(RECENT));
    }

    /// Adds the counts, returns, lengths and metrics of other episodes, which is all that a row of metrics needs.
    pub fn merge(&mut self, other: &Self) {
        self.add_metrics(other.metrics.iter().copied());
        (self.count, self.total, self.length) =
            (self.count + other.count, self.total + other.total, self.length + other.length);
    }

    fn add_metrics(&mut self, samples: impl ExactSizeIterator<Item = (f64, f64)>) {
        self.metrics.resize(self.metrics.len().max(samples.len()), (0.0, 0.0));
        self.metrics.iter_mut().zip(samples).for_each(|(own, (sum, count))| *own = (own.0 + sum, own.1 + count));
    }

    /// The mean of each metric, over the episodes that gave it a value.
    pub fn metric_means(&self, names: &[String]) -> Vec<(String, f64)> {
        let mean = |index: usize| self.metrics.get(index).map_or(f64::NAN, |(sum, count)| sum / count);
        names.iter().enumerate().map(|(index, name)| (name.clone(), mean(index))).collect()
    }
}
