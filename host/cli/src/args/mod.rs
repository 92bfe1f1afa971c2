//! The command line. Its doc comments are the help text.

mod cluster;
mod drive;
mod results;

use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{ArgAction, CommandFactory, Parser, Subcommand, ValueEnum};
use sandlot_api::authoring::Language;
use sandlot_api::{Config, Registry};

pub use self::cluster::*;
pub use self::drive::*;
pub use self::results::*;

const EXAMPLES: &str = "\
Examples:
  sandlot train cartpole-ppo
  sandlot eval runs/cartpole-ppo --record pole.gif
  sandlot report runs/cartpole-ppo --out report.html
  sandlot export runs/cartpole-ppo --format onnx --out pole.onnx
  sandlot plugin new snake --kind env --lang python
  sandlot launch local cartpole-appo --actors 3";

const TRAIN_EXAMPLES: &str = "\
Examples:
  sandlot train pendulum-sac --seed 3
  sandlot train my.toml --set algorithm.lr=1e-4 --steps 2M --device gpu
  sandlot train --env snake/ --policy cnn
  sandlot train --env shop.py:Shop
  sandlot train --env LunarLander-v3";

const EVAL_EXAMPLES: &str = "\
Examples:
  sandlot eval runs/cartpole-ppo@best --episodes 20 --record pole.gif
  sandlot eval --env cartpole --policy pole.wasm";

const RECORD_EXAMPLES: &str = "\
Examples:
  sandlot record runs/walker-ppo --steps 100k --out walker.npz
  sandlot record --env pendulum --policy random --steps 100k --out random.npz";

/// Sandlot's version, and that of each format that it reads and writes.
fn version() -> &'static str {
    let (wit, servers) = (sandlot_sandbox::WIT_VERSION, sandlot_envs::servers::PROTOCOL);
    let (cluster, checkpoint) = (sandlot_cluster::wire::VERSION, sandlot_train::CHECKPOINT_FORMAT);
    let own = env!("CARGO_PKG_VERSION");
    format!("{own}\nWIT package {wit}\ncluster protocol {cluster}\nserver protocol {servers}\ncheckpoint format {checkpoint}").leak()
}

/// Reads the command line, or exits. People try a flag for each setting, so an unknown flag gets a word on `--set`.
pub fn parse() -> Args {
    Args::try_parse().unwrap_or_else(|mut error| {
        let command = std::env::args_os().skip(1).find_map(|word| Args::command().find_subcommand(word).cloned());
        let takes_keys = command.is_some_and(|command| command.get_arguments().any(|flag| flag.get_id() == "set"));
        if let Some(ContextValue::String(flag)) = error.get(ContextKind::InvalidArg)
            && let Some(name) =
                flag.strip_prefix("--").filter(|_| takes_keys && error.kind() == ErrorKind::UnknownArgument)
        {
            let dotted = name.contains('.').then_some((name, ""));
            let tip = dotted
                .or(sandlot_api::config::key_for(name))
                .map(|(key, remark)| format!("use `--set {key}=VALUE`{remark}"));
            if tip.is_some() {
                error.remove(ContextKind::SuggestedArg);
            }
            let tip =
                tip.unwrap_or("a setting is changed with `--set KEY=VALUE`, as in `--set algorithm.lr=1e-4`".into());
            error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
        }
        error.exit()
    })
}

/// Reinforcement learning with sandboxed WebAssembly plugins
#[derive(Parser)]
#[command(name = "sandlot", version = version(), after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    pub json: bool,
    /// Log the time of each phase; twice, of each program too
    #[arg(long, short, global = true, action = ArgAction::Count)]
    pub verbose: u8,
}

