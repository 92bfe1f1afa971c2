//! Random orthogonal matrices, uniform over all such matrices, as first weights.

use pulp::{Arch, Simd, WithSimd};

use crate::random::Key;

/// Matrices whose shorter side is up to this long come from Gram–Schmidt. Reflections are many times faster, but give
/// another matrix for the same seed, and a seed should give the results that it always has.
const SMALL: usize = 512;
/// The number of reflections that are applied in one pass over some vectors.
const TOGETHER: usize = 8;

/// Fills a matrix with orthogonal vectors of length `gain`, along its longer side.
pub(super) fn orthogonal(values: &mut [f32], columns: usize, gain: f32, key: Key) {
    let rows = values.len() / columns;
    let (count, len) = (rows.min(columns), rows.max(columns));
    let store = |vector: usize, position: usize, value: f32| {
        values[if rows >= columns { position * columns + vector } else { vector * columns + position }] = gain * value;
    };
    if count <= SMALL {
        gram_schmidt(count, len, key, store);
    } else {
        let blocks = Vec::from_iter((0..count).step_by(TOGETHER).map(|first| Reflections::new(first, count, len, key)));
        Arch::new().dispatch(Reflect { blocks, count, len, store });
    }
}

/// Makes `count` normal vectors of `len` values orthonormal, and gives each value to `store`.
fn gram_schmidt(count: usize, len: usize, key: Key, mut store: impl FnMut(usize, usize, f32)) {
    let mut vectors: Vec<f64> = (0..(count * len) as u32).map(|index| key.normal(index).into()).collect();
    for index in 0..count {
        let (earlier, rest) = vectors.split_at_mut(index * len);
        let vector = &mut rest[..len];
        for unit in earlier.chunks_exact(len) {
            let along = dot(unit, vector);
            vector.iter_mut().zip(unit).for_each(|(value, unit)| *value -= along * unit);
        }
        let norm = dot(vector, vector).sqrt();
        for (position, value) in vector.iter_mut().enumerate() {
            *value /= norm;
            store(index, position, *value as f32);
        }
    }
}

/// A dot product, kept in eight independent sums so that no addition waits for the one before.
fn dot(a: &[f64], b: &[f64]) -> f64 {
    let mut sums = [0.0; 8];
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    for (a, b) in a.iter().zip(b) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}

/// Consecutive Householder reflections, each of which takes `x` to `x − v (v · x)`.
///
/// The QR decomposition of a normal matrix meets a fresh normal vector in each column, one shorter than the last. So
/// its reflections can be drawn directly, and only their product need be computed (Stewart, 1980).
struct Reflections {
    /// For each position from the first reflection's number on, its value in each `v`.
    vectors: Vec<[f32; TOGETHER]>,
    /// The dot product of each pair of `v`.
    overlaps: [[f32; TOGETHER]; TOGETHER],
    /// The sign of each reflection's column, which makes the diagonal of R positive.
    signs: [f32; TOGETHER],
}

impl Reflections {
    /// The reflections from number `first` on, of `count` in all. Those past the last change nothing.
    fn new(first: usize, count: usize, len: usize, key: Key) -> Self {
        let (mut drawn, mut signs) = ([(); TOGETHER].map(|()| vec![0f64; len - first]), [0.0; TOGETHER]);
        for own in 0..TOGETHER.min(count - first) {
            let (vector, start) = (&mut drawn[own][own..], ((first + own) * len) as u32);
            vector.iter_mut().zip(start..).for_each(|(value, index)| *value = key.normal(index).into());
            let sign = vector[0].signum();
            vector[0] += sign * dot(vector, vector).sqrt().max(f64::MIN_POSITIVE.sqrt());
            let scale = (2.0 / dot(vector, vector)).sqrt();
            vector.iter_mut().for_each(|value| *value *= scale);
            signs[own] = -sign as f32;
        }
        Self {
            vectors: (0..len - first).map(|position| drawn.each_ref().map(|vector| vector[position] as f32)).collect(),
            overlaps: drawn.each_ref().map(|a| drawn.each_ref().map(|b| dot(a, b) as f32)),
            signs,
        }
    }

