//! Moore's mountain car (1990), with the constants of Gymnasium's `MountainCar-v0`.

mod valley;

use sandlot_sdk::{Action, Canvas, Environment, Observation, Result, Space, Spec, Start, Step, environment, options};
use serde::{Deserialize, Serialize};

const WALL: f64 = -1.2;
const GOAL: f64 = 0.5;
const EDGE: f64 = 0.6;
const MAX_SPEED: f64 = 0.07;
const ENGINE: f64 = 0.001;
const GRAVITY: f64 = 0.0025;

options! {
    struct Options {
        /// The steps after which an episode is truncated; 0 for never.
        time_limit: u32 = 200;
    }
}

#[derive(Serialize, Deserialize)]
struct MountainCar {
    position: f64,
    velocity: f64,
}

impl Environment for MountainCar {
    type Options = Options;

    fn spec(options: &Options) -> Result<Spec> {
        let observation = Space::between(&[WALL, -MAX_SPEED], &[EDGE, MAX_SPEED]);
        Ok(Spec::new(observation, Space::Discrete { n: 3 }).time_limit(options.time_limit))
    }

    fn reset(_: &Options, start: Start) -> Self {
        Self { position: start.rng().uniform(-0.6..-0.4), velocity: 0.0 }
    }

    fn observe(&self, _: &Options, observation: &mut Observation) {
        observation.put_rounded([self.position, self.velocity]);
    }

    fn render(&self, _: &Options) -> Option<Canvas> {
        Some(valley::draw(self.position, GOAL))
    }

    fn step(&mut self, _: &Options, action: Action) -> Step {
        let acceleration = ENGINE * (action.choice() as f64 - 1.0) - GRAVITY * (3.0 * self.position).cos();
        self.velocity = (self.velocity + acceleration).clamp(-MAX_SPEED, MAX_SPEED);
        self.position = (self.position + self.velocity).clamp(WALL, EDGE);
        if self.position == WALL {
            self.velocity = self.velocity.max(0.0);
        }
        Step::reward(-1.0).terminated(self.position >= GOAL && self.velocity >= 0.0)
    }
}

environment!(MountainCar, saves_state);
