//! The CPU kernels for [`Op::MatMul`](crate::op::Op::MatMul). Every entry sums its terms in order, whatever the tile.
//!
//! With a batch, the vectors go across its rows, each of which has its own matrices. Without one, they go across the
//! result's columns.

use std::ops::Range;

use pulp::{Arch, Simd, WithSimd};

use super::frame::{Frame, Raw};
use crate::compile::BufferId;
use crate::op::Factors;
use crate::shape::Lead;

/// The most columns of an unbatched right operand that are packed together.
const PANEL: usize = 64;

/// The length of the workspace that a product with these symbolic axes needs.
pub(super) fn workspace_len(factors: Factors, lead: Lead) -> usize {
    if lead == Lead::None { factors.k * PANEL } else { 0 }
}

/// Runs one product for the frame's slice. `lines` are the result's rows to fill, counted through all its matrices. A
/// batched product fills them all.
///
/// # Safety
/// The frame must be valid (see [`Frame`]), `factors`, `args` and `out` must be those of the running step, and no other
/// thread may fill these lines.
pub(super) unsafe fn run(
    arch: Arch,
    frame: &Frame,
    factors: Factors,
    args: &[BufferId],
    out: BufferId,
    lines: Range<usize>,
) {
    let (lead, out) = (frame.lead(out), frame.start(out));
    // SAFETY: the operands are only read, and lie apart from the result and from this thread's workspace, which the
    // layout made this long. The caller has these lines to itself.
    unsafe {
        let [a, b] = [frame.read(args[0]), frame.read(args[1])];
        if lead != Lead::None {
            return arch.dispatch(EachRow {
                factors,
                a,
                b,
                out,
                rows: frame.size.rows(lead),
                stride: frame.stride(lead),
            });
        }
        let out = out.offset(lines.start * factors.n).write(lines.len() * factors.n);
        arch.dispatch(Unbatched {
            factors,
            a,
            b,
            out,
            lines,
            panel: frame.workspace().write(workspace_len(factors, lead)),
        });
    }
}

/// A batched product. Only [`run`] makes one, from a step's own buffers, which keeps its addresses in bounds.
struct EachRow<'a> {
    factors: Factors,
    a: &'a [f32],
    b: &'a [f32],
    out: Raw<f32>,
    rows: usize,
    stride: usize,
}

impl WithSimd for EachRow<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        match (self.factors.m, self.factors.n) {
            (1, _) => self.tiles::<S, 1, 4>(simd),
            (_, 1) => self.tiles::<S, 4, 1>(simd),
            _ if S::REGISTER_COUNT >= 32 => self.tiles::<S, 4, 4>(simd),
            _ => self.tiles::<S, 4, 2>(simd),
        }
    }
}

