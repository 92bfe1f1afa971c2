//! The checks of policies and algorithms, which are made in short runs.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use sandlot_api::agent::PlayableAgent;
use sandlot_api::config::{Config, Resolver};
use sandlot_api::device;
use sandlot_api::registry::Registry;
use sandlot_contract::{Error, Moment, Result};
use sandlot_tensor::random::Key;
use sandlot_train::{
    Checkpoints, Evaluator, Job, Lineup, RunFolder, Setup, Summary, Trainer, Training, Weights, Which,
};
use tempfile::TempDir;

use super::report::Report;

/// The tables and keys that `--set` may change in a check that trains.
pub(super) const SETTABLE: [&str; 11] = [
    "data.path",
    "env",
    "policy",
    "algorithm",
    "networks",
    "agents",
    "wrappers",
    "preprocess",
    "limits",
    "folders",
    "run.envs",
];
/// The shortest and the longest trial run. Its length doubles until some parameter has changed.
const STEPS: [u64; 2] = [2048, 1 << 17];
/// The environments to try, each with its settings, for a plugin that cannot take the usual one: one whose rules are
/// tensor math, a team's game, a set of candidates, and a small image.
const OTHERS: [(&str, &str); 4] = [
    ("tensor-cartpole", ""),
    ("two-step", ""),
    ("shortlist", "algorithm.normalize_obs = false"),
    ("bricks", "env.view = 'grid'"),
];

/// The `usual` config if its plugins record a graph, or else the first for another environment in which they do.
pub(super) fn suiting(usual: Config, config_for: impl Fn(&str) -> Result<Config>, registry: &Registry) -> Config {
    let suits = |config: &Config| config.job(registry).and_then(|job| job.record(0)).is_ok();
    let other = |(env, settings)| config_for(env).and_then(|mut config| config.assume(settings).map(|()| config)).ok();
    if suits(&usual) { usual } else { OTHERS.into_iter().filter_map(other).find(suits).unwrap_or(usual) }
}

/// Checks an algorithm on the data set that the config names, or else on random steps of its environment.
pub(super) fn check_offline(
    config_for: impl Fn() -> Result<Config>,
    registry: &Registry,
    report: &mut Report,
) -> Result<()> {
    let (mut config, scratch) = (config_for()?, scratch_folder()?);
    if !config.has("data") {
        let (mut random, path) = (config_for()?, scratch.path().join("random.npz"));
        random.remove("policy")?;
        PlayableAgent::scripted(&random, registry, true)?.record(1000, &path)?;
        config.flag("data.path", path.to_str())?;
    }
    check(config, registry, report)
}

/// Trains up to a step in the run folder at `path`, from its checkpoint if it has one. The job's data set, if it has one,
/// is read as `config` says.
pub(super) fn train(
    (config, registry): (&Config, &Registry),
    job: &Job,
    steps: u64,
    path: &Path,
) -> Result<(Trainer, Summary)> {
    let mut job = job.clone();
    job.settings.run.steps = steps;
    let (hardware, _) = device::open_for(&job, 0, None)?;
    let (mut trainer, resumed) = (Trainer::new(job.clone(), &hardware)?, path.exists());
    let is_needed = !resumed || job.algorithm.plugin.description.can("offline");
    if is_needed && let Some(data) = config.data_set(&job, registry)? {
        trainer.learn_from(data)?;
    }
    let folder = if resumed { RunFolder::open(path) } else { RunFolder::create(path) }?;
    if resumed {
        trainer.restore(&Checkpoints::of(path).load(Which::Last)?).map(drop)
    } else {
        trainer.begin(&folder)
    }?;
    let mut training = Training::start(&mut trainer, &folder, Arc::default())?;
    loop {
        if let Some(summary) = training.step(&mut trainer)? {
            return Ok((trainer, summary));
        }
    }
}

/// A folder for trial runs, which is removed when it is dropped.
pub(super) fn scratch_folder() -> Result<TempDir> {
    TempDir::new().map_err(|error| Error::new(format!("cannot make a temporary folder: {error}")))
}

