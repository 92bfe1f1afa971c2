//! A run's `spaces.json`: the environment's spaces, and all that was decided for the user.

use std::path::Path;
use std::sync::Arc;

use sandlot_contract::{Error, Part, Remarks, Spec};
use sandlot_train::{Job, RunFolder, Trainer, read_file};
use serde_json::{Value, json};

/// The most parts of a space that a run's first lines list.
const MAX_LISTED: usize = 8;

/// A part's name and space, and whether it is masked or only for critics.
pub fn describe_part(part: &Part) -> String {
    let remark =
        [(part.masked, "; masked"), (part.critic_only, "; for critics only")].into_iter().find(|(applies, _)| *applies);
    format!("{}: {}{}", part.name, part.space, remark.map_or("", |(_, remark)| remark))
}

/// A line for each part of the spaces that the agents see.
pub(crate) fn describe(spec: &Arc<Spec>) -> Vec<String> {
    let mut lines = Vec::new();
    for group in spec.groups() {
        let whose = if spec.is_game() { format!("{}'s ", group.name) } else { String::new() };
        for (kind, parts) in [("observation", &group.spec.observation), ("action", &group.spec.action)] {
            lines.extend(parts.iter().take(MAX_LISTED).map(|part| format!("{whose}{kind} {}", describe_part(part))));
            lines.extend((parts.len() > MAX_LISTED).then(|| format!("and {} more parts", parts.len() - MAX_LISTED)));
        }
    }
    lines
}

/// The decisions and warnings of the environment, the algorithm and the policies.
pub(crate) fn remarks(job: &Job, trainer: &Trainer) -> Remarks {
    let mut all = job.env.bare.remarks();
    for (group, Remarks { decisions, warnings }) in trainer.remarks() {
        let whose = if group.is_empty() { String::new() } else { format!("in `{group}`, ") };
        let decisions = decisions.iter().map(|decision| format!("{whose}{decision}")).collect();
        all.extend(Remarks { decisions, warnings: warnings.clone() });
    }
    all
}

/// Refuses an environment that has the parts on which some weights were `trained`, but in another order. The weights
/// would fit, and would take one part for another.
pub(crate) fn check_order(trained: &Spec, now: &Spec) -> sandlot_contract::Result<()> {
    let names = |parts: &[Part]| Vec::from_iter(parts.iter().map(|part| format!("`{}`", part.name)));
    for [earlier, own] in [[&trained.observation, &now.observation], [&trained.action, &now.action]]
        .map(|both| both.map(|parts| names(parts)))
    {
        if earlier != own && earlier.len() == own.len() && own.iter().all(|name| earlier.contains(name)) {
            let (earlier, own) = (earlier.join(", "), own.join(", "));
            let message =
                format!("the weights were trained on the parts {earlier}, and this environment has them as {own}");
            return Err(
                Error::new(message).help("put the environment's parts in that order, or train with this `--env`")
            );
        }
    }
    Ok(())
}

/// Whether a run has had no environment, and so took its spaces from a data set.
pub(crate) fn are_from_data(run: &Path) -> bool {
    let document =
        read_file(&run.join(RunFolder::SPACES)).ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    document.is_some_and(|document| document["env"] == sandlot_sandbox::ABSENT)
}

/// The advice for weights from such a run that do not fit an environment.
pub(crate) const TRAIN_WITH_ENV: &str = "the weights were trained with no environment, on the spaces that a data set suggested; train them again with this `--env`";

/// The text of `spaces.json`.
pub(crate) fn document(job: &Job, Remarks { decisions, warnings }: &Remarks) -> String {
    let (env, spec) = (job.env.choice.name(), &job.env.bare.json);
    format!("{:#}\n", json!({ "format": 1, "env": env, "decisions": decisions, "warnings": warnings, "spec": spec }))
}

/// The spec of a run's environment, before wrappers and preprocessing. A run of the first release has stored none.
pub(crate) fn stored_spec(run: &Path) -> Option<Arc<Spec>> {
    let path = Some(run.join(RunFolder::SPACES)).filter(|path| path.exists())?;
    let read = || -> Result<Spec, Box<dyn std::error::Error>> {
        let document: Value = serde_json::from_slice(&read_file(&path)?)?;
        Ok(Spec::parse(&document["spec"].to_string())?)
    };
    let warn =
        |error: &_| tracing::warn!("{} is damaged, so the environment is asked instead: {error}", path.display());
    read().inspect_err(warn).ok().map(Arc::new)
}
