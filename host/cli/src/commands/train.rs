//! `train` and `resume`.

use std::path::{Path, PathBuf};

use sandlot_sandbox::Result;

use sandlot_train::{Checkpoints, Ending, Job, RunFolder, Stage, Summary, Trainer};
use serde_json::json;
use tracing::info;

use super::checkpoint_of;
use crate::args::{Resume, Train};
use crate::config::{Config, OPPONENTS, Resolved, Spelling};
use crate::console::{brief, print, score};
use crate::device;
use crate::progress::Meter;
use crate::registry::Registry;
use crate::signals::Signals;
use crate::{Exit, Outcome};

pub fn train(args: &Train, registry: &Registry, json: bool) -> Outcome {
    let mut config =
        args.recipe.as_ref().map_or(Ok(Config::default()), |name| Config::recipe(&registry.builtins, name))?;
    config.flag("env.plugin", args.env.as_deref())?;
    config.flag("policy.plugin", args.policy.as_deref())?;
    config.flag("algorithm.plugin", args.algorithm.as_deref())?;
    config.set(&args.overrides.set)?;
    config.flag("run.seed", args.seed.as_deref())?;
    config.flag("run.steps", args.steps.as_deref())?;
    config.flag("run.device", args.device.as_deref())?;
    let job = config.job(registry)?;
    args.out.as_deref().map(RunFolder::check_free).transpose()?;

    let mut run = Run::prepare(job).map_err(|error| config.locate(error))?;
    if let Some(init) = &args.init {
        let load = checkpoint_of(init).and_then(|(folder, which)| Checkpoints::of(&folder).load(which));
        load.and_then(|checkpoint| run.trainer.fine_tune(&checkpoint))
            .map_err(|error| error.at(format!("--init {init}")))?;
    }
    let signals = Signals::catch()?;
    let folder = RunFolder::create(&args.out.clone().unwrap_or_else(|| new_folder(args, &run.job)))?;
    run.trainer.begin(&folder).map_err(Exit::Failed)?;
    run.go(&folder, &signals, 0, json)
}

pub fn resume(args: &Resume, registry: &Registry, json: bool) -> Outcome {
    let (path, which) = checkpoint_of(&args.run)?;
    // The networks and what they are shown must stay as every checkpoint of the run has them.
    Config::check_flags(
        &args.overrides.set,
        "resume",
        &["run", "env", "algorithm", OPPONENTS, "self_play", "pipeline", "eval", "checkpoint", "limits", "folders"],
    )?;
    let mut config = Config::of_run(&path)?;
    config.set(&args.overrides.set)?;
    config.flag("run.steps", args.steps.as_deref())?;
    config.flag("run.device", args.device.as_deref())?;
    let folder = RunFolder::open(&path)?;
    let (job, mut checkpoint) = (config.job(registry)?, Checkpoints::of(&path).load(which)?);
    let lost_best = checkpoint.progress.rescore(job.scoring());
    let step = checkpoint.progress.step;
    if let Some(summary) = Summary::if_over(&job, &checkpoint) {
        let cure = if summary.ending == Ending::Steps { "raise `--steps`" } else { "change `eval.stop_at`" };
        info!("the run is already over at step {step}, and is left as it is; to go on, {cure}");
        return report(&summary, &path, json);
    }

    let mut run = Run::prepare(job).map_err(|error| config.locate(error))?;
    if lost_best {
        info!("evaluations are now scored otherwise, so the search for the best checkpoint starts again");
    }
    if run.trainer.restore(&checkpoint)? {
        info!("resuming from the checkpoint at step {step}");
    } else {
        info!(
            "resuming from the checkpoint at step {step}; open episodes restart, since their state cannot be restored"
        );
    }
    run.go(&folder, &Signals::catch()?, step, json)
}

/// A job that can no longer be refused.
struct Run {
    job: Job,
    trainer: Trainer,
    device: String,
}

impl Run {
    fn prepare(job: Job) -> Result<Self> {
        let hardware = device::open(&job.settings.run)?;
        let actors = hardware.actors.as_ref().map(|gpu| format!("; actors on {}", gpu.info.name)).unwrap_or_default();
        let trainer = Trainer::new(job.clone(), &hardware)?;
        let held = hardware.learner.iter().chain(&hardware.actors).map(|gpu| gpu.budget.used().div_ceil(1 << 20)).max();
        let held = held.map(|size| format!("; {size} MiB of GPU memory")).unwrap_or_default();
        Ok(Self { trainer, job, device: hardware.name + &actors + &held })
    }