pub(super) fn check(mut config: Config, registry: &Registry, report: &mut Report) -> Result<()> {
    config.set(&["run.device=cpu", "run.threads=1", "eval.every=0", "limits.restarts=0"])?;
    let job = config.job(registry)?;
    let scratch = scratch_folder()?;
    let folder = |name: &str| scratch.path().join(name);

    let mut watched = job.clone();
    watched.sandbox.debug_numerics = true;
    let first = |job: &Job, name: &str| {
        let mut steps = STEPS[0];
        loop {
            let (mut trainer, summary) = train((&config, registry), job, steps, &folder(&format!("{name}{steps}")))?;
            let unchanged = trainer.unchanged()?;
            if unchanged.iter().map(|(.., len)| len).sum::<usize>() < trainer.parameters() || steps >= STEPS[1] {
                return Ok((summary.progress.step, unchanged));
            }
            steps *= 2;
        }
    };
    let Some((steps, unchanged)) =
        report.claim("it records a graph, and trains with finite values", first(&watched, "watched"))
    else {
        return Ok(());
    };
    let problem = |trained: bool, what: &str, help: &str| {
        let names = Vec::from_iter(unchanged.iter().filter(|(_, has, _)| *has == trained).map(|(name, ..)| &**name));
        if names.is_empty() { Ok(()) } else { Err(Error::new(format!("{what}: `{}`", names.join("`, `"))).help(help)) }
    };
    report.claim(
        "an optimiser has each parameter",
        problem(
            false,
            "a parameter gets no gradient, since no optimiser has it",
            "give it to one, or freeze its network",
        ),
    );
    report.claim(
        "each parameter gets a gradient",
        problem(true, "a parameter gets no gradient", "the loss must depend on it, and not through `detach`"),
    );

    let hash = |steps, name: &str| train((&config, registry), &job, steps, &folder(name)).map(|(_, summary)| summary);
    let Some(whole) = report.claim("it trains on", hash(2 * steps, "whole")) else { return Ok(()) };
    report.steps_per_second = Some(whole.steps as f64 / whole.seconds);
    let same = |summary: Summary, problem: &str, help: &str| {
        if summary.weights_sha256 == whole.weights_sha256 { Ok(()) } else { Err(Error::new(problem).help(help)) }
    };
    let again = hash(2 * steps, "again")
        .and_then(|summary| same(summary, "it is not repeatable from its seed", "draw random numbers in the graph"));
    if report.claim("one seed gives one result", again).is_some() && job.settings.pipeline.is_none() {
        let resumed = hash(steps, "halves").and_then(|_| hash(2 * steps, "halves"));
        let help = "keep what `update` changes in variables, or save and load it";
        report.claim(
            "a run that is saved and resumed goes on the same",
            resumed.and_then(|summary| same(summary, "a run that is saved and loaded goes on otherwise", help)),
        );
    }
    Ok(())
}

pub(super) fn check_scripted(mut resolver: Resolver, report: &mut Report) -> Result<()> {
    let ((world, _), policy) = (resolver.worlds()?, resolver.scripted_policy()?);
    let lineup = Lineup::scripted(&world.spec, &policy);
    let play = |exploring| {
        let setup = Setup { world: &world, lineup: &lineup, recordings: &[], key: Key::new(1), exploring };
        let (mut evaluator, start) =
            (Evaluator::new(&resolver.sandbox, &setup, 100, resolver.settings.run.envs)?, Instant::now());
        let found = evaluator
            .run(&Weights::of(Vec::new(), Moment::at(0)), 10_000, &AtomicBool::new(false))?
            .expect("nothing asks it to stop");
        Ok((
            [found.mean_return, found.mean_length],
            found.mean_length * found.episodes as f64 / start.elapsed().as_secs_f64(),
        ))
    };
    let Some((first, rate)) = report.claim("it takes only allowed actions", play(false).and_then(|_| play(true)))
    else {
        return Ok(());
    };
    let same =
        |(again, _)| if again == first { Ok(()) } else { Err(Error::new("it is not repeatable from its seeds")) };
    report.claim("the same seeds give the same actions", play(true).and_then(same));
    report.steps_per_second = Some(rate);
    Ok(())
}
