//! The task of Gymnasium's `LunarLander-v3`: bring a craft to rest on a pad, with a main engine and two side engines.

mod flight;
mod leg;
mod replay;
mod world;

use std::array;
use std::f64::consts::TAU;

use sandlot_sdk::{
    Action, Canvas, Environment, Error, Live, Observation, Result, Space, Spec, Start, Step, environment, options,
};
use serde::{Deserialize, Serialize};

use crate::flight::{Ending, Flight, SCENE, Weather};
use crate::replay::{MAX_TIME_LIMIT, Replayable};
use crate::world::{point, vector};

/// The throttles of each discrete action: nothing, the left engine, the main engine, and the right engine.
const CHOICES: [[f32; 2]; 4] = [[0.0, 0.0], [0.0, -1.0], [1.0, 0.0], [0.0, 1.0]];
const LOW: [f64; 8] = [-2.5, -2.5, -10.0, -10.0, -TAU, -10.0, 0.0, 0.0];
const HIGH: [f64; 8] = [2.5, 2.5, 10.0, 10.0, TAU, 10.0, 1.0, 1.0];
const WIND_POWER: f64 = 15.0;
const TURBULENCE_POWER: f64 = 1.5;

options! {
    struct Options {
        /// Whether the action is two throttles, for the main engine and the side engines, rather than a choice of engine.
        continuous: bool = false;
        /// The acceleration of a free fall, along y. A change applies from the next episode on.
        gravity: Live = -10.0, -12.0..=0.0;
        /// Whether gusts push and turn the craft while it is in the air.
        enable_wind: bool = false;
        /// With `enable_wind`, the strongest sideways force. A change applies from the next episode on.
        wind_power: Live = WIND_POWER, 0.0..=100.0;
        /// With `enable_wind`, the strongest torque. A change applies from the next episode on.
        turbulence_power: Live = TURBULENCE_POWER, 0.0..=10.0;
        /// The steps after which an episode is truncated.
        time_limit: u32 = 1000, 1..=MAX_TIME_LIMIT;
    }
}

#[derive(Serialize, Deserialize)]
struct Lander(Replayable<Flight>);

impl Environment for Lander {
    type Options = Options;

    fn spec(options: &Options) -> Result<Spec> {
        for (name, power, default) in [
            ("wind_power", &options.wind_power, WIND_POWER),
            ("turbulence_power", &options.turbulence_power, TURBULENCE_POWER),
        ] {
            if !options.enable_wind && power.get() != default {
                return Err(Error::new(format!("`{name}` has no effect unless `enable_wind` is true")).in_option(name));
            }
        }
        let action = if options.continuous { Space::within(&[1.0; 2]) } else { Space::Discrete { n: 4 } };
        let spec = Replayable::<Flight>::spec(Space::between(&LOW, &HIGH), action, options.time_limit)?;
        Ok(spec.metrics(&["landed", "crashed"]))
    }

    fn reset(options: &Options, start: Start) -> Self {
        let wind = options.enable_wind.then(|| [options.wind_power.get(), options.turbulence_power.get()]);
        Self(Replayable::new(Weather { gravity: options.gravity.get(), wind }, start.seed))
    }

    fn observe(&self, _: &Options, observation: &mut Observation) {
        let seen = self.0.now().observation;
        observation.put_rounded::<8>(array::from_fn(|entry| seen[entry].clamp(LOW[entry], HIGH[entry])));
    }

    fn step(&mut self, options: &Options, action: Action) -> Step {
        self.0.advance(if options.continuous {
            array::from_fn(|i| action.values()[i])
        } else {
            CHOICES[action.choice()]
        })
    }

    fn metrics(&self) -> Vec<f32> {
        [Ending::Landed, Ending::Crashed].map(|ending| f32::from(self.0.now().ending == Some(ending))).into()
    }

    fn render(&self, _: &Options) -> Option<Canvas> {
        let (mut canvas, flight) = (Canvas::new(360, [0.0, 0.0], SCENE), self.0.now());
        canvas.polygon(&[&flight.surface[..], &[[SCENE[0], 0.0], [0.0, 0.0]]].concat(), Canvas::INK);
        for [x, y] in [flight.surface[4], flight.surface[6]] {
            canvas.line([x, y], [x, y + 1.6], 0.08, Canvas::INK);
            canvas.polygon(&[[x, y + 1.6], [x, y + 1.1], [x + 0.8, y + 1.35]], Canvas::ORANGE);
        }
        let on_hull = |local| point(flight.hull.body.borrow().get_world_point(vector(local)));
        let [main, side] = flight.power;
        let nozzle = -0.45 * side.signum();
        canvas.polygon(&[[-0.25, -0.3], [0.25, -0.3], [0.0, -0.3 - 1.2 * main]].map(on_hull), Canvas::ORANGE);
        canvas.polygon(&[[nozzle, 0.25], [nozzle, 0.55], [nozzle - 0.7 * side, 0.4]].map(on_hull), Canvas::ORANGE);
        for leg in &flight.legs {
            let hip = point(leg.part.body.borrow().get_world_point(vector([0.0, 0.2])));
            canvas.line(on_hull([0.0, 0.0]), hip, 0.1, Canvas::BLUE);
            canvas.polygon(&leg.part.outline(), Canvas::BLUE);
        }
        canvas.polygon(&flight.hull.outline(), Canvas::BLUE);
        Some(canvas)
    }
}

environment!(Lander, saves_state);
