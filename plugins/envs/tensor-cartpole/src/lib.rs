//! `cartpole` as a tensor environment: the cart and pole with the constants of Gymnasium's `CartPole-v1`.

use sandlot_sdk::{
    Canvas, Result, Space, Spec, Tensor, TensorEnvironment, TensorStart, TensorStep, TensorView, draw, options,
    tensor_environment, tensor_state,
};

const GRAVITY: f64 = 9.8;
const POLE_MASS: f64 = 0.1;
const TOTAL_MASS: f64 = 1.1;
const HALF_LENGTH: f64 = 0.5;
const FORCE: f64 = 10.0;
const TIME_STEP: f64 = 0.02;
const MAX_POSITION: f64 = 2.4;
const MAX_ANGLE: f64 = 12f64.to_radians();

options! {
    struct Options {
        /// The steps after which an episode is truncated; 0 for never.
        time_limit: u32 = 500;
    }
}

tensor_state! {
    struct CartPole { position, velocity, angle, spin }
}

impl TensorEnvironment for CartPole {
    type Options = Options;

    fn spec(options: &Options) -> Result<Spec> {
        let observation = Space::within(&[2.0 * MAX_POSITION, f64::INFINITY, 2.0 * MAX_ANGLE, f64::INFINITY]);
        Ok(Spec::new(observation, Space::Discrete { n: 2 }).time_limit(options.time_limit))
    }

    fn reset(_: &Options, _: TensorStart) -> Self {
        let [position, velocity, angle, spin] = [(); 4].map(|()| draw::uniform(-0.05, 0.05));
        Self { position, velocity, angle, spin }
    }

    fn observe(&self, _: &Options, view: &mut TensorView) {
        view.put(&[self.position, self.velocity, self.angle, self.spin]);
    }

    fn step(&mut self, _: &Options, action: &[Tensor]) -> TensorStep {
        let (force, sin, cos) = (action[0].select(FORCE, -FORCE), self.angle.sin(), self.angle.cos());
        let push = (force + POLE_MASS * HALF_LENGTH * self.spin.square() * sin) / TOTAL_MASS;
        let inertia = HALF_LENGTH * (4.0 / 3.0 - POLE_MASS / TOTAL_MASS * cos.square());
        let angular_acceleration = (GRAVITY * sin - cos * push) / inertia;
        let acceleration = push - POLE_MASS * HALF_LENGTH / TOTAL_MASS * angular_acceleration * cos;

        *self = Self {
            position: self.position + TIME_STEP * self.velocity,
            velocity: self.velocity + TIME_STEP * acceleration,
            angle: self.angle + TIME_STEP * self.spin,
            spin: self.spin + TIME_STEP * angular_acceleration,
        };
        let beyond = |x: Tensor, bound: f64| Tensor::from(bound).less(x.abs());
        TensorStep::reward(1.0).terminated(beyond(self.position, MAX_POSITION).max(beyond(self.angle, MAX_ANGLE)))
    }

    fn render(state: &CartPole<Vec<f64>>, _: &Options) -> Option<Canvas> {
        let (mut canvas, x) = (Canvas::new(400, [-2.8, -0.6], [2.8, 1.5]), state.position[0]);
        let top = [x + 2.0 * HALF_LENGTH * state.angle[0].sin(), 0.08 + 2.0 * HALF_LENGTH * state.angle[0].cos()];
        canvas.line([-MAX_POSITION, 0.0], [MAX_POSITION, 0.0], 0.03, Canvas::INK);
        canvas.rectangle([x - 0.25, -0.13], [x + 0.25, 0.13], Canvas::BLUE);
        canvas.line([x, 0.08], top, 0.08, Canvas::ORANGE);
        Some(canvas)
    }
}

tensor_environment!(CartPole);
