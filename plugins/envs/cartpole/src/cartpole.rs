//! The cart and pole of Barto, Sutton and Anderson (1983), with the constants of Gymnasium's `CartPole-v1`.

use sandlot_sdk::{Action, Canvas, Environment, Observation, Result, Space, Spec, Start, Step, options};
use serde::{Deserialize, Serialize};

const GRAVITY: f64 = 9.8;
const POLE_MASS: f64 = 0.1;
const TOTAL_MASS: f64 = 1.1;
const HALF_LENGTH: f64 = 0.5;
const FORCE: f64 = 10.0;
const TIME_STEP: f64 = 0.02;
const MAX_POSITION: f64 = 2.4;
const MAX_ANGLE: f64 = 12f64.to_radians();

options! {
    pub struct Options {
        /// The steps after which an episode is truncated; 0 for never.
        time_limit: u32 = 500;
    }
}

/// Unless `VELOCITIES`, the agent sees only the position and the angle.
#[derive(Serialize, Deserialize)]
pub struct CartPole<const VELOCITIES: bool> {
    position: f64,
    velocity: f64,
    angle: f64,
    spin: f64,
}

impl<const VELOCITIES: bool> Environment for CartPole<VELOCITIES> {
    type Options = Options;

    fn spec(options: &Options) -> Result<Spec> {
        let (position, angle) = (2.0 * MAX_POSITION, 2.0 * MAX_ANGLE);
        let observation = if VELOCITIES {
            Space::within(&[position, f64::INFINITY, angle, f64::INFINITY])
        } else {
            Space::within(&[position, angle])
        };
        Ok(Spec::new(observation, Space::Discrete { n: 2 }).time_limit(options.time_limit))
    }

    fn reset(_: &Options, start: Start) -> Self {
        let mut rng = start.rng();
        let [position, velocity, angle, spin] = [(); 4].map(|()| rng.uniform(-0.05..0.05));
        Self { position, velocity, angle, spin }
    }

    fn observe(&self, _: &Options, observation: &mut Observation) {
        if VELOCITIES {
            observation.put_rounded([self.position, self.velocity, self.angle, self.spin]);
        } else {
            observation.put_rounded([self.position, self.angle]);
        }
    }

    fn render(&self, _: &Options) -> Option<Canvas> {
        let (mut canvas, x) = (Canvas::new(400, [-2.8, -0.6], [2.8, 1.5]), self.position);
        canvas.line([-MAX_POSITION, 0.0], [MAX_POSITION, 0.0], 0.03, Canvas::INK);
        canvas.rectangle([x - 0.25, -0.13], [x + 0.25, 0.13], Canvas::BLUE);
        let (across, up) = self.angle.sin_cos();
        canvas.line([x, 0.08], [x + 2.0 * HALF_LENGTH * across, 0.08 + 2.0 * HALF_LENGTH * up], 0.08, Canvas::ORANGE);
        Some(canvas)
    }

    fn step(&mut self, _: &Options, action: Action) -> Step {
        let force = if action.choice() == 1 { FORCE } else { -FORCE };
        let (sin, cos) = self.angle.sin_cos();
        let push = (force + POLE_MASS * HALF_LENGTH * self.spin.powi(2) * sin) / TOTAL_MASS;
        let inertia = HALF_LENGTH * (4.0 / 3.0 - POLE_MASS * cos.powi(2) / TOTAL_MASS);
        let angular_acceleration = (GRAVITY * sin - cos * push) / inertia;
        let acceleration = push - POLE_MASS * HALF_LENGTH * angular_acceleration * cos / TOTAL_MASS;

        self.position += TIME_STEP * self.velocity;
        self.velocity += TIME_STEP * acceleration;
        self.angle += TIME_STEP * self.spin;
        self.spin += TIME_STEP * angular_acceleration;
        Step::reward(1.0).terminated(self.position.abs() > MAX_POSITION || self.angle.abs() > MAX_ANGLE)
    }
}
