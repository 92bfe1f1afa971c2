//! The likely reasons that a run learned badly, each with the key to change.
//!
//! A task that has been solved often has no entropy left, actions at their bounds, and returns so steady that there is
//! no variance to explain. So those signs count only where the return has not risen.

mod curve;

use std::path::Path;

use sandlot_contract::Schedule;
use sandlot_sandbox::Choice;
use sandlot_train::{Ending, Job, Summary};

use self::curve::{LearningCurve, SURE};
use crate::wording::{brief, score};

/// The fewest training episodes whose mean return says anything.
const MIN_EPISODES: u64 = 10;

/// A sentence for each likely reason that a run has learned badly; none for a healthy run.
pub fn find(job: &Job, summary: &Summary, folder: &Path) -> Vec<String> {
    let run = Diagnosis { job, summary, curve: LearningCurve::read(folder, &summary.progress) };
    let mut hints = Vec::from_iter(run.skipped_steps());
    for trainee in &job.trainees {
        let signs = [run.value_function(&trainee.prefix), run.entropy(&trainee.prefix), run.bounds(&trainee.prefix)];
        let whose = trainee.prefix.strip_suffix('/').map(|group| format!("In `{group}`: ")).unwrap_or_default();
        hints.extend(signs.into_iter().flatten().map(|hint| format!("{whose}{hint}")));
    }
    hints.extend(job.algorithm.schedules().filter_map(|(name, schedule)| run.schedule(name, &schedule)));
    hints.extend(
        [run.no_signal(), run.greedy_gap(), run.few_episodes(), run.given_up(), run.unscored()].into_iter().flatten(),
    );
    hints.extend(run.missing_metrics());
    hints
}

struct Diagnosis<'a> {
    job: &'a Job,
    summary: &'a Summary,
    curve: LearningCurve,
}

