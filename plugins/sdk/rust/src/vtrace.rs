//! Learning from fragments that older weights made, with V-trace (Espeholt et al., 2018).

use crate::actor_critic::ActorCritic;
use crate::algorithm::{Data, Learner};
use crate::optimizer::{Optimizer, OptimizerStep};
use crate::options::Live;
use crate::plugin::{Error, Result};
use crate::program::Program;
use crate::tensor::Tensor;

const REPLAY_CAPACITY: u32 = 50_000;

crate::options! {
    pub struct VTraceOptions {
        /// The steps in a fragment, which gradients also flow back through in a recurrent network.
        rollout: u32 = 50, 1..;
        /// The steps in a batch, in whole fragments.
        batch: u32 = 500, 1..;
        /// The steps in one gradient step, rounded down to one or more whole fragments; 0 for the whole batch.
        minibatch: u32 = 0;
        /// The passes over a batch in one update.
        epochs: u32 = 1, 1..=1000;
        /// The replayed fragments in a batch for each fresh one.
        replay_proportion: f64 = 0.0, 0.0..;
        /// The most steps that are kept for that.
        replay_capacity: u32 = REPLAY_CAPACITY, 1..;
        /// How gradients become steps.
        optimizer: String = "adam", Optimizer::NAMES;
        /// The learning rate.
        lr: Live = 5e-4, 0.0..;
        /// How far targets trust later rewards (1) rather than later values (0).
        lambda: Live = 1.0, 0.0..=1.0;
        /// The greatest importance weight of a step's own error, in value targets.
        rho_clip: f64 = 1.0, 0.0..;
        /// The greatest importance weight that a trace passes on.
        trace_clip: f64 = 1.0, 0.0..;
        /// The greatest importance weight of an advantage.
        advantage_clip: f64 = 1.0, 0.0..;
        /// The weight of half the squared value error in the loss.
        value_weight: Live = 0.5, 0.0..;
        /// The weight of the entropy bonus in the loss.
        entropy_weight: Live = 0.01, 0.0..;
        /// Longer gradients are scaled down to this norm; 0 for never.
        max_grad_norm: f64 = 40.0, 0.0..;
    }
}

/// The advantages and the value loss that V-trace computes for a minibatch.
#[derive(Debug, Clone, Copy)]
pub struct VTrace {
    /// The advantage of each step. No gradient flows through it.
    pub advantage: Tensor,
    /// Half the mean squared error of the values.
    pub value_loss: Tensor,
}

impl VTraceOptions {
    /// The abilities to declare for an algorithm that is built on this type.
    pub const ABILITIES: [&str; 8] = {
        let [a, b, c, d, e, f, g] = ActorCritic::ABILITIES;
        [a, b, c, d, e, f, g, "asynchronous"]
    };

    /// [`VTraceOptions::ABILITIES`], and boxes of integers as actions.
    pub const ALL_ABILITIES: &[&str] = &{
        let [a, b, c, d, e, f, g, h] = Self::ABILITIES;
        [a, b, c, d, "integer-box", e, f, g, h]
    };

    /// The data to ask the host for: fragments, in a circular buffer of `buffer` batches that are each used `uses` times.
    pub fn data(&self, buffer: u32, uses: u32) -> Result<Data> {
        let &Self { rollout, batch, replay_proportion, replay_capacity, .. } = self;
        if !batch.is_multiple_of(rollout) {
            let message = format!("`batch`, {batch}, must be a multiple of `rollout`, {rollout}");
            return Err(Error::new(message).in_option("batch"));
        }
        if replay_proportion == 0.0 && replay_capacity != REPLAY_CAPACITY {
            return Err(Error::new("`replay_capacity` does not apply while `replay_proportion` is 0")
                .in_option("replay_capacity"));
        }
        let (batch, replay_capacity) = (batch / rollout, replay_capacity.div_ceil(rollout));
        if replay_proportion > f64::from(batch - 1) {
            let message = format!("a batch of {batch} fragments allows a `replay_proportion` of at most {}", batch - 1);
            return Err(Error::new(message).in_option("replay_proportion"));
        }
        Ok(Data::Fragments { steps: rollout, batch, buffer, uses, replay_proportion, replay_capacity })
    }

    /// Starts the program that learns.
    #[track_caller]
    pub fn minibatches(&self) -> Program {
        Program::over_sequences(
            "learn",
            self.rollout,
            if self.minibatch == 0 { u32::MAX } else { (self.minibatch / self.rollout).max(1) },
        )
    }

    /// `log_weight` is the log of each action's importance weight. Any episode's end cuts the trace.
    #[track_caller]
    pub fn estimate(&self, batch: Program, model: &ActorCritic, log_weight: Tensor) -> VTrace {
        let (value, next_value) = model.values(batch);
        let (weight, discount, goes_on) = (log_weight.exp(), model.discount(batch), 1.0 - batch.read("truncated"));

        let td_error = model.reward(batch) + discount * next_value() - value;
        let decay = discount * self.lambda.tensor() * weight.min(self.trace_clip) * goes_on;
        let correction = (weight.min(self.rho_clip) * td_error).accumulate_future(decay);
        batch.report("explained_variance", 1.0 - correction.variance() / (value + correction).variance());
        let advantage = weight.min(self.advantage_clip) * (td_error + discount * goes_on * correction.following());
        VTrace {
            advantage: advantage.detach(),
            value_loss: 0.5 * (value - (value + correction).detach()).square().mean(),
        }
    }

    /// Takes a gradient step on a policy's loss, the value loss and the entropy bonus, and reports them.
    #[track_caller]
    pub fn minimize(&self, batch: Program, model: &ActorCritic, [policy_loss, value_loss, entropy]: [Tensor; 3]) {
        let loss = policy_loss + self.value_weight.tensor() * value_loss - self.entropy_weight.tensor() * entropy;
        let max_norm = (self.max_grad_norm > 0.0).then(|| self.max_grad_norm.into());
        let step = OptimizerStep { loss, rate: self.lr.tensor(), max_norm, gate: None };
        let grad_norm = Optimizer::named(&self.optimizer, &model.parameters()).minimize(batch, step);
        for (name, value) in
            [("policy_loss", policy_loss), ("value_loss", value_loss), ("entropy", entropy), ("grad_norm", grad_norm)]
        {
            batch.report(name, value);
        }
    }

    /// Runs `learn` on the batch, once for each epoch.
    pub fn update(&self, learner: &Learner, model: &ActorCritic, learn: Program) {
        model.update(learner, || (0..self.epochs).for_each(|_| learner.run_shuffled(learn)));
    }
}
