//! The craft, the moon under it, and what a step of flight earns.

use std::array;
use std::f64::consts::PI;

use sandlot_sdk::{Rng, Step};
use serde::{Deserialize, Serialize};

use crate::leg::{ARM, Leg};
use crate::replay::Simulation;
use crate::world::{ITERATIONS, PIXEL, PLAIN_FRICTION, Part, Point, RATE, World, point, vector};

/// The width and the height of the scene.
pub const SCENE: Point = [600.0 * PIXEL, 400.0 * PIXEL];
/// The nominal height of the landing pad.
const PAD_HEIGHT: f64 = SCENE[1] / 4.0;
/// The corners of the hull, in pixels.
const HULL: [Point; 6] = [[-14.0, 17.0], [-17.0, 0.0], [-17.0, -10.0], [17.0, -10.0], [17.0, 0.0], [14.0, 17.0]];
const HULL_FRICTION: f32 = 0.1;
const MOON_FRICTION: f32 = 0.1;

/// What the options say of an episode.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Weather {
    /// The acceleration along y.
    pub gravity: f64,
    /// The strongest sideways force and the strongest torque, if there is wind.
    pub wind: Option<[f64; 2]>,
}

/// How a flight has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// The craft has come to rest.
    Landed,
    /// Its hull has hit the ground, or it has left the scene.
    Crashed,
}

/// One episode.
pub struct Flight {
    /// The surface of the moon, from left to right. The pad lies between points 4 and 6.
    pub surface: [Point; 11],
    /// The body of the craft.
    pub hull: Part,
    /// The right leg and the left.
    pub legs: [Leg; 2],
    /// The last step's power of the main engine, from 0 to 1, and of the side engines, from −1 to 1.
    pub power: [f64; 2],
    /// The position, the velocity, the angle, the spin, and whether each leg is down.
    pub observation: [f64; 8],
    /// How it has ended, if it has.
    pub ending: Option<Ending>,
    world: World,
    rng: Rng,
    /// The strength of the wind's force and of its torque, each with the step that its pattern has come to.
    wind: Option<[(f64, f64); 2]>,
}

impl Simulation for Flight {
    type Settings = Weather;
    /// The throttles of the main engine and of the side engines, from −1 to 1.
    type Controls = [f32; 2];

    fn new(weather: Weather, mut rng: Rng) -> Self {
        let (world, surface) = (World::new(weather.gravity), draw_surface(&mut rng));
        world.add_ground(&[[0.0, 0.0], [SCENE[0], 0.0]], PLAIN_FRICTION);
        surface.windows(2).for_each(|segment| world.add_ground(segment, MOON_FRICTION));

        let [x, y] = [SCENE[0] / 2.0, SCENE[1]];
        let hull = world.add_part(HULL.map(|corner| corner.map(|c| c * PIXEL)).into(), [x, y], 0.0, 5.0, HULL_FRICTION);
        let shove = array::from_fn(|_| rng.uniform(-1000.0..1000.0));
        hull.body.borrow_mut().apply_force_to_center(vector(shove), true);
        let wind = weather.wind.map(|strengths| strengths.map(|most| (most, rng.uniform(-9999.0..9999.0).floor())));

        let legs = [-1.0, 1.0].map(|side| Leg::new(&world, &hull, side));
        let mut flight =
            Self { surface, hull, legs, power: [0.0; 2], observation: [0.0; 8], ending: None, world, rng, wind };
        flight.advance([0.0; 2]);
        flight
    }

    fn advance(&mut self, throttles: [f32; 2]) -> Step {
        let [main, side] = throttles.map(|throttle| f64::from(throttle).clamp(-1.0, 1.0));
        // An engine is either off, or gives at least half its power.
        self.power = [if main > 0.0 { (main + 1.0) / 2.0 } else { 0.0 }, if side.abs() > 0.5 { side } else { 0.0 }];
        self.blow();
        self.fire();
        self.world.step(self.iterations());

        let before = potential(self.observation);
        self.observation = self.sense();
        let has_crashed = self.world.touch(&self.hull).ever || self.observation[0].abs() >= 1.0;
        let is_at_rest = !self.hull.body.borrow().is_awake();
        self.ending = if is_at_rest { Some(Ending::Landed) } else { has_crashed.then_some(Ending::Crashed) };
        self.legs.iter_mut().for_each(|leg| leg.mind_stops(&self.world, &self.hull));
        let reward = match self.ending {
            Some(Ending::Landed) => 100.0,
            Some(Ending::Crashed) => -100.0,
            None => potential(self.observation) - before - 0.3 * self.power[0] - 0.03 * self.power[1].abs(),
        };
        Step::reward(reward).terminated(self.ending.is_some())
    }
}

