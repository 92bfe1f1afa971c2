//! A dense layer on a few rows, as an actor with few environments has. Vectors go across the outputs, since the rows would not fill one.

use pulp::{Simd, WithSimd};

use super::math::pick;
use crate::op::{Finish, Product, Unary, Window};

const MAX_ROWS: usize = 4;
/// The most outputs that are summed together: enough vectors to hide the latency of each.
const GROUP: usize = 64;

/// It sums in the order of the general product, so the two give the same bits.
pub(super) struct FewRows<'a> {
    pub x: &'a [f32],
    pub weight: &'a [f32],
    pub bias: Option<&'a [f32]>,
    pub finish: Finish,
    pub y: &'a mut [f32],
    pub rows: usize,
    pub stride: usize,
}

impl FewRows<'_> {
    pub fn suits(product: Product, window: Window, rows: usize) -> bool {
        let is_dense = window == Window::dense(1, window.inputs, window.outputs);
        rows <= MAX_ROWS && product == Product::Forward && is_dense && window.outputs.is_multiple_of(GROUP)
    }
}

impl WithSimd for FewRows<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        if S::F32_LANES * 8 > GROUP { self.run::<S, 4>(simd) } else { self.run::<S, 8>(simd) }
    }
}

impl FewRows<'_> {
    #[inline(always)]
    fn run<S: Simd, const N: usize>(self, simd: S) {
        let Self { x, weight, bias, finish, y, rows, stride } = self;
        let (inputs, outputs) = (x.len() / stride, y.len() / stride);
        let floor = if finish == Finish::Apply(Unary::Relu) { 0.0 } else { f32::NEG_INFINITY };
        for first in (0..outputs).step_by(N * S::F32_LANES) {
            let vectors = |values: &[f32]| {
                *S::as_simd_f32s(&values[first..]).0.first_chunk::<N>().expect("outputs come in groups")
            };
            for row in 0..rows {
                let mut sums = bias.map_or([simd.splat_f32s(0.0); N], vectors);
                for input in 0..inputs {
                    let (factor, weights) =
                        (simd.splat_f32s(x[input * stride + row]), vectors(&weight[input * outputs..]));
                    for i in 0..N {
                        sums[i] = simd.mul_add_e_f32s(factor, weights[i], sums[i]);
                    }
                }
                // A copy, so that the sums themselves stay in registers.
                let mut found = std::hint::black_box(sums);
                let found: &mut [f32] = bytemuck::cast_slice_mut(&mut found);
                if finish == Finish::Apply(Unary::Tanh) {
                    for sum in &mut *found {
                        *sum = Unary::Tanh.apply(*sum);
                    }
                }
                for (output, &sum) in found.iter().enumerate() {
                    y[(first + output) * stride + row] = pick(floor > sum, floor, sum);
                }
            }
        }
    }
}
