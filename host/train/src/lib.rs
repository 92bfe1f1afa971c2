//! Actors, learner, evaluator, checkpoints and metrics: a run, from its plugins to its folder.

mod actor;
mod checkpoint;
mod episodes;
mod evaluator;
mod folder;
mod job;
mod learner;
mod metrics;
mod replay;
mod sampler;
mod trainer;

pub use checkpoint::{Best, Checkpoint, Checkpoints, Progress, Which};
pub use evaluator::{Evaluation, Evaluator};
pub use folder::{RunFolder, read_file};
pub use job::{CheckpointSettings, EvalSettings, Goal, Job, RunSettings, Settings, World};
pub use replay::{Replay, SharedReplay};
pub use sampler::Sampler;
pub use trainer::{Ending, Summary, Trainer};