impl Diagnosis<'_> {
    /// Whether the run has had time to learn, and has not. In self-play the return says nothing about that.
    fn has_stalled(&self) -> bool {
        const MIN_UPDATES: u64 = 5;
        let (progress, self_play) =
            (&self.summary.progress, self.job.env.spec.teams().len() > 1 && self.job.lineup.scripts().next().is_none());
        progress.updates >= MIN_UPDATES && progress.episodes >= MIN_EPISODES && !self_play && self.curve.has_stalled()
    }

    /// Whether the evaluation beats the first training episodes. A policy may rank its actions well while it still draws
    /// them almost evenly.
    fn greedy_has_risen(&self) -> bool {
        let early = self.curve.early;
        self.summary.evaluation.as_ref().is_some_and(|found| {
            let uncertainty = early.uncertainty + found.std_return.powi(2) / found.episodes as f64;
            found.mean_return - early.mean > SURE * uncertainty.sqrt()
        })
    }

    /// Advice such as "lower `algorithm.lr`", from those pairs of an option and a verb whose option the algorithm has.
    fn cure(&self, cures: &[(&str, &str)]) -> String {
        let usable = cures.iter().filter(|(key, _)| self.job.algorithm.options.contains_key(*key));
        let all = Vec::from_iter(usable.map(|(key, verb)| format!("{verb} `algorithm.{key}`")));
        if all.is_empty() { "change the options in `[algorithm]`".into() } else { all.join(", or ") }
    }

    /// Notes skipped gradient steps, unless they are too few to matter.
    fn skipped_steps(&self) -> Option<String> {
        let updates = self.summary.progress.updates;
        let skipped = self.curve.latest("skipped_steps").filter(|&count| 10.0 * count > updates as f64)?;
        Some(format!(
            "Gradient steps were skipped, {skipped} in all, since their loss or their gradient was not finite; \
             `--debug-numerics` finds the first such value. Make the rewards smaller, or {}.",
            self.cure(&[("lr", "lower")])
        ))
    }

    fn value_function(&self, prefix: &str) -> Option<String> {
        /// Values this far off take a network thousands of steps to reach.
        const LARGE_LOSS: f64 = 1000.0;
        let explained = self.curve.last(&format!("{prefix}explained_variance")).filter(|&share| share < 0.1)?;
        let loss = self.curve.last(&format!("{prefix}value_loss"))?;
        let is_off = |key: &&str| self.job.algorithm.options.get(*key).is_some_and(|value| value == false);
        let off = ["normalize_reward", "normalize_obs"].into_iter().filter(is_off);
        let cure = match Vec::from_iter(off.map(|key| format!("`algorithm.{key} = true`"))).join(" and ") {
            keys if keys.is_empty() => format!(
                "check that the observation shows what the rewards depend on, or {}",
                self.cure(&[("gamma", "lower"), ("lr", "change")])
            ),
            keys => format!("set {keys}"),
        };
        (self.curve.varied && (self.has_stalled() && !self.greedy_has_risen() || loss > LARGE_LOSS)).then(|| {
            format!(
                "The value function explains nothing: `explained_variance` is {explained:.2}, with a `value_loss` of \
                 {}; {cure}.",
                score(loss)
            )
        })
    }

    fn entropy(&self, prefix: &str) -> Option<String> {
        let name = format!("{prefix}entropy");
        let (first, last) = self.curve.first(&name).zip(self.curve.last(&name))?;
        let action = || self.job.trainees.iter().filter(|own| own.prefix == prefix).flat_map(|own| &own.spec.action);
        let continuous: usize = action().filter(|part| part.space.is_box()).map(|part| part.width()).sum();
        // A density's entropy has no floor, and falls by 1 for each entry whose deviation shrinks by a factor of e.
        // A mask may leave only one choice from the start.
        let collapsed = match continuous {
            0 if action().any(|part| part.masked) => first > 0.01 && last < 0.05 * first,
            0 => last < 0.05 * first.max(0.5),
            entries => last < first.max(0.0) - 3.0 * entries as f64,
        };
        let cure = self.cure(&[("target_entropy", "raise"), ("entropy_weight", "raise"), ("lr", "lower")]);
        (collapsed && self.has_stalled()).then(|| {
            format!("The entropy has collapsed to {last:.3} before the return rose, so nothing new is tried; {cure}.")
        })
    }

    fn bounds(&self, prefix: &str) -> Option<String> {
        let [either, same] = ["at_bounds", "at_one_bound"].map(|name| self.curve.last(&format!("{prefix}{name}")));
        let share = either.filter(|&share| share > 0.75 && self.has_stalled() || same > Some(0.9))?;
        let cure = self.cure(&[("log_std", "lower"), ("lr", "lower")]);
        Some(format!(
            "{:.0}% of the actions are stuck at their bounds; widen the action space if better ones lie beyond it, or {cure}.",
            100.0 * share
        ))
    }

    /// Notes a learning rate or a clip range that fell to nothing long before the end. Other options, such as the rate
    /// of exploration, are meant to fall and then stay low.
    fn schedule(&self, name: &str, schedule: &Schedule) -> Option<String> {
        let (end, step) = (schedule.end(), self.summary.progress.step);
        let stops_learning = ["lr", "clip", "learning_rate"].contains(&name) || name.ends_with("_lr");
        let run_out = end > 0 && schedule.at(end) <= 0.05 * schedule.greatest() && step as f64 > 1.2 * end as f64;
        let is_followed = !self.summary.progress.live.contains_key(&schedule.key);
        (stops_learning && run_out && is_followed).then(|| {
            format!(
                "The schedule of `algorithm.{name}` ran out at step {}, and has stayed at {} until step {}; move its \
                 last point to the end of the run.",
                brief(end as f64),
                schedule.at(end),
                brief(step as f64)
            )
        })
    }

    /// Notes that every episode has had the same return, unless masks may have left only good actions.
    fn no_signal(&self) -> Option<String> {
        let masked = self.job.trainees.iter().any(|trainee| trainee.spec.masked().next().is_some());
        let cure = self.cure(&[("entropy_weight", "raise"), ("noise_persistence", "raise")]);
        (self.has_stalled() && !self.curve.varied && !masked).then(|| {
            format!(
                "Every episode has earned {}, so nothing tells good actions from bad ones; reward progress in the \
                 environment, raise `run.steps`, or {cure}.",
                score(self.curve.late.mean)
            )
        })
    }

    fn greedy_gap(&self) -> Option<String> {
        let (job, found, LearningCurve { early, late, .. }) =
            (self.job, self.summary.evaluation.as_ref()?, &self.curve);
        let identity = |choice: &Choice| (choice.plugin.hash.clone(), choice.options.clone());
        let comparable = job.env.choices().map(identity).eq(job.eval_env.choices().map(identity))
            && job.env.spec.teams().len() < 2
            && !job.env.spec.has_tasks()
            && !job.settings.eval.explore;
        let spread =
            (late.uncertainty * self.summary.progress.recent_returns.len() as f64).max(found.std_return.powi(2));
        let chance = SURE * (late.uncertainty + spread / found.episodes as f64).sqrt();
        let far = 0.25 * late.mean.abs().max((late.mean - early.mean).abs());
        (comparable && late.mean - found.mean_return > chance.max(far)).then(|| {
            format!(
                "The greedy return, {}, is far below the training return, {}, so the policy may rely on its random \
                 actions; evaluate it as it trains with `eval.explore = true` and `sandlot eval --explore`, or raise \
                 `run.steps`.",
                score(found.mean_return),
                score(late.mean)
            )
        })
    }

    /// Notes that few episodes have ended. Until each environment has ended one, only short ones have been counted.
    fn few_episodes(&self) -> Option<String> {
        let (episodes, envs) = (self.summary.progress.episodes, self.job.settings.run.envs as u64);
        let plays = !self.job.algorithm.plugin.description.can("offline");
        (plays && episodes < MIN_EPISODES.max(envs) && self.summary.ending == Ending::Steps).then(|| {
            format!(
                "Only {episodes} training episodes have ended, which is too few to trust their mean return; raise \
                 `run.steps`, lower `run.envs`, or give the environment a time limit."
            )
        })
    }

    fn given_up(&self) -> Option<String> {
        let found = self.summary.evaluation.as_ref().filter(|found| found.unfinished > 0)?;
        Some(format!(
            "{} evaluation episodes were given up after {} steps, and count with what they had earned by then; give the \
             environment a time limit, or change `eval.max_length`.",
            found.unfinished, self.job.settings.eval.max_length
        ))
    }

    fn unscored(&self) -> Option<String> {
        let Summary { ending, steps, evaluation, .. } = self.summary;
        (*ending == Ending::Steps && *steps > 0 && self.job.settings.eval.every > 0 && evaluation.is_none()).then(|| {
            "The last evaluation has no score, since the environment crashed in it; mend that, or change `eval.env`.".into()
        })
    }

    fn missing_metrics(&self) -> impl Iterator<Item = String> {
        let cure = match self.job.env.choice.is_python() {
            true => "put it in the `info` of each episode's last step, or correct `env.metrics`",
            false => "the environment in `env.plugin` must report it at the end of an episode",
        };
        let appeared = |name: &String| self.curve.first(name).or(self.curve.first(&format!("env.{name}"))).is_some();
        let missing =
            self.job.env.spec.metrics.iter().filter(move |name| self.summary.progress.episodes > 0 && !appeared(name));
        missing.map(move |name| format!("The metric `{name}` never appeared; {cure}."))
    }
}
