//! A dense layer's forward product on very few rows, as in an actor with few environments. The rows would not fill a
//! vector, so the vectors go across the outputs instead.

use pulp::{Simd, WithSimd};

use super::math::pick;
use crate::op::{Epilogue, Product, Unary, Window};

const MAX_ROWS: usize = 4;
/// The most outputs that are summed together: enough vectors to hide the latency of each.
const GROUP: usize = 64;

/// The operands of a dense layer on few rows. The kernel sums in the same order as the general product, so both give
/// the same bits.
pub(super) struct FewRows<'a> {
    pub x: &'a [f32],
    pub weight: &'a [f32],
    pub bias: Option<&'a [f32]>,
    pub epilogue: Epilogue,
    pub y: &'a mut [f32],
    pub rows: usize,
    pub outputs: usize,
    pub stride: usize,
}

impl FewRows<'_> {
    /// Whether this kernel can replace the general one for a product on `rows` rows.
    pub fn suits(product: Product, window: Window, rows: usize) -> bool {
        let is_dense = window == Window::dense(1, window.inputs, window.outputs);
        rows <= MAX_ROWS && product == Product::Forward && is_dense && window.outputs.is_multiple_of(GROUP)
    }
}

impl WithSimd for FewRows<'_> {
    type Output = ();

    /// Takes several rows at once where one would leave the multipliers waiting.
    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let mut row = 0;
        while row < self.rows {
            row += match self.rows - row {
                _ if S::F32_LANES * 8 <= GROUP => self.run::<S, 1, 8>(simd, row),
                1 => self.run::<S, 1, 4>(simd, row),
                2 | 3 => self.run::<S, 2, 4>(simd, row),
                _ => self.run::<S, 4, 4>(simd, row),
            };
        }
    }
}

impl FewRows<'_> {
    /// Fills `R` rows, `N` vectors at a time, and returns `R`.
    #[inline(always)]
    fn run<S: Simd, const R: usize, const N: usize>(&mut self, simd: S, row: usize) -> usize {
        let &mut Self { x, weight, bias, epilogue, ref mut y, outputs, stride, .. } = self;
        let floor = if epilogue == Epilogue::Apply(Unary::Relu) { 0.0 } else { f32::NEG_INFINITY };
        // With a check at each access, the loops below take twice as long.
        let (inputs, group) = (x.len() / stride, N * S::F32_LANES);
        assert!(row + R <= stride && outputs.is_multiple_of(group));
        assert!(weight.len() >= inputs * outputs && y.len() >= outputs * stride);
        for first in (0..outputs).step_by(group) {
            let vectors = |values: &[f32]| {
                *S::as_simd_f32s(&values[first..]).0.first_chunk::<N>().expect("outputs come in groups")
            };
            let mut sums = [bias.map_or([simd.splat_f32s(0.0); N], vectors); R];
            for input in 0..inputs {
                // SAFETY: by the assertions, the group lies within the input's weights, and the rows within its stride.
                let (weights, factors) = unsafe {
                    let weights = weight.as_ptr().add(input * outputs + first).cast::<[S::f32s; N]>();
                    (weights.read_unaligned(), x.get_unchecked(input * stride + row..).get_unchecked(..R))
                };
                for r in 0..R {
                    let factor = simd.splat_f32s(factors[r]);
                    for i in 0..N {
                        sums[r][i] = simd.mul_add_e_f32s(factor, weights[i], sums[r][i]);
                    }
                }
            }
            // The epilogue works on a copy, so that `sums` can stay in registers during the loop above.
            let mut found = std::hint::black_box(sums);
            let found: &mut [f32] = bytemuck::cast_slice_mut(found.as_flattened_mut());
            if epilogue == Epilogue::Apply(Unary::Tanh) {
                for sum in &mut *found {
                    *sum = Unary::Tanh.apply(*sum);
                }
            }
            for sum in &mut *found {
                *sum = pick(floor > *sum, floor, *sum);
            }
            for output in 0..group {
                // Keeps the compiler from vectorising this loop, which it does with scatters.
                std::hint::black_box(());
                let values: [f32; R] = std::array::from_fn(|r| found[r * group + output]);
                // SAFETY: by the assertions, `y` has a stride for each output, and the rows lie within it.
                unsafe { y.as_mut_ptr().add((first + output) * stride + row).cast::<[f32; R]>().write(values) };
            }
        }
        R
    }
}
