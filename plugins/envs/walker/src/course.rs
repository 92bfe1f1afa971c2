//! The ground that the walker must cross: rolling grass and, if it is hardcore, stumps, stairs and pits.

use sandlot_sdk::Rng;

use crate::world::{PIXEL, Point};

/// The distance along x between two points of the surface. Obstacles are measured in it too.
pub const CELL: f64 = 14.0 * PIXEL;
/// The height at which the surface starts, and towards which it drifts.
pub const BASE_HEIGHT: f64 = 100.0 * PIXEL;
/// The x at which the walker starts, in the middle of a flat stretch.
pub const START: f64 = FLAT_CELLS as f64 / 2.0 * CELL;
/// The x past which the walker has finished.
pub const FINISH: f64 = (CELLS - 10) as f64 * CELL;

const CELLS: usize = 200;
const FLAT_CELLS: usize = 20;
const PIT_DEPTH: f64 = 4.0 * CELL;
const STAIR_CELLS: usize = 4;

/// The ground of one episode.
pub struct Course {
    /// The surface, from left to right.
    pub surface: Vec<Point>,
    /// The corners of the solid blocks that obstacles are made of.
    pub blocks: Vec<[Point; 4]>,
    /// The rise of the grass over its last cell.
    slope: f64,
}

impl Course {
    /// Lays stretches of grass, with an obstacle between each two if `hardcore` is set.
    pub fn new(hardcore: bool, rng: &mut Rng) -> Self {
        let mut course = Self { surface: Vec::new(), blocks: Vec::new(), slope: 0.0 };
        course.extend([BASE_HEIGHT]);
        course.grow_grass(FLAT_CELLS - 1, rng);
        let mut obstacle_is_due = hardcore;
        while course.surface.len() < CELLS {
            // Gymnasium draws a length of grass here even where an obstacle follows, and so must we to share its seeds.
            let cells = whole(rng, 5, 9);
            if obstacle_is_due {
                [Self::add_stump, Self::add_stairs, Self::add_pit][whole(rng, 0, 2)](&mut course, rng);
            } else {
                course.extend([course.height()]);
                course.grow_grass(cells - 1, rng);
            }
            obstacle_is_due = hardcore && !obstacle_is_due;
        }
        course.surface.truncate(CELLS);
        course
    }

    /// The height of the last point.
    fn height(&self) -> f64 {
        self.surface[self.surface.len() - 1][1]
    }

    fn extend(&mut self, heights: impl IntoIterator<Item = f64>) {
        for height in heights {
            self.surface.push([self.surface.len() as f64 * CELL, height]);
        }
    }

    /// Adds a block that hangs from the height `top`, and begins `ahead` cells past the next point.
    fn add_block(&mut self, ahead: usize, top: f64, width: usize, depth: f64) {
        let [left, right] = [ahead, ahead + width].map(|cells| (self.surface.len() + cells) as f64 * CELL);
        self.blocks.push([[left, top], [left, top - depth], [right, top - depth], [right, top]]);
    }

    fn grow_grass(&mut self, cells: usize, rng: &mut Rng) {
        for _ in 0..cells.min(CELLS - self.surface.len()) {
            let pull = BASE_HEIGHT.total_cmp(&self.height()) as i8;
            self.slope = 0.8 * self.slope + 0.01 * f64::from(pull);
            if self.surface.len() > FLAT_CELLS {
                self.slope += rng.uniform(-1.0..1.0) * PIXEL;
            }
            self.extend([self.height() + self.slope]);
        }
    }

    fn add_stump(&mut self, rng: &mut Rng) {
        let (cells, height) = (whole(rng, 1, 2), self.height());
        self.add_block(0, height + cells as f64 * CELL, cells, cells as f64 * CELL);
        self.extend(vec![height; cells]);
    }

    fn add_stairs(&mut self, rng: &mut Rng) {
        let direction = if rng.chance(0.5) { -1.0 } else { 1.0 };
        let (stairs, height) = (whole(rng, 3, 4), self.height());
        for stair in 0..stairs {
            self.add_block(stair * STAIR_CELLS, height + direction * stair as f64 * CELL, STAIR_CELLS, CELL);
        }
        let ramp = |cell: usize| height + (direction * cell as f64 - 1.0) / STAIR_CELLS as f64 * CELL;
        self.extend([height].into_iter().chain((1..stairs * STAIR_CELLS).map(ramp)));
    }

    fn add_pit(&mut self, rng: &mut Rng) {
        let (cells, height) = (whole(rng, 3, 4), self.height());
        self.add_block(0, height, 1, PIT_DEPTH);
        self.add_block(cells, height, 1, PIT_DEPTH);
        self.extend([vec![height], vec![height - PIT_DEPTH; cells], vec![height]].concat());
    }
}

/// A whole number from `least` to `most`.
fn whole(rng: &mut Rng, least: usize, most: usize) -> usize {
    rng.uniform(least as f64..(most + 1) as f64) as usize
}
