//! An algorithm's plan, which says what experience it wants for each update.

use serde::Deserialize;

use crate::description::Description;
use crate::ensure;
use crate::spec::Spec;

/// The most batches in a circular buffer.
const MAX_BUFFER: usize = 1024;

/// The experience that an algorithm wants for each update.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Data {
    /// Fresh steps from every environment, all taken with the current weights.
    Rollout {
        /// The steps that each environment takes between updates.
        steps: usize,
    },
    /// Fresh steps are added to a replay buffer, from which the algorithm draws its batches.
    Replay(ReplayPlan),
    /// Batches of fragments, which actors go on collecting while the learner learns.
    Fragments(FragmentPlan),
    /// One whole episode for each of the job's environments, all played with the current weights.
    Episodes(EpisodePlan),
    /// No fresh steps: the algorithm draws its batches from a data set, and each update counts as a step.
    Recorded {
        /// The steps in a batch.
        batch: usize,
    },
}

/// The whole episodes that an algorithm wants.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub struct EpisodePlan {
    /// The steps after which an episode is cut short. Shorter episodes are padded to this length.
    pub steps: usize,
    /// The number of consecutive episodes in a batch that share a task and a seed.
    pub rollouts: usize,
}

/// The batches that an asynchronous algorithm wants. A fragment is consecutive steps of one environment.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub struct FragmentPlan {
    /// The steps in a fragment.
    pub steps: usize,
    /// The fragments in a batch.
    pub batch: usize,
    /// The number of batches that the learner holds and takes turns with.
    #[serde(default = "one")]
    pub buffer: usize,
    /// The number of updates that each batch is used for.
    #[serde(default = "one")]
    pub uses: usize,
    /// The number of replayed fragments in a batch for each fresh one.
    #[serde(default)]
    pub replay_proportion: f64,
    /// The most fragments that are kept to be replayed.
    #[serde(default)]
    pub replay_capacity: usize,
}

fn one() -> usize {
    1
}

/// The replay buffer that an algorithm wants. It is drawn from in *windows* of one environment's consecutive steps.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub struct ReplayPlan {
    /// The steps from each environment between updates.
    pub steps: usize,
    /// The most steps that are kept, of all environments together.
    pub capacity: usize,
    /// The steps that the buffer must hold before anything is drawn, unless it is full sooner.
    #[serde(default)]
    pub warmup: usize,
    /// The windows in a batch.
    pub batch: usize,
    /// The consecutive steps in a window.
    pub window: usize,
    /// Windows are drawn in proportion to their TD errors raised to this power. With 0 they are drawn uniformly.
    #[serde(default)]
    pub priority_exponent: f64,
}

impl Data {
    /// The steps that each environment takes between updates.
    pub fn steps(self) -> usize {
        match self {
            Self::Rollout { steps }
            | Self::Replay(ReplayPlan { steps, .. })
            | Self::Episodes(EpisodePlan { steps, .. })
            | Self::Fragments(FragmentPlan { steps, .. }) => steps,
            Self::Recorded { .. } => 1,
        }
    }

    /// The sizes of the time axis and of the batch axis of the learner's batch, in a job with `envs` environments.
    pub fn table(self, envs: usize) -> (usize, usize) {
        match self {
            Self::Rollout { steps } | Self::Episodes(EpisodePlan { steps, .. }) => (steps, envs),
            Self::Recorded { batch } => (1, batch),
            Self::Replay(plan) => (plan.window, plan.batch),
            Self::Fragments(plan) => (plan.steps, plan.batch),
        }
    }

    /// Checks that the plan is sound, and that it suits the algorithm's abilities and the environment. `reads_chance`
    /// says whether the algorithm reads the column `chance`, which only a replay buffer gives.
    pub fn check(self, algorithm: &Description, spec: &Spec, reads_chance: bool) -> Result<(), String> {
        ensure!((1..1 << 30).contains(&self.steps()), "its plan takes {} steps between updates", self.steps());
        ensure!(
            matches!(self, Self::Fragments(_)) == algorithm.can("asynchronous"),
            "a plan of `fragments` and the ability `asynchronous` go together"
        );
        ensure!(
            matches!(self, Self::Episodes(_)) == algorithm.can("episodes"),
            "a plan of `episodes` and the ability `episodes` go together"
        );
        ensure!(
            matches!(self, Self::Recorded { .. }) == algorithm.can("offline"),
            "a plan of `recorded` and the ability `offline` go together"
        );
        // Only in a fragment of one step do the rows of an agent that has left stay beside those of its team.
        ensure!(
            !algorithm.can("team") || matches!(self, Self::Replay(ReplayPlan { steps: 1, .. })),
            "the ability `team` needs a plan of `replay` with one step between updates"
        );
        if let Self::Episodes(plan) = self {
            ensure!(plan.rollouts > 0 && !spec.in_game, "whole episodes need one agent, and at least one rollout");
        }
        if let Self::Fragments(FragmentPlan {
            batch,
            buffer,
            uses,
            replay_proportion: proportion,
            replay_capacity,
            ..
        }) = self
        {
            ensure!((1..1 << 30).contains(&batch), "its plan has {batch} fragments in a batch");
            ensure!((1..=MAX_BUFFER).contains(&buffer) && uses > 0, "its plan uses {buffer} batches {uses} times each");
            ensure!(
                (0.0..=(batch - 1) as f64).contains(&proportion),
                "a batch of {batch} fragments has no room for {proportion} replayed ones beside each fresh one"
            );
            ensure!(proportion == 0.0 || replay_capacity > 0, "its replay has no room for a fragment");
        }
        if let Self::Replay(plan) = self {
            ensure!((0.0..=1.0).contains(&plan.priority_exponent), "its plan's `priority_exponent` is outside 0..1");
            return Ok(());
        }
        ensure!(!reads_chance, "it reads `chance`, which only replay has");
        Ok(())
    }
}
