//! What is said when a run ends.

use std::path::Path;

use sandlot_api::started;
use sandlot_api::wording::{brief, score};
use sandlot_contract::shell_path;
use sandlot_sandbox::Choice;
use sandlot_train::{Ending, Job, Phase, Summary};
use serde_json::json;
use tracing::info;

use crate::console::print;
use crate::exit::Outcome;

/// Logs a run's closing lines.
pub fn describe(summary: &Summary, hints: &[String], job: &Job) {
    let Summary { progress, seconds, .. } = summary;
    let why = match summary.ending {
        Ending::Steps => "done".into(),
        Ending::Score => format!("reached {}", job.settings.eval.stop_at.unwrap_or_default()),
        Ending::Stage => "stopped early".into(),
        Ending::Interrupted => "stopped".into(),
    };
    let (rate, mean_return) = (brief(summary.steps as f64 / seconds), score(progress.mean_return()));
    let reason = progress.stopped.as_ref().map(|reason| format!("; {reason}")).unwrap_or_default();
    info!(
        "{why} at step {} after {seconds:.2} s ({rate} steps/s); training return {mean_return}{reason}",
        progress.step
    );
    let shares = Phase::ALL.map(|phase| format!("{} {:.0}%", phase.name(), 100.0 * summary.busy[phase] / seconds));
    info!("busy: {}; bottleneck: {}", shares.join(", "), summary.bottleneck.map_or("none", Phase::worker));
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
            "{} return {} over {} episodes{}",
            if job.settings.eval.explore { "exploring" } else { "greedy" },
            score(found.mean_return),
            found.episodes,
            best.unwrap_or_default()
        );
    }
    hints.iter().for_each(|hint| info!("hint: {hint}"));
}

/// Logs the command to try after a run has ended.
pub fn suggest_next(summary: &Summary, job: &Job, folder: &Path) {
    let next = if summary.ending == Ending::Interrupted { "resume" } else { "eval" };
    let is_foreign = |Choice { plugin, options, .. }: &Choice| {
        plugin.is_program() && !started::is_known(folder, &plugin.description.name, options)
    };
    let flag = if job.choices().any(is_foreign) { " --allow-programs" } else { "" };
    info!("saved; next, try `sandlot {next} {}{flag}`", shell_path(folder));
}

/// Prints the result of `--json`, if that was asked for.
pub fn report(summary: &Summary, hints: &[String], folder: &Path, json: bool) -> Outcome {
    if !json {
        return Ok(());
    }
    let Summary { progress, seconds, .. } = summary;
    let mut shown = json!({
        "run": folder.to_string_lossy(),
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
        "score": progress.score,
        "best_step": progress.best.map(|best| best.step),
        "best_score": progress.best.map(|best| best.score),
        "bottleneck": summary.bottleneck.map(Phase::worker),
        "gpu": summary.gpu,
        "hints": hints,
    });
    if let Some(reason) = &progress.stopped {
        shown["stopped"] = reason.as_str().into();
    }
    for (name, steps) in json!(progress.flow).as_object().into_iter().flatten() {
        shown[format!("{name}_steps")] = steps.clone();
    }
    print(shown)
}
