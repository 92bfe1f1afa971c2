//! Walk home along a line. Each step costs 1.
//!
//! These methods run once, at start-up. They record tensor math, which Sandlot runs for all episodes at once.

use sandlot_sdk::{
    Result, Space, Spec, Tensor, TensorEnvironment, TensorStart, TensorStep, TensorView, draw, options,
    tensor_environment, tensor_state,
};

options! {
    struct Options {
        /// How far from home a walk may start.
        reach: u32 = 10, 1..=1000;
    }
}

tensor_state! {
    struct Walk { position }
}

impl TensorEnvironment for Walk {
    type Options = Options;

    fn spec(_: &Options) -> Result<Spec> {
        Ok(Spec::new(Space::unbounded(&[1]), Space::Discrete { n: 2 }).time_limit(50))
    }

    fn reset(options: &Options, _: TensorStart) -> Self {
        let side = draw::chance(0.5).select(1.0, -1.0);
        Self { position: side * (1.0 + draw::below(f64::from(options.reach))) }
    }

    fn observe(&self, _: &Options, view: &mut TensorView) {
        view.put(&[self.position]);
    }

    fn step(&mut self, _: &Options, action: &[Tensor]) -> TensorStep {
        self.position += action[0].select(1.0, -1.0);
        TensorStep::reward(-1.0).terminated(self.position.equal(0.0))
    }
}

tensor_environment!(Walk);
