//! Exact arithmetic on the integers that an `f32` holds, and the rules for indices and for ordering.
//!
//! The host's `sandlot-tensor` crate includes this file too, so that its CPU back end and the player cannot differ. The
//! functions have no branches or library calls, so that loops over them vectorise.

/// The bit functions take the integers from `-LIMIT` to `LIMIT - 1`.
const LIMIT: f32 = 16_777_216.0;
const LOW_BITS: i32 = (1 << 24) - 1;

/// Applies `function` to `a` and `b` as integers. Gives NaN unless both are integers within the limit.
#[inline(always)]
fn on_integers(a: f32, b: f32, function: impl Fn(i32, i32) -> i32) -> f32 {
    let fits = |x: f32| (x == x.floor()) & (-LIMIT..LIMIT).contains(&x);
    // Adding 1.5 · 2⁵² leaves an integer in the low bits of the sum. Unlike a cast, that needs no check of its range.
    let integer = |x: f32| (f64::from(x) + 6_755_399_441_055_744.0).to_bits() as i32;
    let result = function(integer(a), integer(b)) as f32;
    if fits(a) & fits(b) { result } else { f32::NAN }
}

/// Applies a shift, whose distance must not be negative.
#[inline(always)]
fn shift(a: f32, b: f32, function: impl Fn(i32, u32) -> i32) -> f32 {
    on_integers(a, if b < 0.0 { f32::NAN } else { b }, |a, b| function(a, (b as u32).min(31)))
}

#[inline(always)]
pub fn bit_and(a: f32, b: f32) -> f32 {
    on_integers(a, b, |a, b| a & b)
}

#[inline(always)]
pub fn bit_or(a: f32, b: f32) -> f32 {
    on_integers(a, b, |a, b| a | b)
}

#[inline(always)]
pub fn bit_xor(a: f32, b: f32) -> f32 {
    on_integers(a, b, |a, b| a ^ b)
}

#[inline(always)]
pub fn bit_count(x: f32) -> f32 {
    on_integers(x, x, |x, _| (x & LOW_BITS).count_ones() as i32)
}

#[inline(always)]
pub fn shift_left(a: f32, b: f32) -> f32 {
    shift(a, b, |a, b| a << b & LOW_BITS)
}

#[inline(always)]
pub fn shift_right(a: f32, b: f32) -> f32 {
    shift(a, b, |a, b| a >> b)
}

#[inline(always)]
pub fn wrapping_add(a: f32, b: f32) -> f32 {
    on_integers(a, b, |a, b| a.wrapping_add(b) & LOW_BITS)
}

#[inline(always)]
pub fn wrapping_mul(a: f32, b: f32) -> f32 {
    on_integers(a, b, |a, b| a.wrapping_mul(b) & LOW_BITS)
}

/// ⌊a / b⌋. The quotient is taken in `f64`, where it cannot round up to an integer below 2²⁴.
#[inline(always)]
pub fn floor_div(a: f32, b: f32) -> f32 {
    (f64::from(a) / f64::from(b)).floor() as f32
}

/// a − b · ⌊a / b⌋.
#[inline(always)]
pub fn remainder(a: f32, b: f32) -> f32 {
    let (a, b) = (f64::from(a), f64::from(b));
    (a - b * (a / b).floor()) as f32
}

/// The place that an index picks on an axis of `len`, unless the index is fractional, NaN or out of range.
#[inline(always)]
pub fn place(index: f32, len: usize) -> Option<usize> {
    let place = index as i32;
    ((place as f32 == index) & ((place as u32 as usize) < len)).then_some(place as usize)
}

/// A key by which the greatest value sorts first, NaN before all, and in a tie the lower index. Its low half is the
/// index.
#[inline(always)]
pub fn rank_key(value: f32, index: usize) -> u64 {
    // Adding zero turns −0 into 0.
    let bits = (value + 0.0).to_bits();
    let descending = if bits >> 31 == 1 { bits } else { 0x7fff_ffff - bits };
    u64::from(if value.is_nan() { 0 } else { descending }) << 32 | index as u64
}

/// Moves the `count` least of some [`rank_key`]s to the front in order, and returns their indices.
#[inline(always)]
pub fn first_ranked(keys: &mut [u64], count: usize) -> impl Iterator<Item = f32> {
    keys.select_nth_unstable(count - 1);
    keys[..count].sort_unstable();
    keys[..count].iter().map(|&key| key as u32 as f32)
}
