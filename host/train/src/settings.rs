//! The host's own tables of a config. `docs/config.md` explains every key.

use sandlot_contract::{Goal, Preprocess};
use sandlot_sandbox::{Folders, Limits};
use serde::{Deserialize, Serialize};

use crate::cadence::LogEvery;

/// The type of the operands of large matrix products.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// Single precision, like all other arithmetic.
    F32,
    /// Half precision, which has 11 binary digits.
    F16,
}

/// The config's `[run]`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunSettings {
    /// The environment steps to take, in all.
    pub steps: u64,
    /// The environments, in all.
    pub envs: usize,
    /// The root of all randomness.
    pub seed: u64,
    /// The device that the learner runs on, such as `cpu` or `gpu`.
    pub device: String,
    /// The MiB that the run may take of each GPU's memory; 0 for no limit.
    pub device_mb: usize,
    /// How exactly a learner on a GPU multiplies matrices.
    pub precision: Precision,
    /// The device that actors choose actions on.
    pub actor_device: String,
    /// The number of threads that compute; 0 for one for each core.
    pub threads: usize,
    /// How often a row of metrics is written.
    pub log_every: LogEvery,
    /// Whether every call into an environment is logged.
    pub log_calls: bool,
}

/// The config's `[eval]`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EvalSettings {
    /// The steps between evaluations; 0 for none.
    pub every: u64,
    /// The episodes in each evaluation.
    pub episodes: usize,
    /// What is scored: `return`, `length`, or one of the environment's metrics.
    pub metric: String,
    /// Whether a higher or a lower score is better.
    pub goal: Goal,
    /// The score that ends the run once an evaluation reaches it.
    pub stop_at: Option<f64>,
    /// The steps after which an episode is given up.
    pub max_length: u64,
    /// Whether evaluations during training draw their actions, rather than take the best.
    pub explore: bool,
}

/// The config's `[checkpoint]`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CheckpointSettings {
    /// The most steps between checkpoints; 0 for no limit.
    pub every: u64,
    /// The most seconds between checkpoints; 0 for no limit.
    pub seconds: f64,
    /// How many of the newest checkpoints are kept, beside the best one.
    pub keep: usize,
}

/// What a loader does with a batch when the learner's queue is full.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WhenFull {
    /// The loader waits, and so the actors wait too.
    #[default]
    Block,
    /// The loader drops the oldest batch in the queue.
    Drop,
}

/// The config's `[pipeline]`. The keys about threads and the queue apply only with `overlap`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PipelineSettings {
    /// Whether actors and loaders have threads of their own, or take turns with the learner.
    pub overlap: bool,
    /// The number of threads that act; 0 for half of the run's threads.
    pub actors: usize,
    /// The number of threads that upload batches to the learner's device.
    pub loaders: usize,
    /// The batches that can wait for the learner.
    pub queue: usize,
    /// What happens when the learner's queue is full.
    pub when_full: WhenFull,
    /// The number of updates after which actors are sent new weights.
    pub broadcast_every: u64,
    /// The most updates by which the weights that made a fresh fragment may trail those that learn from it.
    pub max_lag: Option<u64>,
}

/// The config's `[self_play]`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct SelfPlay {
    /// The steps between two snapshots of the weights that are kept as opponents.
    pub every: u64,
    /// How many of the newest versions are kept.
    pub keep: usize,
    /// The share of the environments that play against past versions. In the others, both sides learn.
    pub share: f64,
}

/// The config's `[cluster]`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ClusterSettings {
    /// The actors to wait for before the first step.
    pub actors: usize,
    /// The learners, the leader included.
    pub learners: usize,
    /// The evaluators to wait for.
    pub evaluators: usize,
    /// How long to wait for all the nodes to join.
    pub start_seconds: f64,
    /// How long a node may be silent before it counts as lost.
    pub silence_seconds: f64,
    /// How long to wait for a new actor when none is left, before the run fails.
    pub empty_seconds: f64,
    /// Whether fragments are compressed.
    pub compress: bool,
    /// Whether environments are moved away from an actor that holds up lock-step training.
    pub rebalance: bool,
}

/// The config's `[data]`, which names a data set by either `path` or `minari`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DataSettings {
    /// The whole path of an `.npz` file.
    pub path: Option<String>,
    /// The id of a data set that Minari has on this machine.
    pub minari: Option<String>,
    /// The Python that has Minari, if the config chooses one.
    pub python: Option<String>,
    /// Whether the run's folder gets a copy of the data set, which is then read on resuming.
    pub keep: bool,
}

/// The host's own settings.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Settings {
    /// The run's length, seed, environments and hardware.
    pub run: RunSettings,
    /// The data set to learn from, if there is one.
    pub data: Option<DataSettings>,
    /// The frame stacking and action repeat between the environment and the agent.
    pub preprocess: Preprocess,
    /// The pipeline's settings, if the algorithm is asynchronous.
    pub pipeline: Option<PipelineSettings>,
    /// The settings of self-play, if some opponent is a past version.
    pub self_play: Option<SelfPlay>,
    /// The cluster's settings, if the run leads one.
    pub cluster: Option<ClusterSettings>,
    /// When and how the agent is evaluated.
    pub eval: EvalSettings,
    /// When checkpoints are saved, and how many are kept.
    pub checkpoint: CheckpointSettings,
    /// The limits that the config asks for. The limits in force are in the job's sandbox.
    pub limits: Limits,
    /// The folders that plugins may read.
    pub folders: Folders,
}
