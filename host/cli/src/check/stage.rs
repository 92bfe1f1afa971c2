//! The checks of a stage, which is shown the made-up rows of a run that improves and then stalls.

use sandlot_api::config::Config;
use sandlot_api::registry::Registry;
use sandlot_contract::{Error, ErrorKind, Moment, Result, same_name};
use sandlot_sandbox::{Request, StageInstance};
use sandlot_tensor::random::Key;
use sandlot_train::{Job, RunFolder};
use serde_json::{Map, Value, json};

use super::learning::{scratch_folder, train};
use super::report::{Report, fail_if};

/// The tables and keys that `--set` may change, beside those of any check that trains.
pub(super) const SETTABLE: [&str; 3] = ["stages", "eval", "run.steps"];
/// The steps of the real run that shows which metrics the made-up rows should have.
const SAMPLE_STEPS: u64 = 2048;
/// The training rows of a made-up run, which are spread evenly over `run.steps`.
const ROWS: u64 = 200;

type Row = Map<String, Value>;

/// A run that only pretends to train.
struct MadeUpRun {
    job: Job,
    context: Value,
    /// A real training row and a real evaluation, whose keys the made-up rows have.
    samples: [Row; 2],
}

/// What differs between two showings of a made-up run.
#[derive(Clone, Copy)]
enum Variant {
    Plain,
    /// Every step takes three times as long.
    Slower,
    /// The stage is saved after the training row with this number, and loaded into a new instance.
    ResumedAfter(u64),
    /// The stage is saved after every training row, and the same instance goes on.
    Saved,
}

pub(super) fn check(mut config: Config, registry: &Registry, report: &mut Report) -> Result<()> {
    config.set(&["run.device=cpu", "run.threads=1"])?;
    let job = config.job(registry)?;
    let run = MadeUpRun {
        context: sandlot_train::stage_context(&job),
        samples: sample_rows((&config, registry), &job)?,
        job,
    };
    let requests = match run.show(Variant::Plain) {
        // The stage has refused one of its options.
        Err(error) if error.kind == ErrorKind::Input && error.key.is_some() => return Err(error),
        outcome => report.claim("it follows a run, and logs only finite numbers", outcome),
    };
    let Some(requests) = requests else { return Ok(()) };
    let allowed = requests.iter().try_for_each(|(step, request)| {
        run.check_setting(request).map_err(|error| error.during(format_args!("at step {step}")))
    });
    report.claim("it sets only live options, to values that they allow", allowed);

    // A stage may log a timing, or stop a run that is out of time. Only what it sets changes the weights.
    let repeated = run.show(Variant::Slower).and_then(|slower| {
        let stops = requests.iter().chain(&slower).filter(|(_, request)| matches!(request, Request::Stop(_)));
        let last = stops.map(|(step, _)| *step).min().unwrap_or(u64::MAX);
        let is_compared = |(step, request): &&(u64, Request)| *step <= last && matches!(request, Request::Set(..));
        let [one, other] = [&requests, &slower].map(|all| Vec::from_iter(all.iter().filter(is_compared).cloned()));
        let help = "set options by `step` and the metrics of learning, not by timings such as `seconds`";
        fail_if(difference(&one, &other), "it is not repeatable, since it sets options otherwise in a slower run", help)
    });
    report.claim("the same metrics give the same settings, however long they took", repeated);

    let resumed = [1, ROWS / 4, ROWS / 2].into_iter().try_for_each(|row| {
        let found = difference(&requests, &run.show(Variant::ResumedAfter(row))?);
        let help = "keep all that changes in the stage's state, also any generator of random numbers";
        fail_if(found, "a stage that is saved and loaded goes on otherwise", help)
    });
    let harmless = run.show(Variant::Saved).and_then(|saved| {
        fail_if(
            difference(&requests, &saved),
            "saving changes the stage's state",
            "only read the state while saving it",
        )
    });
    report.claim("a stage that is saved and loaded goes on the same", harmless.and(resumed));
    Ok(())
}

/// Trains briefly without the stage, and returns the last training row and the last evaluation.
fn sample_rows(source: (&Config, &Registry), job: &Job) -> Result<[Row; 2]> {
    let (mut job, scratch) = (job.clone(), scratch_folder()?);
    job.stages.clear();
    job.settings.eval.every = SAMPLE_STEPS;
    let folder = scratch.path().join("run");
    train(source, &job, SAMPLE_STEPS, &folder)?;
    let text = std::fs::read_to_string(folder.join(RunFolder::METRICS));
    let text = text.map_err(|error| Error::new(format!("cannot read the trial run's metrics: {error}")))?;
    let rows = || text.lines().filter_map(|line| serde_json::from_str::<Row>(line).ok());
    Ok(["train", "eval"].map(|kind| rows().rfind(|row| row["kind"] == kind).unwrap_or_default()))
}

