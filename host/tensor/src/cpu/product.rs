//! Dense layers and convolutions, and their gradients.
//!
//! All are one loop: broadcast a number of the left operand, and multiply it by vectors of the right. With rows side
//! by side, neither operand needs packing, which is most of a general library's time at these sizes.

use std::ops::Range;

use pulp::Simd;

use super::LANES;
use super::frame::Frame;
use super::transpose::transpose;
use crate::compile::BufferId;
use crate::op::{Product, Window};

/// Part of a sum: `len` consecutive terms, from these indices of the left and the right operand.
#[derive(Debug, Clone, Copy)]
struct Run {
    left: usize,
    right: usize,
    len: usize,
}

/// A product as blocks of its result (pixels, or a weight's taps), each a sum over some runs.
pub(super) struct Tiling {
    product: Product,
    window: Window,
    blocks: Vec<Range<usize>>,
    runs: Vec<Run>,
}

impl Tiling {
    pub fn new(product: Product, window: Window) -> Self {
        let Window { inputs, outputs, .. } = window;
        let count = match product {
            Product::Forward => window.result_pixels(),
            Product::Input => window.image_pixels(),
            Product::Weight => window.taps(),
        };
        let mut lists: Vec<Vec<Run>> = vec![Vec::new(); count];
        for pixel in 0..window.result_pixels() {
            for (tap, covered) in (0..window.taps()).filter_map(|tap| Some((tap, window.covered(pixel, tap)?))) {
                let (weight, x, y) = (tap * inputs * outputs, covered * inputs, pixel * outputs);
                match product {
                    Product::Forward => match lists[pixel].last_mut() {
                        Some(run) if run.left + run.len * outputs == weight && run.right + run.len == x => {
                            run.len += inputs
                        }
                        _ => lists[pixel].push(Run { left: weight, right: x, len: inputs }),
                    },
                    Product::Input => lists[covered].push(Run { left: weight, right: y, len: outputs }),
                    Product::Weight => lists[tap].push(Run { left: x, right: y, len: 0 }),
                }
            }
        }
        let (mut blocks, mut runs) = (Vec::new(), Vec::new());
        for list in lists {
            blocks.push(runs.len()..runs.len() + list.len());
            runs.extend(list);
        }
        Self { product, window, blocks, runs }
    }

    pub fn workspace_len(&self, stride: usize) -> usize {
        if self.transposes() { self.window.result_pixels() * self.window.outputs * stride } else { 0 }
    }

    /// A weight's gradient sums over rows. It runs fastest with vectors across the outputs, if those fill them.
    fn transposes(&self) -> bool {
        self.product == Product::Weight && self.window.outputs.is_multiple_of(LANES)
    }

    /// # Safety
    /// The conditions of [`Frame`], with the buffers of a product of this geometry.
    #[inline(always)]
    pub unsafe fn run<S: Simd>(&self, simd: S, frame: &Frame, args: &[BufferId], out: BufferId) {
        let Window { inputs, outputs, .. } = self.window;
        let lead = frame.lead(args[0]);
        let (rows, stride) = (frame.size.rows(lead), frame.stride(lead));
        let [first, second] = [0, 1].map(|arg| frame.start(args[arg]).0.cast_const());
        // SAFETY: the runs lie within the operands, whose widths were checked against the window when it was recorded.
        // The strides and `outputs` of a transposed product are whole vectors. Padding belongs to this slice.
        unsafe {
            let (sum, height, columns, target) = match self.product {
                Product::Forward | Product::Input => {
                    let forward = self.product == Product::Forward;
                    let (height, across, along) = if forward { (outputs, 1, outputs) } else { (inputs, outputs, 1) };
                    let bias = args.get(2).map(|&bias| frame.start(bias).0.cast_const());
                    let sum = Sum {
                        left: second,
                        left_unit: 1,
                        across,
                        along,
                        right: first,
                        right_unit: stride,
                        right_step: stride,
                        len: None,
                        bias,
                    };
                    (sum, height, stride, frame.start(out).0)
                }
                Product::Weight if self.transposes() => {
                    let (dy, pixel) = (frame.read(args[1]), outputs * stride);
                    let turned = frame.workspace().write(dy.len());
                    for (source, target) in dy.chunks_exact(pixel).zip(turned.chunks_exact_mut(pixel)) {
                        transpose(simd, source, target, outputs, stride);
                    }
                    let (left, right) = (first, turned.as_ptr());
                    let sum = Sum {
                        left,
                        left_unit: stride,
                        across: stride,
                        along: 1,
                        right,
                        right_unit: stride,
                        right_step: outputs,
                        len: Some(rows),
                        bias: None,
                    };
                    (sum, inputs, outputs, frame.partial(out, frame.slice).as_mut_ptr())
                }
                Product::Weight => {
                    for &arg in args.iter().filter(|_| rows < stride) {
                        frame.write(arg).chunks_exact_mut(stride).for_each(|feature| feature[rows..].fill(0.0));
                    }
                    return self.dot_products(
                        simd,
                        frame.read(args[0]),
                        frame.read(args[1]),
                        stride,
                        frame.partial(out, frame.slice),
                    );
                }
            };
            for (block, runs) in self.blocks.iter().enumerate() {
                sum.block(simd, &self.runs[runs.clone()], height, columns, target.add(block * height * columns));
            }
        }
    }

