//! Cuts a product into pieces whose operands stay in the cache.

use std::ops::Range;

use super::LANES;
use crate::op::{Finish, Product, Window};

/// The values of the operand that a piece goes over again and again: a share of the second-level cache.
const REUSED: usize = 32_768;
/// Heights are multiples of this, which every tile divides.
const TILE_ROWS: usize = 24;

/// Part of a sum: `len` consecutive terms, from these indices of the left and the right operand.
#[derive(Debug, Clone, Copy)]
pub(super) struct Run {
    pub left: usize,
    pub right: usize,
    pub len: usize,
}

/// Some rows of the result, and some of the runs that they sum.
pub(super) struct Piece {
    pub rows: Range<usize>,
    /// How far its first row is past the one that its runs are for.
    pub skipped: usize,
    pub runs: Range<usize>,
    /// Whether it starts the sums, and whether it ends them. Cutting a sum changes no bit of it.
    pub first: bool,
    pub last: bool,
}

pub(super) struct Tiling {
    pub product: Product,
    pub window: Window,
    pub finish: Finish,
    pub pieces: Vec<Piece>,
    pub runs: Vec<Run>,
}

impl Tiling {
    /// For slices of so many rows.
    pub fn new(product: Product, window: Window, finish: Finish, rows: usize) -> Self {
        let mut tiling = Self { product, window, finish, pieces: Vec::new(), runs: Vec::new() };
        match product {
            Product::Forward => tiling.cut_forward(),
            Product::Input => tiling.cut_input(),
            Product::Weight => tiling.cut_weight(rows),
        }
        tiling
    }

    /// A weight's gradient sums over rows. It runs fastest with vectors across the outputs, if those fill them.
    pub fn transposes(&self) -> bool {
        self.product == Product::Weight && self.window.outputs.is_multiple_of(LANES)
    }

    /// The distance between transposed rows. A power of two would put them all in a few of the cache's sets.
    pub fn pitch(&self) -> usize {
        self.window.outputs + if self.window.outputs.is_multiple_of(4 * LANES) { LANES } else { 0 }
    }

    pub fn workspace_len(&self, stride: usize) -> usize {
        if self.transposes() { self.window.result_pixels() * self.pitch() * stride } else { 0 }
    }

    /// A pixel's outputs sum over the inputs under the kernel, which lie side by side along each of its rows.
    fn cut_forward(&mut self) {
        let (window, Window { inputs, outputs, .. }) = (self.window, self.window);
        let depth =
            if window.taps() * inputs * outputs > 2 * REUSED - 1 { (REUSED / outputs).max(32) } else { usize::MAX };
        for pixel in 0..window.result_pixels() {
            let mut runs: Vec<Run> = Vec::new();
            for (tap, covered) in taps_of(window, pixel) {
                let (left, right) = (tap * inputs * outputs, covered * inputs);
                match runs.last_mut() {
                    Some(run) if run.left + run.len * outputs == left && run.right + run.len == right => {
                        run.len += inputs
                    }
                    _ => runs.push(Run { left, right, len: inputs }),
                }
            }
            let short = |run: Run| {
                let part = move |start| Run {
                    left: run.left + start * outputs,
                    right: run.right + start,
                    len: depth.min(run.len - start),
                };
                (0..run.len).step_by(depth).map(part)
            };
            let runs = Vec::from_iter(runs.into_iter().flat_map(short));
            let together = (depth / runs.iter().map(|run| run.len).max().unwrap_or(1)).max(1);
            let count = runs.len().div_ceil(together);
            for (index, runs) in runs.chunks(together).enumerate() {
                self.push(pixel * outputs, outputs, outputs, runs, [index == 0, index + 1 == count]);
            }
        }
    }

    /// A pixel's inputs sum over the outputs of each pixel whose kernel covers it.
    fn cut_input(&mut self) {
        let (window, Window { inputs, outputs, .. }) = (self.window, self.window);
        let mut lists = vec![Vec::new(); window.image_pixels()];
        for pixel in 0..window.result_pixels() {
            for (tap, covered) in taps_of(window, pixel) {
                lists[covered].push(Run { left: tap * inputs * outputs, right: pixel * outputs, len: outputs });
            }
        }
        for (pixel, runs) in lists.iter().enumerate() {
            self.push(pixel * inputs, inputs, (REUSED / outputs + 1).next_multiple_of(TILE_ROWS), runs, [true; 2]);
        }
    }

    /// A tap's weights sum over the rows of each pixel. Without padding, the taps along a row of the kernel are as one.
    fn cut_weight(&mut self, rows: usize) {
        let (window, Window { inputs, outputs, .. }) = (self.window, self.window);
        let (pixels, joined) = (window.result_pixels(), if window.padding[1] == 0 { window.kernel[1] } else { 1 });
        let (together, height) = match self.transposes() {
            true => ((REUSED / 4 / (rows * outputs)).max(1), (REUSED / 4 / outputs + 1).next_multiple_of(TILE_ROWS)),
            false => (pixels, joined * inputs),
        };
        for start in (0..pixels).step_by(together) {
            let end = pixels.min(start + together);
            for tap in (0..window.taps()).step_by(joined) {
                let run = |pixel| Some(Run { left: window.covered(pixel, tap)? * inputs, right: pixel, len: 0 });
                let runs = Vec::from_iter((start..end).filter_map(run));
                self.push(tap * inputs, joined * inputs, height, &runs, [start == 0, end == pixels]);
            }
        }
    }

    /// Adds `count` rows from `start` on, in pieces of up to `height`.
    fn push(&mut self, start: usize, count: usize, height: usize, runs: &[Run], [first, last]: [bool; 2]) {
        let own = self.runs.len()..self.runs.len() + runs.len();
        self.runs.extend(runs);
        self.pieces.extend((0..count).step_by(height).map(|skipped| Piece {
            rows: start + skipped..start + count.min(skipped + height),
            skipped,
            runs: own.clone(),
            first,
            last,
        }));
    }
}

/// Each tap that is not over padding for a pixel of the result, with the pixel that it covers.
fn taps_of(window: Window, pixel: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..window.taps()).filter_map(move |tap| Some((tap, window.covered(pixel, tap)?)))
}
