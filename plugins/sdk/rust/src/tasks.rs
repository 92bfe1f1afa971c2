//! An environment's tasks: levels, test cases, or the functions that a compiler is tuned on.

use serde::{Deserialize, Serialize};

/// Which way a task's score is better.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Goal {
    /// Higher.
    #[default]
    Max,
    /// Lower.
    Min,
}

/// What a task is for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Split {
    /// Training.
    #[default]
    Train,
    /// It is held out.
    Test,
}

/// One task.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Task {
    /// Its stable name.
    pub id: String,
    /// What it is for.
    #[serde(default)]
    pub split: Split,
    /// The score of the heuristic that is to be beaten.
    pub baseline: Option<f32>,
}

impl Task {
    /// A task from its fields.
    pub fn new(id: &str, split: Split, baseline: Option<f32>) -> Self {
        Self { id: id.into(), split, baseline }
    }
}
