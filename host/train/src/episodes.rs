//! Returns and lengths of episodes, from the environment's own rewards.

use sandlot_sandbox::Results;

/// An episode that has ended.
#[derive(Debug, Clone)]
pub(crate) struct Episode {
    /// The caller's count of steps when it ended, and its environment's row. They order episodes.
    pub place: (u64, usize),
    pub total: f64,
    pub length: u64,
    /// The environment's own, in the order of its spec.
    pub metrics: Vec<f32>,
}

/// The running episode of each of some environments.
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
    pub fn add(&mut self, results: &Results, step: u64, first: usize) {
        self.totals.iter_mut().zip(results.rewards()).for_each(|(total, reward)| *total += f64::from(reward));
        self.lengths.iter_mut().for_each(|length| *length = length.saturating_add(1));
        for (position, &row) in results.ended().iter().enumerate() {
            let (total, length) = (std::mem::take(&mut self.totals[row]), std::mem::take(&mut self.lengths[row]));
            self.ended.push(Episode {
                place: (step, first + row),
                total,
                length,
                metrics: results.metrics(position).collect(),
            });
        }
    }
}

/// The mean; NaN if there are no values.
pub(crate) fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

/// The mean of each of the environment's metrics, over the episodes that gave it a value.
pub(crate) fn metric_means(names: &[String], episodes: &[Episode]) -> Vec<(String, f64)> {
    let values = |index: usize| episodes.iter().filter_map(move |episode| episode.metrics.get(index));
    let given = |index| values(index).map(|&value| f64::from(value)).filter(|value| !value.is_nan());
    names.iter().enumerate().map(|(index, name)| (name.clone(), mean(given(index)))).collect()
}