impl EachRow<'_> {
    /// Covers each matrix with tiles of `M` × `N` entries. A tile that passes the edge repeats the last row or column.
    #[inline(always)]
    fn tiles<S: Simd, const M: usize, const N: usize>(&self, simd: S) {
        let &Self { factors: factors @ Factors { groups, m, k, n, .. }, a, b, out, rows, stride } = self;
        let [[a_down, a_across], [b_down, b_across]] = factors.strides().map(|pair| pair.map(|apart| apart * stride));
        for group in 0..groups {
            let (a, b) = (a[group * m * k * stride..].as_ptr(), b[group * k * n * stride..].as_ptr());
            for lane in (0..rows).step_by(S::F32_LANES) {
                for top in (0..m).step_by(M) {
                    let down: [usize; M] = std::array::from_fn(|i| (top + i).min(m - 1));
                    for left in (0..n).step_by(N) {
                        let across: [usize; N] = std::array::from_fn(|j| (left + j).min(n - 1));
                        let mut sums = [[simd.splat_f32s(0.0); N]; M];
                        // SAFETY: rows are below `m`, columns below `n` and terms below `k`, so each feature is in its
                        // matrix. A vector from `lane` ends within the stride, which is a multiple of its length.
                        unsafe {
                            let load = |at: *const f32| at.cast::<S::f32s>().read_unaligned();
                            for term in 0..k {
                                let (a, b) = (a.add(term * a_across + lane), b.add(term * b_down + lane));
                                for j in 0..N {
                                    let right = load(b.add(across[j] * b_across));
                                    for i in 0..M {
                                        sums[i][j] =
                                            simd.mul_add_e_f32s(load(a.add(down[i] * a_down)), right, sums[i][j]);
                                    }
                                }
                            }
                            for i in 0..M {
                                for j in 0..N {
                                    let feature = (group * m + down[i]) * n + across[j];
                                    out.0.add(feature * stride + lane).cast::<S::f32s>().write_unaligned(sums[i][j]);
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Some lines of an unbatched product.
struct Unbatched<'a> {
    factors: Factors,
    a: &'a [f32],
    b: &'a [f32],
    /// The values of `lines`.
    out: &'a mut [f32],
    lines: Range<usize>,
    panel: &'a mut [f32],
}

impl WithSimd for Unbatched<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        match self.factors.n.div_ceil(S::F32_LANES) {
            1 => self.panels::<S, 8, 1>(simd),
            3.. if S::REGISTER_COUNT >= 32 => self.panels::<S, 4, 4>(simd),
            _ => self.panels::<S, 4, 2>(simd),
        }
    }
}

impl Unbatched<'_> {
    /// Packs the right operand in panels that are `N` vectors wide, and multiplies each by `M` lines at a time.
    #[inline(always)]
    fn panels<S: Simd, const M: usize, const N: usize>(&mut self, simd: S) {
        let (Factors { m, k, n, .. }, width) = (self.factors, N * S::F32_LANES);
        let [[a_down, a_across], [b_down, b_across]] = self.factors.strides();
        for group in self.lines.start / m..self.lines.end.div_ceil(m) {
            let (a, b) = (&self.a[group * m * k..][..m * k], &self.b[group * k * n..][..k * n]);
            let lines = self.lines.start.max(group * m)..self.lines.end.min((group + 1) * m);
            for left in (0..n).step_by(width) {
                let (columns, panel) = (width.min(n - left), &mut self.panel[..k * width]);
                for (term, packed) in panel.chunks_exact_mut(width).enumerate() {
                    let source = &b[term * b_down + left * b_across..];
                    if b_across == 1 && columns == width {
                        packed.copy_from_slice(&source[..width]);
                    } else {
                        packed.fill(0.0);
                        (0..columns).for_each(|column| packed[column] = source[column * b_across]);
                    }
                }
                let panel = S::as_simd_f32s(panel).0.as_chunks::<N>().0;
                for top in lines.clone().step_by(M) {
                    let starts: [usize; M] =
                        std::array::from_fn(|i| ((top + i).min(lines.end - 1) - group * m) * a_down);
                    let mut sums = [[simd.splat_f32s(0.0); N]; M];
                    for (term, right) in panel.iter().enumerate() {
                        for i in 0..M {
                            // SAFETY: the line is one of this matrix's `m`, and the panel has `k` terms.
                            let factor = simd.splat_f32s(unsafe { *a.get_unchecked(starts[i] + term * a_across) });
                            for j in 0..N {
                                sums[i][j] = simd.mul_add_e_f32s(factor, right[j], sums[i][j]);
                            }
                        }
                    }
                    // The stores work on a copy, so that `sums` can stay in registers during the loop above.
                    for (line, found) in (top..lines.end).zip(&std::hint::black_box(sums)) {
                        let (found, out) =
                            (bytemuck::cast_slice(found), &mut self.out[(line - self.lines.start) * n + left..]);
                        if columns == width {
                            out[..width].copy_from_slice(found);
                        } else {
                            out[..columns].copy_from_slice(&found[..columns]);
                        }
                    }
                }
            }
        }
    }
}
