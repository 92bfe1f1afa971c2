//! The mountain car with a throttle, with the constants of Gymnasium's `MountainCarContinuous-v0`.

#[path = "../../mountain-car/src/valley.rs"]
mod valley;

use sandlot_sdk::{Action, Canvas, Environment, Observation, Result, Space, Spec, Start, Step, environment, options};
use serde::{Deserialize, Serialize};

const WALL: f32 = -1.2;
const GOAL: f32 = 0.45;
const EDGE: f32 = 0.6;
const MAX_SPEED: f32 = 0.07;
const ENGINE: f32 = 0.0015;
const GRAVITY: f32 = 0.0025;
const PRIZE: f64 = 100.0;
const FUEL_PRICE: f64 = 0.1;

options! {
    struct Options {
        /// The steps after which an episode is truncated; 0 for never.
        time_limit: u32 = 999;
    }
}

/// In single precision, as Gymnasium keeps it.
#[derive(Serialize, Deserialize)]
struct Car {
    position: f32,
    velocity: f32,
}

impl Environment for Car {
    type Options = Options;

    fn spec(options: &Options) -> Result<Spec> {
        let observation = Space::between(&[WALL, -MAX_SPEED].map(f64::from), &[EDGE, MAX_SPEED].map(f64::from));
        Ok(Spec::new(observation, Space::within(&[1.0])).time_limit(options.time_limit))
    }

    fn reset(_: &Options, start: Start) -> Self {
        Self { position: start.rng().uniform(-0.6..-0.4) as f32, velocity: 0.0 }
    }

    fn observe(&self, _: &Options, observation: &mut Observation) {
        observation.put(&[self.position, self.velocity]);
    }

    fn render(&self, _: &Options) -> Option<Canvas> {
        Some(valley::draw(self.position.into(), GOAL.into()))
    }

    fn step(&mut self, _: &Options, action: Action) -> Step {
        let throttle: f32 = action.values()[0];
        let acceleration = ENGINE * throttle - GRAVITY * (3.0 * self.position).cos();
        let velocity = (self.velocity + acceleration).clamp(-MAX_SPEED, MAX_SPEED);
        self.position = (self.position + velocity).clamp(WALL, EDGE);
        self.velocity = if self.position == WALL { velocity.max(0.0) } else { velocity };

        let arrived = self.position >= GOAL && self.velocity >= 0.0;
        Step::reward(if arrived { PRIZE } else { 0.0 } - FUEL_PRICE * f64::from(throttle).powi(2)).terminated(arrived)
    }
}

environment!(Car, saves_state);
