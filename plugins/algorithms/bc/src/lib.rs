//! Behaviour cloning (Pomerleau, 1988): makes the actions of a data set as likely as it can.

use sandlot_sdk::{
    Algorithm, Context, Data, Imitation, Learner, Live, ObservationNormalizer, Optimizer, OptimizerStep, Program,
    Result, algorithm, default_if, options,
};

options! {
    struct Options {
        /// The recorded steps in one gradient step.
        minibatch: u32 = 256, 1..;
        /// How gradients become steps.
        optimizer: String = "adam", Optimizer::NAMES;
        /// The learning rate.
        lr: Live = 1e-3, 0.0..;
        /// Standardises each box of the observation by its running mean and variance.
        normalize_obs: bool = false, default_if("boxes", true);
    }
}

struct Bc {
    minibatch: u32,
    track: Option<Program>,
    learn: Program,
}

impl Algorithm for Bc {
    type Options = Options;
    const ABILITIES: &[&str] =
        &["offline", "discrete", "multi-discrete", "multi-binary", "continuous", "integer-box", "masks"];

    fn setup(options: Options, context: &Context) -> Result<Self> {
        let normalizer = ObservationNormalizer::new(&context.spec.visible(), options.normalize_obs);
        let policy = Imitation::new(&context.spec.action, &normalizer)?;
        let track = normalizer.is_enabled().then(|| Program::over_batch("track scales"));
        track.into_iter().for_each(|batch| normalizer.track(batch));

        let learn = Program::over_steps("learn", options.minibatch);
        let loss = policy.loss(learn).mean();
        let step = OptimizerStep { loss, rate: options.lr.tensor(), max_norm: None, gate: None };
        learn.report("grad_norm", Optimizer::named(&options.optimizer, &policy.parameters()).minimize(learn, step));
        learn.report("loss", loss);
        Ok(Self { minibatch: options.minibatch, track, learn })
    }

    fn data(&self) -> Data {
        Data::Recorded { batch: self.minibatch }
    }

    fn update(&mut self, learner: &Learner) -> Result<()> {
        learner.sample();
        self.track.into_iter().chain([self.learn]).for_each(|program| learner.run(program));
        Ok(())
    }
}

algorithm!(Bc);
