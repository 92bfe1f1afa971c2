//! Transposition, which lets a weight's gradient use the same inner loop as the forward product, and turns a table's
//! rows into features.

use pulp::Simd;

/// The side of the squares that are transposed in registers.
pub(super) const BLOCK: usize = 8;

/// Writes `target[column * pitch + row] = source[row * columns + column]`. Rows and columns come in whole [`BLOCK`]s.
#[inline(always)]
pub(super) fn transpose<S: Simd>(_: S, source: &[f32], columns: usize, target: &mut [f32], pitch: usize) {
    let rows = source.len() / columns;
    assert!(rows <= pitch && target.len() == columns * pitch && (rows | columns).is_multiple_of(BLOCK));
    #[cfg(target_arch = "x86_64")]
    if S::F32_LANES >= 8 {
        for row in (0..rows).step_by(BLOCK) {
            for column in (0..columns).step_by(BLOCK) {
                // SAFETY: on x86-64, `pulp` gives vectors of 8 or more lanes only where AVX2 is present. The assertion
                // above makes both sides multiples of 8 that fit the slices, so the 8 × 8 block is in bounds.
                unsafe {
                    block(
                        source.as_ptr().add(row * columns + column),
                        columns,
                        target.as_mut_ptr().add(column * pitch + row),
                        pitch,
                    )
                };
            }
        }
        return;
    }
    for (row, values) in source.chunks_exact(columns).enumerate() {
        target[row..].iter_mut().step_by(pitch).zip(values).for_each(|(target, value)| *target = *value);
    }
}

/// Transposes 8 × 8 values, as two pairs of 4 × 4 that the loads have put side by side.
///
/// # Safety
/// The CPU must have AVX, and each pointer must be valid for 8 rows of 8 values at its stride.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn block(source: *const f32, source_stride: usize, target: *mut f32, target_stride: usize) {
    use std::arch::x86_64::{
        _mm256_loadu2_m128, _mm256_shuffle_ps, _mm256_storeu_ps, _mm256_unpackhi_ps, _mm256_unpacklo_ps,
    };
    for half in [0, 4] {
        // SAFETY: the caller has checked for AVX. The loads read values `half..half + 4` of rows 0 to 7, and the stores
        // write 8 values to rows `half..half + 4`, all inside the two blocks. None needs alignment.
        unsafe {
            let at = |row: usize| source.add(row * source_stride + half);
            let (a, b) = (_mm256_loadu2_m128(at(4), at(0)), _mm256_loadu2_m128(at(5), at(1)));
            let (c, d) = (_mm256_loadu2_m128(at(6), at(2)), _mm256_loadu2_m128(at(7), at(3)));
            let pairs = [
                (_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d)),
                (_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d)),
            ];
            for (index, (upper, lower)) in pairs.into_iter().enumerate() {
                let row = target.add((half + 2 * index) * target_stride);
                _mm256_storeu_ps(row, _mm256_shuffle_ps::<0x44>(upper, lower));
                _mm256_storeu_ps(row.add(target_stride), _mm256_shuffle_ps::<0xee>(upper, lower));
            }
        }
    }
}
