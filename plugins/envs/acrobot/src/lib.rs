//! The acrobot of Sutton and Barto's book, with the constants of Gymnasium's `Acrobot-v1`.
//!
//! Two links hang from a shoulder, and a motor turns the elbow. Each has unit mass, length and moment of inertia, with
//! its centre of mass half-way along.

use std::array;
use std::f64::consts::{PI, TAU};

use sandlot_sdk::{Action, Canvas, Environment, Observation, Result, Space, Spec, Start, Step, environment, options};
use serde::{Deserialize, Serialize};

const GRAVITY: f64 = 9.8;
const MAX_SPINS: [f64; 2] = [4.0 * PI, 9.0 * PI];
const TIME_STEP: f64 = 0.2;

options! {
    struct Options {
        /// The steps after which an episode is truncated; 0 for never.
        time_limit: u32 = 500;
    }
}

/// The angles of the shoulder and the elbow, and then their rates of change.
type State = [f64; 4];

#[derive(Serialize, Deserialize)]
struct Acrobot(State);

impl Environment for Acrobot {
    type Options = Options;

    fn spec(options: &Options) -> Result<Spec> {
        let observation = Space::within(&[1.0, 1.0, 1.0, 1.0, MAX_SPINS[0], MAX_SPINS[1]]);
        Ok(Spec::new(observation, Space::Discrete { n: 3 }).time_limit(options.time_limit))
    }

    fn reset(_: &Options, start: Start) -> Self {
        let mut rng = start.rng();
        Self(array::from_fn(|_| rng.uniform(-0.1..0.1)))
    }

    fn observe(&self, _: &Options, observation: &mut Observation) {
        let [shoulder, elbow, shoulder_spin, elbow_spin] = self.0;
        observation.put_rounded([shoulder.cos(), shoulder.sin(), elbow.cos(), elbow.sin(), shoulder_spin, elbow_spin]);
    }

    fn render(&self, _: &Options) -> Option<Canvas> {
        let (mut canvas, [first, second, ..]) = (Canvas::new(240, [-2.2, -2.2], [2.2, 2.2]), self.0);
        let elbow = [first.sin(), -first.cos()];
        canvas.line([-2.2, 1.0], [2.2, 1.0], 0.03, Canvas::ORANGE);
        canvas.line([0.0, 0.0], elbow, 0.16, Canvas::BLUE);
        canvas.line(elbow, [elbow[0] + (first + second).sin(), elbow[1] - (first + second).cos()], 0.16, Canvas::BLUE);
        [[0.0, 0.0], elbow].into_iter().for_each(|joint| canvas.disc(joint, 0.06, Canvas::INK));
        Some(canvas)
    }

    fn step(&mut self, _: &Options, action: Action) -> Step {
        let torque = action.choice() as f64 - 1.0;
        let next = runge_kutta(self.0, |state| rates(state, torque));
        let [shoulder, elbow] = [0, 1].map(|joint| (next[joint] + PI).rem_euclid(TAU) - PI);
        let spins = [0, 1].map(|joint| next[2 + joint].clamp(-MAX_SPINS[joint], MAX_SPINS[joint]));
        self.0 = [shoulder, elbow, spins[0], spins[1]];

        let above_line = -shoulder.cos() - (shoulder + elbow).cos() > 1.0;
        Step::reward(if above_line { 0.0 } else { -1.0 }).terminated(above_line)
    }
}

/// The equations of motion, solved for the accelerations.
fn rates([shoulder, elbow, shoulder_spin, elbow_spin]: State, torque: f64) -> State {
    let (sin, cos) = elbow.sin_cos();
    let (shoulder_inertia, coupling, elbow_inertia) = (3.5 + cos, 1.25 + 0.5 * cos, 1.25);
    let elbow_weight = 0.5 * GRAVITY * (shoulder + elbow).sin();
    let shoulder_load =
        1.5 * GRAVITY * shoulder.sin() + elbow_weight - sin * elbow_spin * (0.5 * elbow_spin + shoulder_spin);
    let elbow_load = elbow_weight + 0.5 * sin * shoulder_spin.powi(2);

    let elbow_acceleration = (torque - elbow_load + coupling / shoulder_inertia * shoulder_load)
        / (elbow_inertia - coupling.powi(2) / shoulder_inertia);
    [shoulder_spin, elbow_spin, -(coupling * elbow_acceleration + shoulder_load) / shoulder_inertia, elbow_acceleration]
}

/// One step of the classic fourth-order method.
fn runge_kutta(state: State, rates: impl Fn(State) -> State) -> State {
    let after = |time: f64, rate: State| array::from_fn(|i| state[i] + time * rate[i]);
    let k1 = rates(state);
    let k2 = rates(after(TIME_STEP / 2.0, k1));
    let k3 = rates(after(TIME_STEP / 2.0, k2));
    let k4 = rates(after(TIME_STEP, k3));
    after(TIME_STEP / 6.0, array::from_fn(|i| k1[i] + 2.0 * (k2[i] + k3[i]) + k4[i]))
}

environment!(Acrobot, saves_state);
