//! Learning from replay: windows as transitions, and how many to draw.

use std::ops::Range;

use crate::algorithm::{Context, Learner};
use crate::program::Program;
use crate::spec::Part;
use crate::tensor::{Lead, Shape, Tensor};

/// Each window of a batch as one transition, which ends with the window or with its episode. Results are `[batch]`.
#[derive(Debug, Clone, Copy)]
pub struct Transitions {
    /// The program that reads the transitions.
    pub program: Program,
    /// The discounted sum of each transition's rewards.
    pub reward: Tensor,
    /// The discount of the value that follows: 0 after a termination, but not after a truncation.
    pub discount: Tensor,
    /// 1 at each transition's last step. Absent if windows are one step long.
    last: Option<Tensor>,
}

impl Transitions {
    /// Starts a program over windows of this length.
    #[track_caller]
    pub fn new(name: &str, window: u32, gamma: Tensor) -> Self {
        let program = if window == 1 { Program::over_steps(name, u32::MAX) } else { Program::over_batch(name) };
        let (reward, discount) = (program.read("reward"), gamma * (1.0 - program.read("terminated")));
        if window == 1 {
            return Self { program, reward, discount, last: None };
        }
        let ones = Tensor::full(1.0, &Shape { lead: Lead::Steps, dims: Vec::new() });
        let goes_on = (1.0 - program.read("terminated").max(program.read("truncated"))) * ones.following();
        let [reached, weight] = [1.0.into(), gamma]
            .map(|decay: Tensor| (1.0 - ones.preceding()).accumulate_past(decay * goes_on.preceding()));
        let last = reached * (1.0 - goes_on);
        Self {
            program,
            reward: (weight * reward).sum_time(),
            discount: (weight * last * discount).sum_time(),
            last: Some(last),
        }
    }

    /// A column's value at each transition's first step.
    #[track_caller]
    pub fn first(self, column: &str) -> Tensor {
        let x = self.program.read(column);
        if self.last.is_some() { x.first() } else { x }
    }

    /// A column's value at each transition's last step.
    #[track_caller]
    pub fn last(self, column: &str) -> Tensor {
        let x = self.program.read(column);
        self.last.map_or(x, |last| (last * x).sum_time())
    }

    /// The action that each transition starts with, as one vector between −1 and 1. Its parts must be bounded boxes.
    #[track_caller]
    pub fn unscaled_action(self, parts: &[Part]) -> Tensor {
        let unscaled = |part: &Part| part.space.unscale(self.first(&format!("action.{}", part.name))).flatten();
        Tensor::concat(&Vec::from_iter(parts.iter().map(unscaled)), 0)
    }

    /// The observation that each transition starts from.
    #[track_caller]
    pub fn observation(self, parts: &[Part]) -> Vec<Tensor> {
        parts.iter().map(|part| self.first(&format!("obs.{}", part.name))).collect()
    }

    /// The observation that each transition leads to. At an episode's end it is the final one.
    #[track_caller]
    pub fn next_observation(self, parts: &[Part]) -> Vec<Tensor> {
        parts.iter().map(|part| self.last(&format!("next.{}", part.name))).collect()
    }
}

/// Schedules work, such as gradient steps, by the count of environment steps, so that the amount of learning does not
/// depend on how many steps an update covers.
#[derive(Debug, Clone, Copy)]
pub struct Pace {
    steps_per_update: u64,
    warmup: u64,
}

impl Pace {
    /// A pace for an update every `rollout` steps of each environment. Nothing falls due in the first `warmup` steps.
    pub fn new(context: &Context, rollout: u32, warmup: u32) -> Self {
        Self { steps_per_update: u64::from(rollout) * u64::from(context.envs), warmup: warmup.into() }
    }

    /// How many times an event is due in this update, if it happens `rate` times for each environment step.
    pub fn due(self, learner: &Learner, rate: f64) -> u64 {
        let numbers = self.numbers_due(learner, rate);
        numbers.end - numbers.start
    }

    /// The events that are due in this update, numbered from 0 through the whole run. Use the numbers for work that
    /// follows only some events, such as every second gradient step.
    pub fn numbers_due(self, learner: &Learner, rate: f64) -> Range<u64> {
        // Adding 1e-9 keeps a rate such as 1/49 from falling short of its whole multiples.
        let so_far = |steps: u64| (steps.saturating_sub(self.warmup) as f64 * rate + 1e-9) as u64;
        so_far(learner.steps().saturating_sub(self.steps_per_update))..so_far(learner.steps())
    }
}
