//! `pendulum` as a tensor environment, with the constants of Gymnasium's `Pendulum-v1`. The angle is 0 when it stands up.

use std::f64::consts::{PI, TAU};

use sandlot_sdk::{
    Canvas, Live, Result, Space, Spec, Tensor, TensorEnvironment, TensorStart, TensorStep, TensorView, draw, options,
    tensor_environment, tensor_state,
};

const MAX_SPIN: f64 = 8.0;
const MAX_TORQUE: f64 = 2.0;
const TIME_STEP: f64 = 0.05;

options! {
    struct Options {
        /// The acceleration of a free fall.
        gravity: Live = 10.0, 0.0..=1000.0;
        /// The steps after which an episode is truncated; 0 for never.
        time_limit: u32 = 200;
    }
}

tensor_state! {
    struct Pendulum {
        /// From −π to π, where an `f32` keeps its precision however often the rod goes round.
        angle,
        spin,
    }
}

impl TensorEnvironment for Pendulum {
    type Options = Options;

    fn spec(options: &Options) -> Result<Spec> {
        Ok(Spec::new(Space::within(&[1.0, 1.0, MAX_SPIN]), Space::within(&[MAX_TORQUE])).time_limit(options.time_limit))
    }

    fn reset(_: &Options, _: TensorStart) -> Self {
        Self { angle: draw::uniform(-PI, PI), spin: draw::uniform(-1.0, 1.0) }
    }

    fn observe(&self, _: &Options, view: &mut TensorView) {
        view.put(&[self.angle.cos(), self.angle.sin(), self.spin]);
    }

    fn step(&mut self, options: &Options, action: &[Tensor]) -> TensorStep {
        let torque = action[0].reshape(&[]);
        let cost = self.angle.square() + 0.1 * self.spin.square() + 0.001 * torque.square();

        let acceleration = 1.5 * options.gravity.tensor() * self.angle.sin() + 3.0 * torque;
        self.spin = (self.spin + TIME_STEP * acceleration).clamp(-MAX_SPIN, MAX_SPIN);
        let angle = self.angle + TIME_STEP * self.spin;
        self.angle = angle - TAU * (angle / TAU + 0.5).floor();
        TensorStep::reward(-cost)
    }

    fn render(state: &Pendulum<Vec<f64>>, _: &Options) -> Option<Canvas> {
        let (mut canvas, (sin, cos)) = (Canvas::new(240, [-1.3, -1.3], [1.3, 1.3]), state.angle[0].sin_cos());
        canvas.line([0.0, 0.0], [-sin, cos], 0.16, Canvas::BLUE);
        canvas.disc([0.0, 0.0], 0.05, Canvas::INK);
        Some(canvas)
    }
}

tensor_environment!(Pendulum);