    /// A weight's gradient, one dot product over the rows for each entry.
    #[inline(always)]
    fn dot_products<S: Simd>(&self, simd: S, x: &[f32], dy: &[f32], stride: usize, out: &mut [f32]) {
        const TOGETHER: usize = 4;
        let Window { inputs, outputs, .. } = self.window;
        let (x, dy, vectors) = (S::as_simd_f32s(x).0, S::as_simd_f32s(dy).0, stride / S::F32_LANES);
        for (runs, out) in self.blocks.iter().zip(out.chunks_exact_mut(inputs * outputs)) {
            for first in (0..inputs).step_by(TOGETHER) {
                for output in 0..outputs {
                    let mut sums = [simd.splat_f32s(0.0); TOGETHER];
                    for run in &self.runs[runs.clone()] {
                        let xs: [_; TOGETHER] = std::array::from_fn(|i| {
                            &x[(run.left + (first + i).min(inputs - 1)) * vectors..][..vectors]
                        });
                        for (index, &dy) in dy[(run.right + output) * vectors..][..vectors].iter().enumerate() {
                            for (sum, x) in sums.iter_mut().zip(xs) {
                                *sum = simd.mul_add_e_f32s(x[index], dy, *sum);
                            }
                        }
                    }
                    for (input, sum) in (first..inputs).zip(sums) {
                        out[input * outputs + output] = simd.reduce_sum_f32s(sum);
                    }
                }
            }
        }
    }
}

/// `out[i][j] = bias[i] + Σ left[run.left · left_unit + i · across + k · along] · right[run.right · right_unit + k · right_step + j]`.
struct Sum {
    left: *const f32,
    left_unit: usize,
    across: usize,
    along: usize,
    right: *const f32,
    right_unit: usize,
    right_step: usize,
    /// Replaces the length of every run.
    len: Option<usize>,
    bias: Option<*const f32>,
}

impl Sum {
    /// Fills `height` rows of `columns`, a whole number of vectors, with the largest tiles that fit the registers.
    #[inline(always)]
    unsafe fn block<S: Simd>(&self, simd: S, runs: &[Run], height: usize, columns: usize, out: *mut f32) {
        let mut column = 0;
        while column < columns {
            // SAFETY: the caller's promise; a strip is chosen only if it fits.
            column += unsafe {
                match (columns - column) / S::F32_LANES {
                    4.. if S::REGISTER_COUNT >= 32 => self.strip::<S, 6, 4>(simd, runs, height, columns, column, out),
                    2.. if S::REGISTER_COUNT >= 32 => self.strip::<S, 8, 2>(simd, runs, height, columns, column, out),
                    2.. => self.strip::<S, 6, 2>(simd, runs, height, columns, column, out),
                    _ => self.strip::<S, 8, 1>(simd, runs, height, columns, column, out),
                }
            };
        }
    }

    /// Fills `N` vectors of every row, and returns their width.
    #[inline(always)]
    unsafe fn strip<S: Simd, const M: usize, const N: usize>(
        &self,
        simd: S,
        runs: &[Run],
        height: usize,
        columns: usize,
        column: usize,
        out: *mut f32,
    ) -> usize {
        let mut row = 0;
        while row < height {
            // SAFETY: the caller's promise; a tile is chosen only if it fits.
            row += unsafe {
                let out = out.add(row * columns + column);
                match height - row {
                    left if left >= M => self.tile::<S, M, N>(simd, runs, [row, column], columns, out),
                    4.. => self.tile::<S, 4, N>(simd, runs, [row, column], columns, out),
                    2.. => self.tile::<S, 2, N>(simd, runs, [row, column], columns, out),
                    _ => self.tile::<S, 1, N>(simd, runs, [row, column], columns, out),
                }
            };
        }
        N * S::F32_LANES
    }

    /// Fills `M` rows of `N` vectors, and returns `M`. Each entry sums its terms in order, whatever the tile.
    #[inline(always)]
    unsafe fn tile<S: Simd, const M: usize, const N: usize>(
        &self,
        simd: S,
        runs: &[Run],
        [row, column]: [usize; 2],
        columns: usize,
        out: *mut f32,
    ) -> usize {
        // SAFETY: the caller's promise.
        unsafe {
            let mut sums = [[simd.splat_f32s(0.0); N]; M];
            if let Some(bias) = self.bias {
                for (i, sums) in sums.iter_mut().enumerate() {
                    *sums = [simd.splat_f32s(*bias.add(row + i)); N];
                }
            }
            for run in runs {
                let mut left = self.left.add(run.left * self.left_unit + row * self.across);
                let mut right = self.right.add(run.right * self.right_unit + column);
                for _ in 0..self.len.unwrap_or(run.len) {
                    let vectors = right.cast::<[S::f32s; N]>().read_unaligned();
                    for (i, sums) in sums.iter_mut().enumerate() {
                        let factor = simd.splat_f32s(*left.add(i * self.across));
                        for j in 0..N {
                            sums[j] = simd.mul_add_e_f32s(factor, vectors[j], sums[j]);
                        }
                    }
                    (left, right) = (left.wrapping_add(self.along), right.wrapping_add(self.right_step));
                }
            }
            for (i, sums) in sums.into_iter().enumerate() {
                out.add(i * columns).cast::<[S::f32s; N]>().write_unaligned(sums);
            }
        }
        M
    }
}
