//! A rod of unit mass and length, with the constants of Gymnasium's `Pendulum-v1`. The angle is 0 when it stands up.

use std::f64::consts::{PI, TAU};

use sandlot_sdk::{
    Action, Canvas, Environment, Live, Observation, Result, Space, Spec, Start, Step, environment, options,
};
use serde::{Deserialize, Serialize};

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

#[derive(Serialize, Deserialize)]
struct Pendulum {
    angle: f64,
    spin: f64,
}

impl Environment for Pendulum {
    type Options = Options;

    fn spec(options: &Options) -> Result<Spec> {
        Ok(Spec::new(Space::within(&[1.0, 1.0, MAX_SPIN]), Space::within(&[MAX_TORQUE])).time_limit(options.time_limit))
    }

    fn reset(_: &Options, start: Start) -> Self {
        let mut rng = start.rng();
        Self { angle: rng.uniform(-PI..PI), spin: rng.uniform(-1.0..1.0) }
    }

    fn observe(&self, _: &Options, observation: &mut Observation) {
        observation.put_rounded([self.angle.cos(), self.angle.sin(), self.spin]);
    }

    fn render(&self, _: &Options) -> Option<Canvas> {
        let mut canvas = Canvas::new(240, [-1.3, -1.3], [1.3, 1.3]);
        canvas.line([0.0, 0.0], [-self.angle.sin(), self.angle.cos()], 0.16, Canvas::BLUE);
        canvas.disc([0.0, 0.0], 0.05, Canvas::INK);
        Some(canvas)
    }

    fn step(&mut self, options: &Options, action: Action) -> Step {
        let torque = f64::from(action.values::<f32>()[0]);
        let from_upright = (self.angle + PI).rem_euclid(TAU) - PI;
        let cost = from_upright.powi(2) + 0.1 * self.spin.powi(2) + 0.001 * torque.powi(2);

        let acceleration = 1.5 * options.gravity.get() * self.angle.sin() + 3.0 * torque;
        self.spin = (self.spin + TIME_STEP * acceleration).clamp(-MAX_SPIN, MAX_SPIN);
        self.angle += TIME_STEP * self.spin;
        Step::reward(-cost)
    }
}

environment!(Pendulum, saves_state);