impl Flight {
    /// A craft in the open whose legs are locked is as one rigid body, and the solver is done after a few passes.
    fn iterations(&self) -> i32 {
        let is_in_the_open = self.world.physics.borrow().get_contact_count() == 0;
        if is_in_the_open && self.legs.iter().all(Leg::is_locked) { 4 } else { ITERATIONS }
    }

    /// Lets the wind push and turn the craft, unless a leg is down.
    fn blow(&mut self) {
        let is_airborne = self.legs.iter().all(|leg| !self.world.touch(&leg.part).now);
        if let Some(wind) = self.wind.as_mut().filter(|_| is_airborne) {
            let [force, torque] = wind.each_mut().map(|(strength, time)| {
                let gust = ((0.02 * *time).sin() + (0.01 * PI * *time).sin()).tanh();
                *time += 1.0;
                *strength * gust
            });
            let mut hull = self.hull.body.borrow_mut();
            hull.apply_force_to_center(vector([force, 0.0]), true);
            hull.apply_torque(torque as f32, true);
        }
    }

    /// Each engine that burns pushes from its nozzle, which jitters, towards the hull's origin.
    fn fire(&mut self) {
        let [along, across] = array::from_fn(|_| self.rng.uniform(-1.0..1.0) * PIXEL);
        let mut hull = self.hull.body.borrow_mut();
        let ([x, y], (sin, cos)) = (point(hull.get_position()), f64::from(hull.get_angle()).sin_cos());
        let [main, side] = self.power;
        // The side engines are mounted higher, by an offset that Gymnasium makes 17 pixels in x and 14 in y.
        let side_mount = [x - 17.0 * PIXEL * sin, y + 14.0 * PIXEL * cos];
        for (thrust, mount, [right, up]) in [
            (13.0 * main, [x, y], [-across, -4.0 * PIXEL - 2.0 * along]),
            (0.6 * side.abs(), side_mount, [-3.0 * across - 12.0 * PIXEL * side.signum(), -along]),
        ] {
            if thrust > 0.0 {
                let nozzle = [cos * right - sin * up, sin * right + cos * up];
                let at = [mount[0] + nozzle[0], mount[1] + nozzle[1]];
                hull.apply_linear_impulse(vector(nozzle.map(|offset| -thrust * offset)), vector(at), true);
            }
        }
    }

    fn sense(&self) -> [f64; 8] {
        let (hull, [half_width, half_height]) = (self.hull.body.borrow(), SCENE.map(|length| length / 2.0));
        let ([x, y], velocity) = (point(hull.get_position()), point(hull.get_linear_velocity()));
        let [right, left] = self.legs.each_ref().map(|leg| f64::from(self.world.touch(&leg.part).now));
        [
            (x - half_width) / half_width,
            (y - PAD_HEIGHT - ARM[1]) / half_height,
            velocity[0] * half_width / RATE,
            velocity[1] * half_height / RATE,
            hull.get_angle().into(),
            20.0 * f64::from(hull.get_angular_velocity()) / RATE,
            right,
            left,
        ]
    }
}

/// How good it is to be in a state. A step earns the change in this.
fn potential([x, y, x_speed, y_speed, angle, _, right, left]: [f64; 8]) -> f64 {
    10.0 * (right + left) - 100.0 * (x.hypot(y) + x_speed.hypot(y_speed) + angle.abs())
}

/// Random heights on a ring, flat around the pad, each then blended with its neighbours.
fn draw_surface(rng: &mut Rng) -> [Point; 11] {
    let mut heights: [f64; 12] = array::from_fn(|_| rng.uniform(0.0..SCENE[1] / 2.0));
    heights[3..=7].fill(PAD_HEIGHT);
    array::from_fn(|i| [SCENE[0] / 10.0 * i as f64, 0.33 * (heights[(i + 11) % 12] + heights[i] + heights[i + 1])])
}
