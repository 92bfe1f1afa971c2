//! Moves features of a slice's rows between a column of the table, where rows lie one after another, and a kernel.

use pulp::{Simd, WithSimd};

use super::LANES;
use super::frame::Frame;
use super::math::pick;
use super::registers::TILE;
use super::transpose::{BLOCK, transpose};
use crate::shape::Lead;
use crate::table::{Column, Dtype};

/// 2³¹, the first number that is past an `i32`.
const PAST_I32: f32 = 2_147_483_648.0;

/// Whether a slice's rows follow one another in the table, as they do while acting.
#[inline(always)]
fn is_consecutive(frame: &Frame) -> bool {
    frame.minibatch.order.is_none() && frame.size.time == 1
}

/// Reads a feature of a column into `out`, as `f32`. The padding after the rows becomes zeros.
///
/// # Safety
/// The frame must be valid (see [`Frame`]) and its rows numbered. The running kernel must read this feature of the
/// column for the rows of `lead`, and `out` must be as long as their stride.
#[inline(always)]
pub(super) unsafe fn read(frame: &Frame, lead: Lead, Column(column): Column, feature: usize, out: &mut [f32]) {
    let ((dtype, width), start) = (frame.layout.formats[column], frame.columns[column].0);
    // What earlier lines have left there would be computed on again at each run, and can end up subnormal, and slow.
    if let Some(last) = out.last_chunk_mut() {
        *last = [0.0; LANES];
    }
    // SAFETY: row numbers are below the table's count, and the feature is below the column's width. No program writes
    // a column that it reads.
    unsafe {
        match dtype {
            Dtype::F32 => read_as(frame, lead, (start.cast::<f32>().add(feature), width), out, |x| x),
            Dtype::I32 => read_as(frame, lead, (start.cast::<i32>().add(feature), width), out, |x| x as f32),
            Dtype::U8 => read_as(frame, lead, (start.cast::<u8>().add(feature), width), out, f32::from),
        }
    }
}

/// # Safety
/// As for [`read`]. `first` must be the feature's place in the table's first row, and `width` the distance between rows.
#[inline(always)]
unsafe fn read_as<T: Copy>(
    frame: &Frame,
    lead: Lead,
    (first, width): (*mut T, usize),
    out: &mut [f32],
    convert: impl Fn(T) -> f32,
) {
    // SAFETY: every place that is read is that of one of the slice's rows, which the caller guarantees to be readable.
    unsafe {
        let rows = frame.rows(lead);
        let whole = if width == 1 && is_consecutive(frame) { rows.len() / LANES * LANES } else { 0 };
        for (index, vector) in out[..whole].as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
            let values = first.add(rows[0] as usize + index * LANES).cast::<[T; LANES]>().read_unaligned();
            for lane in 0..LANES {
                vector[lane] = convert(values[lane]);
            }
        }
        for (out, &row) in out[whole..].iter_mut().zip(&rows[whole..]) {
            *out = convert(first.add(row as usize * width).read());
        }
    }
}

/// Reads consecutive features of a column at once, which is several times faster than a [`read`] for each. Only
/// [`ReadMany::new`] makes one.
pub(super) struct ReadMany<'a> {
    frame: &'a Frame<'a>,
    lead: Lead,
    column: usize,
    first: usize,
    out: &'a mut [f32],
}

impl<'a> ReadMany<'a> {
    /// For as many features, from `first` on, as fill `out`. They must be whole [`BLOCK`]s, and fit a [`TILE`].
    ///
    /// # Safety
    /// As for [`read`], for each of the features.
    #[inline(always)]
    pub unsafe fn new(frame: &'a Frame, lead: Lead, Column(column): Column, first: usize, out: &'a mut [f32]) -> Self {
        Self { frame, lead, column, first, out }
    }