    /// Applies the reflections, last first, to the vectors that lie side by side in the lanes of `panel`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "counted loops are sure to be unrolled into registers")]
    fn apply<S: Simd>(&self, simd: S, panel: &mut [[S::f32s; 2]]) {
        let mut along = [[simd.splat_f32s(0.0); 2]; TOGETHER];
        for (values, factors) in panel.iter().zip(&self.vectors) {
            for own in 0..TOGETHER {
                for half in 0..2 {
                    along[own][half] = simd.mul_add_f32s(simd.splat_f32s(factors[own]), values[half], along[own][half]);
                }
            }
        }
        // A reflection sees the vectors as the later ones have left them.
        let mut steps = std::hint::black_box(along);
        for own in (0..TOGETHER).rev() {
            for half in 0..2 {
                for later in own + 1..TOGETHER {
                    let overlap = simd.splat_f32s(self.overlaps[own][later]);
                    steps[own][half] = simd.mul_add_f32s(overlap, steps[later][half], steps[own][half]);
                }
                steps[own][half] = simd.neg_f32s(steps[own][half]);
            }
        }
        for (values, factors) in panel.iter_mut().zip(&self.vectors) {
            let mut moved = *values;
            for own in 0..TOGETHER {
                for half in 0..2 {
                    moved[half] = simd.mul_add_f32s(simd.splat_f32s(factors[own]), steps[own][half], moved[half]);
                }
            }
            *values = moved;
        }
    }
}

/// Passes `count` unit vectors through all the reflections, as many at a time as two SIMD vectors have lanes. The lanes
/// do not mix, so every instruction set gives the same bits.
struct Reflect<F> {
    blocks: Vec<Reflections>,
    count: usize,
    len: usize,
    store: F,
}

impl<F: FnMut(usize, usize, f32)> WithSimd for Reflect<F> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (Self { blocks, count, len, mut store }, width) = (self, 2 * S::F32_LANES);
        for first in (0..count).step_by(width) {
            let (mut panel, own) = (vec![[simd.splat_f32s(0.0); 2]; len], first..count.min(first + width));
            let values: &mut [f32] = bytemuck::cast_slice_mut(panel.as_flattened_mut());
            own.clone().for_each(|i| values[i * width + i - first] = blocks[i / TOGETHER].signs[i % TOGETHER]);
            // A reflection with a higher number than a unit vector's leaves it as it is.
            for (number, block) in blocks[..own.end.div_ceil(TOGETHER)].iter().enumerate().rev() {
                block.apply(simd, &mut panel[number * TOGETHER..]);
            }
            for (position, values) in panel.iter().enumerate() {
                own.clone()
                    .zip(bytemuck::cast_slice(values))
                    .for_each(|(vector, &value)| store(vector, position, value));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn orthogonal_matrices_are_orthogonal_along_their_shorter_side() {
        for (rows, columns) in [(7, 3), (3, 7), (5, 5), (SMALL + 3, SMALL + 3), (SMALL + 1, 600), (600, SMALL + 9)] {
            let mut matrix = vec![0.0; rows * columns];
            orthogonal(&mut matrix, columns, 2.0, Key::new(1));
            let at = |vector: usize, i: usize| {
                matrix[if rows >= columns { i * columns + vector } else { vector * columns + i }]
            };
            let count = rows.min(columns);
            for a in (0..count).rev().step_by(count / 20 + 1) {
                for b in 0..count {
                    let dot: f32 = (0..rows.max(columns)).map(|i| at(a, i) * at(b, i)).sum();
                    assert!((dot - if a == b { 4.0 } else { 0.0 }).abs() < 2e-5, "{dot} in {rows} x {columns}");
                }
            }
        }
    }

    /// The trace of a uniform orthogonal matrix is standard normal.
    #[test]
    fn reflections_favour_no_direction() {
        let (side, mut matrix) = (SMALL + 1, vec![0.0; (SMALL + 1).pow(2)]);
        orthogonal(&mut matrix, side, 1.0, Key::new(2));
        assert!(matrix.iter().step_by(side + 1).sum::<f32>().abs() < 4.0);
        assert!(matrix.iter().all(|value| value.abs() < 6.0 / (side as f32).sqrt()));
    }
}