#[derive(Subcommand)]
pub enum Command {
    /// Train an agent
    #[command(after_help = TRAIN_EXAMPLES)]
    Train(Train),
    /// Go on with a run from its last whole checkpoint
    Resume(Resume),
    /// Play episodes with a trained agent or a scripted policy
    #[command(after_help = EVAL_EXAMPLES)]
    Eval(Eval),
    /// Write the steps of a trained agent or a scripted policy as a data set
    #[command(after_help = RECORD_EXAMPLES)]
    Record(Record),
    /// Write a trained agent as ONNX, as a WebAssembly component, or as safetensors
    Export(Export),
    /// Make one HTML page of some runs, or of a sweep
    Report(Report),
    /// Try many settings side by side, and rank them
    Sweep(Sweep),
    /// List the recipes and plugins
    List,
    /// Show a recipe's TOML, or a plugin's options, spaces and imports
    Show(Show),
    /// List the devices that can learn
    Devices,
    /// Step one environment, and print a JSON line for each step
    Trace(Trace),
    /// Estimate the best score to be had on each of an environment's tasks
    Search(Search),
    /// Speak the server protocol on stdin and stdout, so that another trainer can use an environment
    Serve(Serve),
    /// Write, build and check a plugin
    #[command(subcommand)]
    Plugin(PluginCommand),
    /// Make the logged calls into an environment again
    Replay(Replay),
    /// Make a cluster's secret
    Secret {
        /// A new file, which only you can read
        file: PathBuf,
    },
    /// Work for a leader that `train --listen` has started
    Join(Join),
    /// Show a cluster's nodes, or a run's servers
    Status(Status),
    /// Be one task of a scheduler's job: the leader, or whatever its rank calls for
    Node(Node),
    /// Run a cluster on this machine, under Slurm, or under Kubernetes
    #[command(subcommand)]
    Launch(Launch),
    /// Run a command for the Python package, in lines of JSON
    #[command(hide = true)]
    Drive(Box<Drive>),
    /// Print a script that makes a shell complete these commands
    Completions { shell: clap_complete::Shell },
    /// For the Python package: choose a trained agent's actions for the observations on stdin
    #[command(hide = true)]
    Predict(Predict),
    /// For the Python package: evaluate a function that chooses actions on stdin
    #[command(hide = true)]
    Score(Overrides),
}

#[derive(Subcommand)]
pub enum PluginCommand {
    /// Start a plugin from a template, or from a built-in's source
    New(NewPlugin),
    /// Build the plugin in a folder
    Build {
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// Where to put it [default: DIR/NAME.wasm]
        #[arg(long, value_name = "FILE.wasm")]
        out: Option<PathBuf>,
    },
    /// Run a plugin against its contract, and print its speed
    Check(Check),
}

