//! An algorithm: records its programs once, and then steers each update.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::bindings::types::Failure;
use crate::bindings::{algorithm, algorithm_state, learner};
use crate::decisions::with_decisions;
use crate::options::{self, Options};
use crate::plugin::{Exported, granted, opened, parse, report_panics};
use crate::program::Program;
use crate::spec::Spec;
use crate::variable::Variable;

/// A learning algorithm, such as PPO or DQN.
pub trait Algorithm: Sized + 'static {
    /// Made by [`options!`](crate::options), or `()`.
    type Options: Options;

    /// What the algorithm supports: `"discrete"`, `"multi-discrete"`, `"multi-binary"`, `"continuous"` and `"integer-box"`
    /// actions, `"masks"`, `"recurrent"` policies, and the `"agents"` of a game. The host refuses whatever needs more.
    /// With `"team"`, the learner sees the agents side by side: see [`Program::of_agent`].
    const ABILITIES: &[&str];

    /// Asks for networks, and records the acting program and the learner's.
    fn setup(options: Self::Options, context: &Context) -> crate::Result<Self>;

    /// The experience that the host must collect for each update.
    fn data(&self) -> Data;

    /// Learns from the rollout that the host has loaded, or from the replay.
    fn update(&mut self, learner: &Learner) -> crate::Result<()>;

    /// With `saves_state`: serialises whatever the algorithm keeps outside its variables, for a checkpoint.
    fn save(&self) -> Vec<u8> {
        Vec::new()
    }

    /// With `saves_state`: restores what [`Algorithm::save`] gave.
    fn load(&mut self, _state: &[u8]) -> crate::Result<()> {
        Ok(())
    }
}

/// Exports an [`Algorithm`]. Add `saves_state` after the type if `update` changes anything but variables.
#[macro_export]
macro_rules! algorithm {
    ($plugin:ty) => {
        $crate::plugin!($plugin, "algorithm", Algorithm, AlgorithmHome, $plugin);
        $crate::bindings::live::export_live!(SandlotExports with_types_in $crate::bindings::live);
        $crate::bindings::algorithm::export_algorithm!(SandlotExports with_types_in $crate::bindings::algorithm);
    };
    ($plugin:ty, saves_state) => {
        $crate::algorithm!($plugin);
        $crate::bindings::algorithm_state::export_algorithm_state!(
            SandlotExports with_types_in $crate::bindings::algorithm_state
        );
    };
}

/// What an algorithm is told of the run.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Context {
    /// The environment's spaces.
    pub spec: Spec,
    /// The number of environments in the whole job.
    pub envs: u32,
    /// The most agents that the algorithm plays in one environment. A window of the replay has a row for each.
    #[serde(default = "one")]
    pub agents: u32,
    /// Whether some steps come from a data set, which has none of the columns that the acting program writes.
    #[serde(default)]
    pub has_data: bool,
    /// Whether the environment is a game. The column `valid` is then 0 in each row of padding.
    #[serde(default)]
    pub in_game: bool,
}

fn one() -> u32 {
    1
}

/// The experience that an update learns from.
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Data {
    /// Fresh steps from every environment, all taken with the current weights.
    Rollout {
        /// The steps that each environment takes between updates.
        steps: u32,
    },
    /// Steps that are added to a replay buffer, which [`Learner::sample`] draws from.
    Replay {
        /// The steps from each environment between updates.
        steps: u32,
        /// The most steps that are kept, of all environments together.
        capacity: u32,
        /// The steps that the buffer must hold before anything is drawn, unless it is full.
        warmup: u32,
        /// The windows in a batch.
        batch: u32,
        /// The consecutive steps in a window. It may run on past an episode's end.
        window: u32,
        /// Windows are drawn in proportion to their errors, raised to this power. 0 draws uniformly.
        priority_exponent: f64,
    },
    /// Steps of a data set, which [`Learner::sample`] draws from. Each update counts as one step of the run. It needs
    /// the ability `"offline"`.
    Recorded {
        /// The steps in a batch.
        batch: u32,
    },
    /// One whole episode for each of the job's environments, padded to one length. It needs the ability `"episodes"`.
    Episodes {
        /// The steps after which an episode is cut short.
        steps: u32,
        /// How many consecutive episodes of a batch share a task and a seed.
        rollouts: u32,
    },
    /// Batches of fragments, which actors go on collecting while the learner learns. It needs the ability `"asynchronous"`.
    Fragments {
        /// The consecutive steps of one environment in a fragment.
        steps: u32,
        /// The fragments in a batch.
        batch: u32,
        /// The number of batches in the circular buffer that the learner cycles through.
        buffer: u32,
        /// The number of updates that each batch is used for.
        uses: u32,
        /// The replayed fragments for each fresh one.
        replay_proportion: f64,
        /// The most fragments that are kept for replay.
        replay_capacity: u32,
    },
}

/// Steers the learner during an update.
#[derive(Debug)]
pub struct Learner(());

impl Learner {
    /// Runs a program on each of its minibatches, in order.
    #[track_caller]
    pub fn run(&self, program: Program) {
        granted(learner::run(program.0, false));
    }

    /// Runs a program on minibatches drawn at random, until each step has been used once.
    #[track_caller]
    pub fn run_shuffled(&self, program: Program) {
        granted(learner::run(program.0, true));
    }

    /// Loads a new batch from the replay buffer. Returns false while the buffer is still warming up.
    #[track_caller]
    pub fn sample(&self) -> bool {
        granted(learner::sample())
    }

    /// Sets the priorities of the last batch's windows from the errors that a program has written to a column.
    #[track_caller]
    pub fn prioritize(&self, column: &str) {
        granted(learner::prioritize(column));
    }

    /// Overwrites a variable.
    #[track_caller]
    pub fn set(&self, variable: Variable, values: &[f32]) {
        granted(learner::set(variable.0, values));
    }

    /// A variable's values. This waits for the device.
    #[track_caller]
    pub fn get(&self, variable: Variable) -> Vec<f32> {
        granted(learner::get(variable.0))
    }

    /// Adds a number to a metric.
    #[track_caller]
    pub fn log(&self, name: &str, value: f64) {
        granted(learner::log(name, value));
    }

    /// The environment steps taken so far, this batch's included.
    pub fn steps(&self) -> u64 {
        learner::steps()
    }

    /// The number of updates before this one.
    pub fn updates(&self) -> u64 {
        learner::updates()
    }
}

/// An algorithm that has been passed to [`algorithm!`](crate::algorithm).
pub trait AlgorithmHome: Algorithm {
    /// Gives `work` access to the algorithm that this instance holds.
    fn home<R>(work: impl FnOnce(&mut Option<Self>) -> R) -> R;
}

impl<A: AlgorithmHome> algorithm::Guest for Exported<A> {
    fn setup(options: String, context: String) -> Result<String, Failure> {
        report_panics();
        let algorithm = A::setup(options::read(&options)?, &parse(&context)?)?;
        Ok(A::home(|home| with_decisions(json!({ "format": 1, "data": home.insert(algorithm).data() }))))
    }

    fn update() -> Result<(), Failure> {
        Ok(A::home(|home| opened(home)?.update(&Learner(())))?)
    }
}

impl<A: AlgorithmHome> algorithm_state::Guest for Exported<A> {
    fn save() -> Result<Vec<u8>, Failure> {
        Ok(A::home(|home| opened(home).map(|algorithm| algorithm.save()))?)
    }

    fn load(state: Vec<u8>) -> Result<(), Failure> {
        Ok(A::home(|home| opened(home)?.load(&state))?)
    }
}
