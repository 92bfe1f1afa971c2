//! A ball bounces diagonally around a board of 12 by 12 cells. Each brick that it knocks out pays 1, and the episode ends
//! when it gets past the paddle. The actions are left, stay and right.

use sandlot_sdk::{
    Action, Canvas, Dtype, Environment, Observation, Result, Space, Spec, Start, Step, environment, options,
};
use serde::{Deserialize, Serialize};

const SIDE: i32 = 12;
const CELLS: usize = (SIDE * SIDE) as usize;
const CELL_PIXELS: usize = 7;
const PIXELS: usize = SIDE as usize * CELL_PIXELS;
const PADDLE_ROW: i32 = SIDE - 1;
const PADDLE_WIDTH: i32 = 2;
const FIRST_BRICK_ROW: i32 = 1;
/// Three full rows, a bit for each brick.
const WALL: u64 = (1 << (3 * SIDE)) - 1;

options! {
    struct Options {
        /// `pixels` is a grey picture of 84x84, which does not show where the ball is going. `grid` is 12x12, with a channel
        /// each for the paddle, the ball, the bricks, and the cell that the ball came from.
        view: String = "pixels", ["pixels", "grid"];
        /// The steps after which an episode is truncated; 0 for never.
        time_limit: u32 = 1000;
    }
}

/// Cells are `[column, row]`, from the top left.
#[derive(Serialize, Deserialize)]
struct Bricks {
    ball: [i32; 2],
    heading: [i32; 2],
    trail: [i32; 2],
    /// The column of its left end.
    paddle: i32,
    bricks: u64,
}

impl Environment for Bricks {
    type Options = Options;

    fn spec(options: &Options) -> Result<Spec> {
        let grid = Space::Box {
            dtype: Dtype::U8,
            shape: vec![SIDE as u32, SIDE as u32, 4],
            low: vec![Some(0.0)],
            high: vec![Some(1.0)],
        };
        let observation = if options.view == "grid" { grid } else { Space::image(PIXELS as u32, PIXELS as u32, 1) };
        Ok(Spec::new(observation, Space::Discrete { n: 3 }).time_limit(options.time_limit))
    }

    fn reset(_: &Options, start: Start) -> Self {
        let mut rng = start.rng();
        let (ball, across) = ([1 + rng.below(SIDE as u32 - 2) as i32, 5], if rng.chance(0.5) { 1 } else { -1 });
        Self {
            ball,
            heading: [across, 1],
            trail: [ball[0] - across, 4],
            paddle: (SIDE - PADDLE_WIDTH) / 2,
            bricks: WALL,
        }
    }

    fn observe(&self, options: &Options, observation: &mut Observation) {
        let cells: [_; CELLS] = std::array::from_fn(|index| self.contents([index as i32 % SIDE, index as i32 / SIDE]));
        if options.view == "grid" {
            return observation.put(cells.map(|cell| cell.map(u8::from)).as_flattened());
        }
        let mut picture = [[0u8; PIXELS]; PIXELS];
        for (rows, cells) in picture.chunks_exact_mut(CELL_PIXELS).zip(cells.chunks_exact(SIDE as usize)) {
            for (pixels, cell) in rows[0].chunks_exact_mut(CELL_PIXELS).zip(cells) {
                pixels.fill(match cell {
                    [_, true, ..] => 255,
                    [true, ..] => 170,
                    [_, _, true, _] => 85,
                    _ => 0,
                });
            }
            let first = rows[0];
            rows.fill(first);
        }
        observation.put(picture.as_flattened());
    }

    fn render(&self, _: &Options) -> Option<Canvas> {
        let mut canvas = Canvas::new(240, [0.0, -f64::from(SIDE)], [SIDE.into(), 0.0]);
        for cell in (0..SIDE * SIDE).map(|index| [index % SIDE, index / SIDE]) {
            let [x, y] = [f64::from(cell[0]), -f64::from(cell[1])];
            match self.contents(cell) {
                [_, true, ..] => canvas.disc([x + 0.5, y - 0.5], 0.35, Canvas::INK),
                [true, ..] => canvas.rectangle([x, y - 0.3], [x + 1.0, y - 0.7], Canvas::BLUE),
                [_, _, true, _] => canvas.rectangle([x + 0.05, y - 0.05], [x + 0.95, y - 0.95], Canvas::ORANGE),
                _ => {}
            }
        }
        Some(canvas)
    }

    fn step(&mut self, _: &Options, action: Action) -> Step {
        self.paddle = (self.paddle + action.choice() as i32 - 1).clamp(0, SIDE - PADDLE_WIDTH);
        for axis in [0, 1] {
            if !(0..SIDE).contains(&(self.ball[axis] + self.heading[axis])) {
                self.heading[axis] *= -1;
            }
        }
        let (from, to) = (self.ball, [0, 1].map(|axis| self.ball[axis] + self.heading[axis]));
        let [paddle, _, brick, _] = self.contents(to);
        if paddle {
            // Each half sends the ball to its own side, so the player can aim.
            self.heading = [if to[0] == self.paddle { -1 } else { 1 }, -1];
            self.bricks = if self.bricks == 0 { WALL } else { self.bricks };
        } else if brick {
            self.bricks &= !brick_at(to);
            self.heading[1] *= -1;
        }
        // A bounce leaves the ball in its row, and moves it along only if that cell is free.
        let along = [to[0], from[1]];
        self.ball = if !paddle && !brick {
            to
        } else if self.bricks & brick_at(along) == 0 {
            along
        } else {
            from
        };
        self.trail = from;
        Step::reward(brick.into()).terminated(self.ball[1] == PADDLE_ROW)
    }
}

impl Bricks {
    /// Whether a cell holds the paddle, the ball, a brick, and the ball's trail.
    fn contents(&self, cell @ [column, row]: [i32; 2]) -> [bool; 4] {
        let paddle = row == PADDLE_ROW && (0..PADDLE_WIDTH).contains(&(column - self.paddle));
        [paddle, cell == self.ball, self.bricks & brick_at(cell) != 0, cell == self.trail]
    }
}

/// A cell's bit in the wall; none if no brick can be there.
fn brick_at([column, row]: [i32; 2]) -> u64 {
    u32::try_from((row - FIRST_BRICK_ROW) * SIDE + column).ok().and_then(|bit| 1u64.checked_shl(bit)).unwrap_or(0)
        & WALL
}

environment!(Bricks, saves_state);
