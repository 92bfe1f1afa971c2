//! An actor-critic with two value heads, and an optimiser's every setting. `tests/plugins/two_values.py` is its twin.

use sandlot_sdk::{
    ActorCritic, ActorCriticOptions, Algorithm, Context, Data, Learner, Optimizer, OptimizerStep, Program, Result,
    algorithm, options,
};

options! {
    struct Options {
        /// Which optimiser is used. None has its usual settings.
        optimizer: String = "adamw", ["adamw", "rmsprop", "sgd"];
        ..model: ActorCriticOptions;
    }
}

struct TwoValues {
    model: ActorCritic,
    learn: Program,
}

impl Algorithm for TwoValues {
    type Options = Options;
    const ABILITIES: &[&str] = ActorCritic::ALL_ABILITIES;

    /// The head `value` learns the return, and the head `time` the discounted number of steps that are left.
    fn setup(options: Options, context: &Context) -> Result<Self> {
        let model = ActorCritic::with_value_heads(&options.model, &context.spec, &["value", "time"])?;
        let batch = Program::over_batch("learn");
        let ((values, next_values), discount) = (model.all_values(batch), model.discount(batch));
        let next_values = next_values();
        let td_error = (model.reward(batch) + discount * next_values[0]).detach() - model.values(batch).0;
        let time_error = (1.0 + discount * next_values[1]).detach() - values[1];
        let log_prob = model.distribution(&model.policy, batch).log_prob(&model.taken(batch));
        let loss = (td_error.square() + time_error.square() - log_prob * td_error.detach()).mean();

        let parameters = model.parameters();
        let optimizer = match options.optimizer.as_str() {
            "adamw" => Optimizer::adam("adamw", &parameters, [0.5, 0.8], 1e-3, 0.3),
            "rmsprop" => Optimizer::rmsprop("rmsprop", &parameters, 0.7, 1e-3, 0.4),
            _ => Optimizer::sgd("sgd", &parameters, 0.2),
        };
        optimizer.minimize(batch, OptimizerStep { loss, rate: 0.01.into(), max_norm: None, gate: None });
        batch.report("time", values[1].mean());
        Ok(Self { model, learn: batch })
    }

    fn data(&self) -> Data {
        Data::Rollout { steps: 8 }
    }

    fn update(&mut self, learner: &Learner) -> Result<()> {
        self.model.update(learner, || learner.run(self.learn));
        Ok(())
    }
}

algorithm!(TwoValues);
