//! Brings observations and rewards of any scale to the size that networks learn from best.

use crate::algorithm::Learner;
use crate::decisions::{decide, warn};
use crate::options::default_if;
use crate::program::Program;
use crate::spec::{Part, Space};
use crate::statistics::RunningMoments;
use crate::tensor::Tensor;

/// Normalised observations and rewards are kept within this many standard deviations.
pub(crate) const MAX_DEVIATIONS: f64 = 10.0;

/// Standardises each box of an observation by its running mean and variance, whatever the type of its numbers.
///
/// An image has moments for each channel, so that a pattern looks the same wherever it is. Any other box has them
/// for each entry. Choices are left to the network, which encodes them as one-hot vectors.
#[derive(Debug, Clone)]
pub struct ObservationNormalizer {
    parts: Vec<(Part, Option<RunningMoments>)>,
}

impl ObservationNormalizer {
    /// A normaliser for these parts of an observation. Unless `enabled`, it changes nothing.
    #[track_caller]
    pub fn new(parts: &[Part], enabled: bool) -> Self {
        let is_box = |part: &Part| matches!(part.space, Space::Box { .. });
        if enabled && !parts.iter().any(is_box) {
            warn("`algorithm.normalize_obs` has no effect, since the observation has only choices and no box");
        }
        let with_moments = |part: &Part| {
            let (dims, is_image) = (part.space.dims(), part.space.is_image());
            if is_box(part) {
                let how = match (enabled, is_image) {
                    (true, true) => "is standardised channel by channel",
                    (true, false) => "is standardised entry by entry",
                    (false, _) => "is not standardised",
                };
                decide(format!("the observation `{}` {how} (`algorithm.normalize_obs`)", part.name));
            }
            let moments = || RunningMoments::new(&format!("obs.{}", part.name), &dims[2 * usize::from(is_image)..]);
            (part.clone(), (enabled && is_box(part)).then(moments))
        };
        Self { parts: parts.iter().map(with_moments).collect() }
    }

    fn chosen(&self, for_critic: bool) -> impl Iterator<Item = &(Part, Option<RunningMoments>)> {
        self.parts.iter().filter(move |(part, _)| for_critic || !part.critic_only)
    }

    /// The inputs to ask a network for. A standardised part has become a box of `f32` with no bounds.
    pub fn parts(&self, for_critic: bool) -> Vec<Part> {
        let seen = |(part, moments): &(Part, Option<RunningMoments>)| match moments {
            Some(_) => Part { space: Space::unbounded(&part.space.dims()), standardized: true, ..part.clone() },
            None => part.clone(),
        };
        self.chosen(for_critic).map(seen).collect()
    }

    /// Standardises an observation that has a tensor for each of [`ObservationNormalizer::parts`].
    #[track_caller]
    pub fn apply(&self, observation: Vec<Tensor>, for_critic: bool) -> Vec<Tensor> {
        let standardize = |((_, moments), x): (&(Part, Option<RunningMoments>), Tensor)| {
            moments.map_or(x, |moments| moments.standardize(x).clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS))
        };
        self.chosen(for_critic).zip(observation).map(standardize).collect()
    }

    /// Reads `obs` or `next` from a program's rows, and standardises it.
    #[track_caller]
    pub fn read(&self, program: Program, prefix: &str, for_critic: bool) -> Vec<Tensor> {
        self.apply(program.read_parts(prefix, &self.parts(for_critic)), for_critic)
    }

    /// Whether it standardises any part.
    pub fn is_enabled(&self) -> bool {
        self.parts.iter().any(|(_, moments)| moments.is_some())
    }

    /// Makes a program merge its rows into the moments.
    #[track_caller]
    pub fn track(&self, program: Program) {
        self.track_where(program, None);
    }

    #[track_caller]
    fn track_where(&self, program: Program, counted: Option<Tensor>) {
        for (part, moments) in &self.parts {
            if let Some(moments) = moments {
                moments.update_where(program, program.read(&format!("obs.{}", part.name)), counted);
            }
        }
    }
}

crate::options! {
    pub struct ReplayNormalizerOptions {
        /// Standardises each box of the observation by its running mean and variance.
        normalize_obs: bool = false, default_if("boxes", true);
        /// Measures rewards in units of their running root mean square.
        normalize_reward: bool = true;
    }
}

/// The normalisers of an algorithm that learns from replay. The replay keeps values as the environment gave them.
#[derive(Debug, Clone)]
pub struct ReplayNormalizer {
    /// The normaliser of the observations.
    pub observation: ObservationNormalizer,
    rewards: Option<RunningMoments>,
    /// The programs that update the moments.
    track: Vec<Program>,
}

impl ReplayNormalizer {
    /// Normalisers for these parts of the observation, such as [`Spec::visible`](crate::Spec::visible).
    #[track_caller]
    pub fn new(options: &ReplayNormalizerOptions, parts: &[Part]) -> Self {
        Self::tracking(options, parts, std::iter::once_with(|| Program::over_batch("track scales")))
    }

    /// Normalisers that all of a team's `agents` share, for an algorithm with the ability `"team"`.
    #[track_caller]
    pub fn of_team(options: &ReplayNormalizerOptions, parts: &[Part], agents: u32) -> Self {
        let program = |agent| Program::over_batch(&format!("track scales {agent}")).of_agent(agent);
        Self::tracking(options, parts, (0..agents).map(program))
    }

    #[track_caller]
    fn tracking(options: &ReplayNormalizerOptions, parts: &[Part], programs: impl Iterator<Item = Program>) -> Self {
        let observation = ObservationNormalizer::new(parts, options.normalize_obs);
        let rewards = options.normalize_reward.then(|| RunningMoments::new("reward", &[]));
        decide_reward_scale(rewards.map(|_| "their root mean square"));
        let track = if observation.is_enabled() || rewards.is_some() { programs.collect() } else { Vec::new() };
        for &batch in &track {
            // The host leaves no row of a team out of a reduction, since only some of its agents may have left.
            let counted = batch.is_of_agent().then(|| batch.read("valid"));
            observation.track_where(batch, counted);
            if let Some(rewards) = rewards {
                rewards.update_where(batch, batch.read("reward"), counted);
            }
        }
        Self { observation, rewards, track }
    }

    /// Scales a reward, or a sum of rewards, into the units in which values are learned.
    #[track_caller]
    pub fn reward(&self, reward: Tensor) -> Tensor {
        self.rewards.map_or(reward, |rewards| reward / rewards.root_mean_square())
    }

    /// Loads a new batch as [`Learner::sample`] does, and updates the running moments from it before any learning.
    #[track_caller]
    pub fn sample(&self, learner: &Learner) -> bool {
        let sampled = learner.sample();
        if sampled {
            self.update(learner);
        }
        sampled
    }

    /// Updates the running moments from the batch that is loaded, for an algorithm that learns from rollouts.
    #[track_caller]
    pub fn update(&self, learner: &Learner) {
        for &track in &self.track {
            learner.run(track);
        }
    }
}

/// Tells the user what rewards are divided by.
pub(crate) fn decide_reward_scale(divisor: Option<&str>) {
    let how = divisor.map_or("are not scaled".into(), |divisor| format!("are divided by {divisor}"));
    decide(format!("rewards {how} (`algorithm.normalize_reward`)"));
}