#[derive(clap::Args)]
pub struct NewPlugin {
    /// A new or empty folder, whose name is the plugin's
    pub dir: PathBuf,
    #[arg(long, ignore_case = true, required_unless_present = "from")]
    pub kind: Option<PluginKind>,
    #[arg(long, ignore_case = true, default_value = "rust", value_parser = language())]
    pub lang: Language,
    /// The built-in to start from: any in Rust, and ppo in Python
    #[arg(long, value_name = "NAME")]
    pub from: Option<String>,
    /// With --kind env: an environment that records its rules as tensor math, in Rust or Python
    #[arg(long, conflicts_with = "from")]
    pub tensor: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum PluginKind {
    #[value(alias = "environment")]
    Env,
    Policy,
    Algorithm,
    Wrapper,
    Stage,
}

/// Reads the value of `--lang`.
fn language() -> impl TypedValueParser<Value = Language> {
    let values = Language::ALL.iter().map(|own| PossibleValue::new(own.name()).aliases(&own.spellings()[1..]));
    PossibleValuesParser::new(values).try_map(|word| {
        let is_meant = |own: &&Language| own.spellings().contains(&&*word.to_lowercase());
        Language::ALL.iter().find(is_meant).copied().ok_or("it is no language")
    })
}

#[derive(clap::Args)]
pub struct Check {
    /// A source folder, a .wasm file, or a plugin's name
    #[arg(value_name = "PLUGIN")]
    pub plugin: String,
    /// The environment to try a plugin of another kind in [default: cartpole, or pendulum]
    #[arg(long)]
    pub env: Option<String>,
    #[command(flatten)]
    pub overrides: Overrides,
}

#[derive(clap::Args)]
pub struct Replay {
    /// A file in a run's `calls` folder
    pub log: PathBuf,
    /// The environment, in place of the run's: a build that may have the cure
    #[arg(long)]
    pub env: Option<String>,
    #[command(flatten)]
    pub overrides: Overrides,
    #[command(flatten)]
    pub trust: Trust,
}

#[derive(clap::Args)]
pub struct Trust {
    /// Let plugins read the folders that the run was granted, if they are within DIR; without DIR, wherever they are
    #[arg(long, value_name = "DIR", num_args = 0..=1)]
    pub allow_dir: Option<Vec<PathBuf>>,
    /// Let it start the program that is its environment, which is not sandboxed; your own runs do not need this
    #[arg(long)]
    pub allow_programs: bool,
}

#[derive(clap::Args)]
pub struct Overrides {
    /// Set a config key, such as `algorithm.lr=1e-4`; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}

#[derive(clap::Args)]
pub struct Predict {
    /// DIR, DIR@best or DIR@STEP
    pub run: String,
    /// The group of a game to act for
    #[arg(long)]
    pub group: Option<String>,
    /// Use the policy alone, without the wrappers that change its observations or actions
    #[arg(long)]
    pub bare: bool,
    #[command(flatten)]
    pub overrides: Overrides,
    #[command(flatten)]
    pub trust: Trust,
}

#[derive(clap::Args)]
pub struct Recipe {
    /// A built-in recipe, or the path of a TOML file
    pub recipe: Option<String>,
    /// The environment: a built-in's name, a source folder, a .wasm file, a Gymnasium id, or a class as in `shop.py:Shop`
    #[arg(long)]
    pub env: Option<String>,
    /// The policy: a built-in's name, a source folder or a .wasm file [default: mlp, or cnn for images]
    #[arg(long)]
    pub policy: Option<String>,
    /// The algorithm: a built-in's name, a source folder or a .wasm file [default: ppo]
    #[arg(long)]
    pub algorithm: Option<String>,
    #[command(flatten)]
    pub overrides: Overrides,
    /// The root of all randomness
    #[arg(long)]
    pub seed: Option<String>,
    /// The environment steps to take, such as 2M
    #[arg(long)]
    pub steps: Option<String>,
    /// auto, cpu, gpu, gpu:N, or gpu:N,M for several
    #[arg(long)]
    pub device: Option<String>,
}

impl Recipe {
    /// The recipe's config, with the flags applied.
    pub fn config(&self, registry: &Registry) -> sandlot_contract::Result<Config> {
        let mut config = Config::recipe(&registry.builtins, self.recipe.as_deref())?;
        config.flag("env.plugin", self.env.as_deref())?;
        config.flag("policy.plugin", self.policy.as_deref())?;
        config.flag("algorithm.plugin", self.algorithm.as_deref())?;
        config.set(&self.overrides.set)?;
        config.flag("run.seed", self.seed.as_deref())?;
        config.flag("run.steps", self.steps.as_deref())?;
        config.flag("run.device", self.device.as_deref())?;
        Ok(config)
    }
}

#[derive(clap::Args)]
pub struct Train {
    #[command(flatten)]
    pub recipe: Recipe,
    #[command(flatten)]
    pub listen: Listen,
    /// The run's folder [default: runs/NAME]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// For a sweep: resume `--out` if it holds a run, and stop when stdin closes
    #[arg(long, hide = true, requires = "out")]
    pub trial: bool,
    /// For a sweep's trial: the component that stands in for a source folder
    #[arg(long, hide = true, requires = "trial", num_args = 2, value_names = ["DIR", "FILE"])]
    pub pin: Vec<PathBuf>,
    /// With that: on resuming, take the weights and the optimiser of this folder's checkpoint
    #[arg(long, hide = true, requires = "trial")]
    pub adopt: Option<PathBuf>,
    /// Start from these weights and normalisers: DIR, DIR@best, DIR@STEP or a safetensors export
    #[arg(long, value_name = "DIR")]
    pub init: Option<String>,
    /// Stop at the first value in the graph that is not finite, and name it; this is slow
    #[arg(long)]
    pub debug_numerics: bool,
}

#[derive(clap::Args)]
pub struct Resume {
    /// The run: DIR, or DIR@best or DIR@STEP to go back to that checkpoint
    #[arg(value_name = "DIR")]
    pub run: String,
    #[command(flatten)]
    pub listen: Listen,
    /// The new total of steps
    #[arg(long)]
    pub steps: Option<String>,
    /// auto, cpu, gpu, gpu:N, or gpu:N,M for several
    #[arg(long)]
    pub device: Option<String>,
    #[command(flatten)]
    pub overrides: Overrides,
    /// Stop at the first value in the graph that is not finite, and name it; this is slow
    #[arg(long)]
    pub debug_numerics: bool,
    #[command(flatten)]
    pub trust: Trust,
}

#[derive(clap::Args)]
pub struct Eval {
    /// The run: DIR for its last checkpoint, DIR@best or DIR@STEP
    #[arg(value_name = "DIR", required_unless_present = "policy")]
    pub run: Option<String>,
    /// The environment, in place of the run's
    #[arg(long)]
    pub env: Option<String>,
    /// A scripted policy to play in place of a run's agent: a built-in's name, a source folder or a .wasm file
    #[arg(long)]
    pub policy: Option<String>,
    /// The episodes to play [default: 100]
    #[arg(long)]
    pub episodes: Option<String>,
    /// Chooses the episodes [default: the run's]
    #[arg(long)]
    pub seed: Option<String>,
    /// In a game: the scripted policy that plays the other teams [default: the run's]
    #[arg(long)]
    pub opponent: Option<String>,
    /// Also draw the first episode
    #[arg(long, value_name = "FILE.gif")]
    pub record: Option<PathBuf>,
    /// Also write a row for each episode, or for each task, to this file
    #[arg(long, value_name = "FILE.csv")]
    pub csv: Option<PathBuf>,
    /// Draw actions as in training, rather than take the best
    #[arg(long)]
    pub explore: bool,
    #[command(flatten)]
    pub overrides: Overrides,
    /// Stop at the first value in the graph that is not finite, and name it; this is slow
    #[arg(long)]
    pub debug_numerics: bool,
    #[command(flatten)]
    pub trust: Trust,
}

#[derive(clap::Args)]
pub struct Record {
    /// The run: DIR for its last checkpoint, DIR@best or DIR@STEP
    #[arg(value_name = "DIR", required_unless_present = "policy")]
    pub run: Option<String>,
    /// The environment, in place of the run's
    #[arg(long)]
    pub env: Option<String>,
    /// A scripted policy to play in place of a run's agent: a built-in's name, a source folder or a .wasm file
    #[arg(long)]
    pub policy: Option<String>,
    /// The steps to record
    #[arg(long, default_value = "100k")]
    pub steps: String,
    /// The file to write
    #[arg(long, value_name = "FILE.npz")]
    pub out: PathBuf,
    /// Chooses the episodes [default: the run's]
    #[arg(long)]
    pub seed: Option<String>,
    /// Draw actions as in training, rather than take the best
    #[arg(long)]
    pub explore: bool,
    #[command(flatten)]
    pub overrides: Overrides,
    #[command(flatten)]
    pub trust: Trust,
}

#[derive(clap::Args)]
pub struct Show {
    /// A recipe's or a plugin's name, a .toml file, a source folder or a .wasm file
    #[arg(value_name = "NAME|FILE")]
    pub name: String,
    #[command(flatten)]
    pub overrides: Overrides,
    /// Let a .toml file start the program that is its environment, or build a source folder; neither is sandboxed
    #[arg(long)]
    pub allow_programs: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Method {
    /// Exhaustive where that seems to fit in the budget, and else Metropolis
    Auto,
    Exhaustive,
    Random,
    Metropolis,
}

#[derive(clap::Args)]
pub struct Search {
    /// A built-in recipe, or the path of a TOML file
    #[arg(required_unless_present = "env")]
    pub recipe: Option<String>,
    /// The environment: a built-in's name, a source folder or a .wasm file
    #[arg(long)]
    pub env: Option<String>,
    #[arg(long, ignore_case = true, default_value = "auto")]
    pub method: Method,
    /// The most episodes for each task
    #[arg(long, value_parser = count, default_value = "1000")]
    pub episodes: u64,
    /// The root of all randomness
    #[arg(long)]
    pub seed: Option<String>,
    /// Also write a row for each task to this file
    #[arg(long, value_name = "FILE.csv")]
    pub csv: Option<PathBuf>,
    #[command(flatten)]
    pub overrides: Overrides,
}

#[derive(clap::Args)]
pub struct Serve {
    /// A built-in's name, a source folder or a .wasm file
    pub env: String,
    #[command(flatten)]
    pub overrides: Overrides,
}

#[derive(clap::Args)]
pub struct Trace {
    /// A built-in's name, a source folder or a .wasm file
    pub env: String,
    /// The steps to take [default: 100, or one for each line of --actions]
    #[arg(long, value_parser = count)]
    pub steps: Option<u64>,
    /// Chooses the episodes and the random actions
    #[arg(long, value_parser = count, default_value = "1")]
    pub seed: u64,
    /// Take these actions, a JSON line each, rather than random ones
    #[arg(long, value_name = "FILE")]
    pub actions: Option<PathBuf>,
    #[command(flatten)]
    pub overrides: Overrides,
}

pub fn count(text: &str) -> Result<u64, String> {
    let count = sandlot_contract::parse_count(text).and_then(|count| count.try_into().ok());
    count.ok_or_else(|| "it takes a whole number from 0 up, such as 500 or 2k".into())
}