    fn go(mut self, folder: &RunFolder, signals: &Signals, first: u64, json: bool) -> Outcome {
        let Job { settings, env, trainees, algorithm, .. } = &self.job;
        self.job.choices().try_for_each(|choice| folder.store_plugin(&choice.plugin)).map_err(Exit::Failed)?;
        folder
            .write(RunFolder::CONFIG, Resolved(&self.job, Spelling::Stored).to_string().as_bytes())
            .map_err(Exit::Failed)?;
        let [algorithm, env] = [algorithm, &env.choice].map(|choice| &choice.plugin.description.name);
        let policy = Vec::from_iter(
            trainees.iter().map(|own| own.prefix.clone() + &own.policies.default.plugin.description.name),
        )
        .join(", ");
        info!("device: {}", self.device);
        info!(
            "training {policy} ({} parameters) with {algorithm} on {} x {env}",
            brief(self.trainer.parameters() as f64),
            settings.run.envs
        );
        info!("writing to {}", folder.path().display());

        let mut meter = Meter::start(first, settings.run.steps);
        let summary = self.trainer.run(folder, &signals.stop, &mut |progress| meter.show(progress));
        drop(meter);
        let summary = summary.map_err(Exit::Failed)?;
        describe(&summary, &self.job, folder.path());
        let reported = report(&summary, folder.path(), json);
        if summary.ending == Ending::Interrupted { Err(Exit::Signal(signals.number())) } else { reported }
    }
}

/// `runs/NAME`, or the first of `runs/NAME-2` and so on that nobody has taken.
fn new_folder(args: &Train, job: &Job) -> PathBuf {
    let stem =
        args.recipe.as_ref().and_then(|recipe| Some(Path::new(recipe).file_stem()?.to_string_lossy().into_owned()));
    let name = stem.unwrap_or_else(|| {
        format!("{}-{}", job.env.choice.plugin.description.name, job.algorithm.plugin.description.name)
    });
    _ = std::fs::create_dir("runs");
    let mut paths =
        (1..).map(|count| Path::new("runs").join(if count == 1 { name.clone() } else { format!("{name}-{count}") }));
    paths
        .find(|path| !std::fs::create_dir(path).is_err_and(|error| error.kind() == std::io::ErrorKind::AlreadyExists))
        .unwrap_or_default()
}

fn describe(summary: &Summary, job: &Job, folder: &Path) {
    let Summary { progress, seconds, .. } = summary;
    let why = match summary.ending {
        Ending::Steps => "done".into(),
        Ending::Score => format!("reached {}", job.settings.eval.stop_at.unwrap_or_default()),
        Ending::Interrupted => "stopped".into(),
    };
    let (rate, mean_return) = (brief(summary.steps as f64 / seconds), score(progress.mean_return()));
    info!("{why} at step {} after {seconds:.2} s ({rate} steps/s); training return {mean_return}", progress.step);
    let shares = Stage::ALL.map(|stage| format!("{} {:.0}%", stage.name(), 100.0 * summary.busy[stage] / seconds));
    info!("busy: {}; bottleneck: {}", shares.join(", "), summary.bottleneck.map_or("none", Stage::worker));
    if let Some(flow) = progress.flow {
        let [sampled, trained, dropped, replayed, reused] =
            [flow.sampled, flow.trained, flow.dropped, flow.replayed, flow.reused].map(|steps| brief(steps as f64));
        info!(
            "steps: {sampled} sampled, of which {trained} trained and {dropped} dropped; {replayed} replayed, {reused} reused"
        );
    }
    if let Some(found) = &summary.evaluation {
        let best = progress
            .best
            .map(|best| format!("; best {} {} at step {}", job.settings.eval.metric, score(best.score), best.step));
        info!(
            "greedy return {} over {} episodes{}",
            score(found.mean_return),
            found.episodes,
            best.unwrap_or_default()
        );
    }
    let next = if summary.ending == Ending::Interrupted { "resume" } else { "eval" };
    info!("saved; next, try `sandlot {next} {}`", folder.display());
}

fn report(summary: &Summary, folder: &Path, json: bool) -> Outcome {
    if !json {
        return Ok(());
    }
    let Summary { progress, seconds, .. } = summary;
    let mut shown = json!({ "run": folder.to_string_lossy(),
           "steps": progress.step,
           "seconds": seconds,
           "steps_per_second": if summary.steps == 0 { 0.0 } else { summary.steps as f64 / seconds },
           "mean_return": progress.mean_return(),
           "device": progress.device,
           "weights_sha256": summary.weights_sha256,
           "ending": format!("{:?}", summary.ending).to_lowercase(),
           "updates": progress.updates,
           "episodes": progress.episodes,
    "restarts": progress.restarts,
           "eval_return": summary.evaluation.as_ref().map(|found| found.mean_return),
           "best_step": progress.best.map(|best| best.step),
           "best_score": progress.best.map(|best| best.score),
           "bottleneck": summary.bottleneck.map(Stage::worker),
       });
    for (name, steps) in json!(progress.flow).as_object().into_iter().flatten() {
        shown[format!("{name}_steps")] = steps.clone();
    }
    print(shown)
}
