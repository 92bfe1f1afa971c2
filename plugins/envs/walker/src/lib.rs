//! The task of Gymnasium's `BipedalWalker-v3`: cross rough ground on two legs, with a motor in each hip and each knee.

mod course;
#[path = "../../lander/src/replay.rs"]
mod replay;
mod walk;
#[path = "../../lander/src/world.rs"]
mod world;

use std::array;
use std::f64::consts::PI;

use sandlot_sdk::{
    Action, Canvas, Colour, Environment, Observation, Result, Space, Spec, Start, Step, environment, options,
};
use serde::{Deserialize, Serialize};

use crate::course::{FINISH, START};
use crate::replay::{MAX_TIME_LIMIT, Replayable};
use crate::walk::{SCENE, Walk};

const PALE_BLUE: Colour = [140, 175, 220];
const STRIPE: Colour = [76, 81, 91];
const GREY: Colour = [130, 134, 142];

options! {
    struct Options {
        /// Whether the course has stumps, stairs and pits.
        hardcore: bool = false;
        /// The steps after which an episode is truncated; 0 for 1,600, or for 2,000 if the course is hardcore.
        time_limit: u32 = 0, 0..=MAX_TIME_LIMIT;
    }
}

/// The least and the greatest value of an entry of the observation.
fn bounds(entry: usize) -> [f64; 2] {
    match entry {
        0 | 4 | 6 | 9 | 11 => [-PI, PI],
        8 | 13 => [0.0, 5.0],
        14.. => [-1.0, 1.0],
        _ => [-5.0, 5.0],
    }
}

#[derive(Serialize, Deserialize)]
struct Walker(Replayable<Walk>);

impl Environment for Walker {
    type Options = Options;

    fn spec(options: &Options) -> Result<Spec> {
        let [low, high]: [[f64; 24]; 2] = [0, 1].map(|end| array::from_fn(|entry| bounds(entry)[end]));
        let time_limit = match (options.time_limit, options.hardcore) {
            (0, false) => 1600,
            (0, true) => 2000,
            (steps, _) => steps,
        };
        let spec = Replayable::<Walk>::spec(Space::between(&low, &high), Space::within(&[1.0; 4]), time_limit)?;
        Ok(spec.metrics(&["distance", "fell"]))
    }

    fn reset(options: &Options, start: Start) -> Self {
        Self(Replayable::new(options.hardcore, start.seed))
    }

    fn observe(&self, _: &Options, observation: &mut Observation) {
        let seen = self.0.now().sense();
        observation.put_rounded::<24>(array::from_fn(|entry| seen[entry].clamp(bounds(entry)[0], bounds(entry)[1])));
    }

    fn step(&mut self, _: &Options, action: Action) -> Step {
        self.0.advance(array::from_fn(|motor| action.values()[motor]))
    }

    fn metrics(&self) -> Vec<f32> {
        let walk = self.0.now();
        vec![(walk.position()[0] - START) as f32, walk.has_fallen.into()]
    }

    fn render(&self, _: &Options) -> Option<Canvas> {
        let walk = self.0.now();
        let left = walk.position()[0] - SCENE[0] / 5.0;
        let mut canvas = Canvas::new(360, [left, 0.0], [left + SCENE[0], SCENE[1]]);
        for end in walk.ray_ends() {
            canvas.line(walk.position(), end, 0.04, Canvas::ORANGE);
        }
        // Stripes show the motion where the ground is flat.
        for (cell, ends) in walk.course.surface.windows(2).enumerate() {
            let colour = if cell % 8 == 0 { STRIPE } else { Canvas::INK };
            canvas.polygon(&[ends[0], ends[1], [ends[1][0], 0.0], [ends[0][0], 0.0]], colour);
        }
        walk.course.blocks.iter().for_each(|block| canvas.polygon(block, GREY));
        canvas.line([FINISH, 0.0], [FINISH, SCENE[1]], 0.08, Canvas::ORANGE);
        for (leg, colour) in walk.legs.iter().zip([PALE_BLUE, Canvas::BLUE]) {
            leg.iter().for_each(|limb| canvas.polygon(&limb.outline(), colour));
        }
        canvas.polygon(&walk.hull.outline(), Canvas::BLUE);
        Some(canvas)
    }
}

environment!(Walker, saves_state);
