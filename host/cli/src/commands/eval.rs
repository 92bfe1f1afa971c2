//! `eval`.

use std::sync::atomic::AtomicBool;

use sandlot_api::agent::{Agent, PlayableAgent, checkpoint_of};
use sandlot_api::scores::{episode_rows, of_tasks, task_rows};
use sandlot_api::wording::score;
use sandlot_api::{Config, Registry, csv, files};
use sandlot_contract::{Error, Result};
use sandlot_train::Evaluation;
use serde_json::{Value, json};

use crate::args::Eval;
use crate::console::print;
use crate::exit::{Exit, Outcome};
use crate::tasks;

/// The most steps in a recording.
const MAX_FRAMES: usize = 2000;
/// The settings in which an evaluation on request differs from those during training.
pub const DEFAULTS: &str = "eval.episodes = 100";
/// The tables and keys of a config that apply to every evaluation on request.
pub const KEYS: [&str; 9] = [
    "env",
    "wrappers",
    "limits",
    "folders",
    "run.seed",
    "run.envs",
    "eval.episodes",
    "eval.max_length",
    "eval.opponent",
];

/// The agent that a command line asks to see play.
pub struct Request<'a> {
    pub run: Option<&'a str>,
    pub env: Option<&'a str>,
    pub policy: Option<&'a str>,
    /// The arguments of `--set`.
    pub set: &'a [String],
    /// The other flags, each with the key that it stands for.
    pub flags: &'a [(&'a str, &'a Option<String>)],
    pub explore: bool,
}

impl Request<'_> {
    /// Opens the agent in its environment for evaluation, for a command that takes some `keys` and has its own `defaults`.
    pub fn open(&self, (command, keys, defaults): (&str, &[&str], &str), registry: &Registry) -> Result<PlayableAgent> {
        let run = self.run.map(checkpoint_of).transpose()?;
        let mut used = [keys, &["eval.env", "eval.wrappers"]].concat();
        used.extend(if self.policy.is_some() { &["policy", "preprocess"][..] } else { &[] });
        let (acting, flags) = match run.is_some() && self.policy.is_none() {
            true => Config::split_algorithm_flags(self.set),
            false => (Vec::new(), self.set.to_vec()),
        };
        Config::check_flags(&flags, command, &used)?;
        let mut config = run.as_ref().map_or(Ok(Config::default()), |(folder, _)| Config::of_run(folder))?;
        // These change the run's own `eval.wrappers`, which is about to become `wrappers`.
        let is_early = |flag: &&String| flag.trim_start().to_ascii_lowercase().starts_with("eval.wrappers");
        let (early, late): (Vec<_>, Vec<_>) = flags.iter().partition(is_early);
        config.set(&early)?;
        config.adopt_eval_env()?;
        config.assume(defaults)?;
        if self.policy.is_some() {
            config.remove("policy")?;
        }
        config.flag("env.plugin", self.env)?;
        config.flag("policy.plugin", self.policy)?;
        config.set(&late)?;
        self.flags.iter().try_for_each(|(key, value)| config.flag(key, value.as_deref()))?;
        config.set_acting(&acting, command, registry)?;
        let player = match run.filter(|_| self.policy.is_none()) {
            Some((folder, which)) => {
                Agent::load(&config, registry, &folder, which).and_then(|agent| agent.into_playable(self.explore))
            }
            None => PlayableAgent::scripted(&config, registry, self.explore),
        };
        player.map_err(|error| config.locate(error))
    }
}

pub fn run(args: &Eval, registry: &Registry, json: bool) -> Outcome {
    if let Some(path) =
        args.record.as_ref().filter(|path| path.extension().is_none_or(|own| !own.eq_ignore_ascii_case("gif")))
    {
        return Err(Error::new(format!("`--record` makes a GIF, so {} must end in .gif", path.display())).into());
    }
    let (run, env, policy) = (args.run.as_deref(), args.env.as_deref(), args.policy.as_deref());
    let flags = [("eval.episodes", &args.episodes), ("eval.opponent", &args.opponent), ("run.seed", &args.seed)];
    let request = Request { run, env, policy, set: &args.overrides.set, flags: &flags, explore: args.explore };
    let mut player = request.open(("eval", &KEYS, DEFAULTS), registry)?;
    if let Some(path) = &args.record {
        player.film(MAX_FRAMES).and_then(|film| files::replace(path, &film)).map_err(Exit::Failed)?;
        tracing::info!("recorded the first episode in {}", path.display());
    }
    let found = player.evaluate(&AtomicBool::new(false)).map_err(Exit::Failed)?.expect("nothing asked it to stop");
    let (spec, step) = (&player.evaluator.spec, player.step);
    let tasks = spec.has_tasks().then(|| of_tasks(&spec.corpus, &found.scores));
    if let Some(path) = &args.csv {
        let written = match &tasks {
            Some(tasks) => csv::write(path, task_rows(tasks)),
            None => csv::write(path, &episode_rows(&found, spec, player.evaluator.is_served())),
        };
        written.map_err(Exit::Failed)?;
    }
    if json {
        return print(to_json(&found, &player));
    }
    if let Some(tasks) = tasks {
        return tasks::show(&tasks);
    }
    let (mean, spread) = (score(found.mean_return), score(found.std_return));
    let source = step.map(|step| format!(", from the checkpoint at step {step}")).unwrap_or_default();
    print(format_args!(
        "return {mean} ± {spread}, length {:.1}, over {} episodes{source}",
        found.mean_length, found.episodes
    ))?;
    found.metrics.iter().try_for_each(|(name, mean)| print(format_args!("{name} {}", score(*mean))))
}

/// An evaluation as `--json` prints it.
pub fn to_json(found: &Evaluation, player: &PlayableAgent) -> Value {
    let mut shown = json!({
        "episodes": found.episodes,
        "mean_return": found.mean_return,
        "std_return": found.std_return,
        "mean_length": found.mean_length,
        "unfinished": found.unfinished,
        "metrics": Value::from_iter(found.metrics.iter().cloned()),
        "step": player.step,
    });
    let spec = &player.evaluator.spec;
    let tasks = spec.has_tasks().then(|| of_tasks(&spec.corpus, &found.scores));
    tasks.iter().filter_map(Value::as_object).flatten().for_each(|(key, value)| shown[key] = value.clone());
    shown
}
