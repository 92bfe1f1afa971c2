//! Trains a job: actors, learners, evaluation, checkpoints and metrics.
//!
//! [`Trainer`] puts the parts of a [`Job`] together, and [`Training`] is the one loop that carries it out, alone or as
//! a cluster's leader. The other nodes of a cluster use [`NodeJob`]. Nothing here knows a socket or a terminal.

mod actor;
mod appender;
mod cadence;
mod checkpoint;
mod data_set;
mod episodes;
mod evaluator;
mod events;
mod experience;
mod folder;
mod fragments;
mod hardware;
mod heuristic;
mod job;
mod learner;
mod learners;
mod lineup;
mod live;
mod memory;
mod metrics;
mod node;
mod parameters;
mod phases;
mod progress;
mod remote;
mod rollouts;
pub mod search;
mod settings;
mod source;
mod stage_plugins;
mod standing;
mod summary;
mod trainer;
mod training;
mod vacancy;
mod weights;

pub use actor::Setup;
pub use cadence::LogEvery;
pub use checkpoint::{CHECKPOINT_FORMAT, Checkpoint, Checkpoints, Which};
pub use data_set::{Archive, DataSet};
pub use episodes::{Episode, metric_names};
pub use evaluator::{Evaluation, Evaluator, Played};
pub use experience::{Replay, SharedReplay};
pub use folder::{RunFolder, read_file};
pub use fragments::{Fragments, Wanted};
pub use hardware::Hardware;
pub use heuristic::Heuristic;
pub use job::Job;
pub use learner::update_size;
pub use lineup::{Casting, Lineup, Player, Trainee};
pub use metrics::read_metrics;
pub use node::NodeJob;
pub use phases::{Busy, Phase};
pub use progress::{Best, Flow, Progress};
pub use remote::{Delivery, Demand, Remote};
pub use rollouts::LocalActors;
pub use settings::{
    CheckpointSettings, ClusterSettings, DataSettings, EvalSettings, PipelineSettings, Precision, RunSettings,
    SelfPlay, Settings,
};
pub use stage_plugins::stage_context;
pub use standing::{Standing, evaluation_names};
pub use summary::{Ending, Summary};
pub use trainer::Trainer;
pub use training::Training;
pub use weights::{Snapshot, Weights};