/// Describes the first request that is in only one of two lists.
fn difference(one: &[(u64, Request)], other: &[(u64, Request)]) -> Option<String> {
    let describe = |entry: Option<&(u64, Request)>| match entry {
        Some((step, Request::Log(name, value))) => format!("logs {value} as `{name}` at step {step}"),
        Some((step, Request::Set(key, value))) => format!("sets `{key}` to {value} at step {step}"),
        Some((step, Request::Evaluate)) => format!("asks for an evaluation at step {step}"),
        Some((step, Request::Checkpoint)) => format!("asks for a checkpoint at step {step}"),
        Some((step, Request::Stop(_))) => format!("stops the run at step {step}"),
        None => "asks for nothing more".into(),
    };
    let mut pairs = (0..one.len().max(other.len())).map(|index| [one, other].map(|all| describe(all.get(index))));
    pairs.find(|[one, other]| one != other).map(|[one, other]| format!("it {other}, where the first time it {one}"))
}

impl MadeUpRun {
    /// Shows the run's rows to a new instance of the stage. Returns its requests, each with the step of the row it answers.
    fn show(&self, variant: Variant) -> Result<Vec<(u64, Request)>> {
        let Job { sandbox, stages, settings, .. } = &self.job;
        let open = || StageInstance::open(sandbox, &stages[0], &self.context, Key::new(1));
        let mut stage = open()?;
        let mut requests = Vec::from_iter(stage.take_requests().into_iter().map(|request| (0, request)));
        let (stride, every) = (settings.run.steps.div_ceil(ROWS), settings.eval.every);
        let seconds_per_step = if matches!(variant, Variant::Slower) { 3e-3 } else { 1e-3 };
        for number in 1..=ROWS {
            let (step, earlier) = (number * stride, requests.len());
            for kind in ["train", "eval"] {
                let asked = requests[earlier..].iter().any(|(_, request)| matches!(request, Request::Evaluate));
                if kind == "train" || asked || every > 0 && (step - stride) / every < step / every {
                    let row = self.row(kind, number, step, seconds_per_step, &requests);
                    stage
                        .observe(&row, &Moment::at(step))
                        .map_err(|error| error.during(format_args!("at step {step}")))?;
                    requests.extend(stage.take_requests().into_iter().map(|request| (step, request)));
                }
            }
            if requests.iter().any(|(_, request)| matches!(request, Request::Stop(_))) {
                break;
            }
            if matches!(variant, Variant::Saved) {
                stage.save()?;
            }
            if matches!(variant, Variant::ResumedAfter(row) if row == number) {
                let state = stage.save()?;
                stage = open()?;
                // A resumed run takes its live options from the checkpoint, whatever `open` has set.
                stage.take_requests();
                stage.load(&state)?;
            }
        }
        Ok(requests)
    }

    /// The row of a kind that goes with the training row of some number, from 1. `requests` are those made so far.
    ///
    /// Returns rise from -1000 to 1000 over the first third of the run, and then only waver. The first training row
    /// has none, as if no episode had ended.
    fn row(&self, kind: &str, number: u64, step: u64, seconds_per_step: f64, requests: &[(u64, Request)]) -> Value {
        let earned = (6000.0 * number as f64 / ROWS as f64 - 1000.0).min(1000.0) - (number % 7) as f64;
        let (is_training, seconds) = (kind == "train", step as f64 * seconds_per_step);
        let mut row = self.samples[usize::from(!is_training)].clone();
        for (key, value) in &mut row {
            match key.as_str() {
                "mean_return" | "episode_return" => *value = json!((number > 1 || !is_training).then_some(earned)),
                "updates" | "episodes" if is_training => *value = json!(value.as_u64().unwrap_or(0).max(1) * number),
                "steps_per_second" => *value = json!(1.0 / seconds_per_step),
                timing if timing.ends_with("_seconds") => *value = json!(seconds / number as f64 / 5.0),
                _ if value.is_null() => *value = json!(0.0),
                _ => {}
            }
        }
        for (_, request) in requests {
            if let Request::Set(key, value) = request {
                row.entry(key).and_modify(|shown| *shown = json!(value));
            }
        }
        let mut row = Value::Object(row);
        (row["kind"], row["step"], row["seconds"]) = (kind.into(), step.into(), seconds.into());
        if !is_training {
            row["score"] = earned.into();
        }
        row
    }

    /// Fails if a request sets something that is no live option, or to a value that the option does not allow.
    fn check_setting(&self, request: &Request) -> Result<()> {
        let Request::Set(key, value) = request else { return Ok(()) };
        let live = || self.context["live"].as_object().into_iter().flatten();
        let Some((_, option)) = live().find(|(known, _)| same_name(known, key)) else {
            let keys = Vec::from_iter(live().map(|(known, _)| known.as_str())).join(", ");
            return Err(Error::new(format!("it set `{key}`, which is no live option of the run"))
                .help(format!("there are {keys}; choose another run with `--env` and `--set`")));
        };
        let min = option["min"].as_f64().unwrap_or(f32::MIN.into());
        let max = option["max"].as_f64().unwrap_or(f32::MAX.into());
        if (min..=max).contains(value) {
            return Ok(());
        }
        Err(Error::new(format!("it set `{key}` to {value}, which that option does not allow"))
            .help("the context gives the `min` and `max` of each live option"))
    }
}
