//! How a run's metrics began and how they ended, gathered in one pass over its log.

use std::collections::BTreeMap;
use std::path::Path;

use sandlot_train::{Progress, read_metrics};
use serde_json::Value;

/// The share of a run's steps that count as its end.
const LATE: f64 = 0.1;
/// The episodes whose mean return counts as the run's start.
const EARLY_EPISODES: f64 = 20.0;
/// The standard errors by which two means must differ, for that not to be chance.
pub const SURE: f64 = 3.0;

#[derive(Default)]
struct Series {
    first: f64,
    latest: f64,
    late_sum: f64,
    late_count: f64,
}

/// The mean of some returns, and the square of its standard error.
#[derive(Debug, Clone, Copy)]
pub struct Estimate {
    pub mean: f64,
    pub uncertainty: f64,
}

pub struct LearningCurve {
    series: BTreeMap<String, Series>,
    /// The first episodes' mean return, and the last ones'. Both are NaN if no episode has ended.
    pub early: Estimate,
    pub late: Estimate,
    /// Whether any two episodes had different returns.
    pub varied: bool,
    /// Whether none of the first episodes is also among the last.
    apart: bool,
}

impl LearningCurve {
    pub fn read(run: &Path, progress: &Progress) -> Self {
        let (mut series, mut early_sum, mut early_count) = (BTreeMap::<String, Series>::new(), 0.0, 0.0);
        let (mean, recent) = (progress.mean_return(), &progress.recent_returns);
        let variance = recent.iter().map(|own| (own - mean).powi(2)).sum::<f64>() / recent.len() as f64;
        let differs = |own: f64| (own - mean).abs() > 1e-9 * mean.abs();
        let mut varied = recent.iter().copied().any(differs);
        for row in read_metrics(run).filter(|row| row.get("kind").is_some_and(|kind| kind == "train")) {
            let number = |key: &str| row.get(key).and_then(Value::as_f64);
            if let Some((earned, count)) = number("episode_return").zip(number("episodes")) {
                varied |= differs(earned);
                if early_count < EARLY_EPISODES {
                    (early_sum, early_count) = (early_sum + earned * (count - early_count), count);
                }
            }
            let is_late = number("step") >= Some((1.0 - LATE) * progress.step as f64);
            for (name, value) in row.iter().filter_map(|(name, value)| Some((name, value.as_f64()?))) {
                let own = series.entry(name.clone()).or_insert(Series { first: value, ..Series::default() });
                own.latest = value;
                if is_late {
                    (own.late_sum, own.late_count) = (own.late_sum + value, own.late_count + 1.0);
                }
            }
        }
        Self {
            series,
            early: Estimate { mean: early_sum / early_count, uncertainty: variance / early_count },
            late: Estimate { mean, uncertainty: variance / recent.len() as f64 },
            varied,
            apart: progress.episodes as f64 >= early_count + recent.len() as f64,
        }
    }

    /// A metric's first value, if it ever had one.
    pub fn first(&self, name: &str) -> Option<f64> {
        self.series.get(name).map(|series| series.first)
    }

    /// A metric's value in the last row that has it.
    pub fn latest(&self, name: &str) -> Option<f64> {
        self.series.get(name).map(|series| series.latest)
    }

    /// A metric's mean at the run's end.
    pub fn last(&self, name: &str) -> Option<f64> {
        self.series.get(name).map(|series| series.late_sum / series.late_count).filter(|mean| !mean.is_nan())
    }

    /// Whether the return has risen by no more than chance would explain.
    pub fn has_stalled(&self) -> bool {
        (self.apart || !self.varied)
            && self.late.mean - self.early.mean <= SURE * (self.early.uncertainty + self.late.uncertainty).sqrt()
    }
}
