//! Seeded random numbers.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A small generator that can be saved with an environment's state.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rng(u64);

impl Rng {
    /// A generator whose numbers depend on the seed alone.
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// A number in a range, all equally likely.
    pub fn uniform(&mut self, range: Range<f64>) -> f64 {
        range.start + (range.end - range.start) * self.draw(fastrand::Rng::f64)
    }

    /// A standard normal number.
    pub fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.uniform(0.0..1.0)).ln()).sqrt() * self.uniform(0.0..std::f64::consts::TAU).cos()
    }

    /// A whole number from 0 to `count` − 1.
    pub fn below(&mut self, count: u32) -> u32 {
        self.draw(|rng| rng.u32(..count))
    }

    /// True with this probability.
    pub fn chance(&mut self, probability: f64) -> bool {
        self.uniform(0.0..1.0) < probability
    }

    fn draw<T>(&mut self, draw: impl FnOnce(&mut fastrand::Rng) -> T) -> T {
        let mut rng = fastrand::Rng::with_seed(self.0);
        let value = draw(&mut rng);
        self.0 = rng.get_seed();
        value
    }
}