    /// Fills `staged` with each row's features, side by side.
    #[inline(always)]
    fn stage<T: Copy>(&self, staged: &mut [f32], features: usize, convert: impl Fn(T) -> f32) {
        let (width, start) = (self.frame.layout.formats[self.column].1, self.frame.columns[self.column].0.cast::<T>());
        // SAFETY: by the terms of `new`, the rows are numbered and these features of theirs can be read. Each caller
        // gives the column's own type.
        unsafe {
            for (index, &row) in self.frame.rows(self.lead).iter().enumerate() {
                let values = start.add(row as usize * width + self.first).cast::<[T; BLOCK]>();
                for (at, block) in
                    staged[index * features..][..features].as_chunks_mut::<BLOCK>().0.iter_mut().enumerate()
                {
                    // Keeps the compiler from vectorising this loop as well, which it does with gathers.
                    std::hint::black_box(());
                    let values = values.add(at).read_unaligned();
                    for lane in 0..BLOCK {
                        block[lane] = convert(values[lane]);
                    }
                }
            }
        }
    }
}

impl WithSimd for ReadMany<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (mut staged, stride) = ([0.0; TILE], self.frame.stride(self.lead));
        let (staged, features) = (&mut staged[..self.out.len()], self.out.len() / stride);
        match self.frame.layout.formats[self.column].0 {
            Dtype::F32 => self.stage(staged, features, |x: f32| x),
            Dtype::I32 => self.stage(staged, features, |x: i32| x as f32),
            Dtype::U8 => self.stage(staged, features, |x: u8| f32::from(x)),
        }
        transpose(simd, staged, features, self.out, stride);
    }
}

/// Writes `values` to a feature of a column. In a column of integers, NaN becomes `i32::MIN`.
///
/// # Safety
/// The frame must be valid (see [`Frame`]) and its rows numbered. The running kernel must write this feature of the
/// column for the rows of `lead`, and `values` must be as long as their stride.
#[inline(always)]
pub(super) unsafe fn write(frame: &Frame, lead: Lead, Column(column): Column, feature: usize, values: &[f32]) {
    let ((dtype, width), start) = (frame.layout.formats[column], frame.columns[column].0);
    // SAFETY: row numbers are below the table's count, and the feature is below the column's width. Recording refuses
    // writes to bytes, so the column holds words. The shuffle is one to one, so no other slice has these rows.
    unsafe {
        let (first, rows) = (start.add(feature), frame.rows(lead));
        let is_run = width == 1 && is_consecutive(frame);
        for (rows, values) in rows.chunks(LANES).zip(values.as_chunks::<LANES>().0) {
            let mut words = [0; LANES];
            if dtype == Dtype::F32 {
                words = bytemuck::cast(*values);
            } else {
                for lane in 0..LANES {
                    words[lane] = integer(values[lane]) as u32;
                }
            }
            if is_run && rows.len() == LANES {
                first.add(rows[0] as usize).cast::<[u32; LANES]>().write_unaligned(words);
            } else {
                for (&row, &word) in rows.iter().zip(&words) {
                    first.add(row as usize * width).write(word);
                }
            }
        }
    }
}

/// `value as i32`, but with `i32::MIN` for NaN, and written so that it vectorises.
#[inline(always)]
fn integer(value: f32) -> i32 {
    let within = pick(value > -PAST_I32, pick(value < PAST_I32, value, 0.0), -PAST_I32);
    // SAFETY: `within` is a number from −2³¹ up to, but not including, 2³¹.
    let whole = unsafe { within.to_int_unchecked() };
    if value >= PAST_I32 { i32::MAX } else { whole }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_rounded_towards_zero_and_saturate() {
        for value in [0.0, -0.9, 1.5, -7.5, 16_777_216.0, PAST_I32, -PAST_I32, 3e9, -3e9, f32::INFINITY, -f32::INFINITY]
        {
            assert_eq!(integer(value), value as i32);
        }
        assert_eq!(integer(f32::NAN), i32::MIN);
    }
}
