//! The CPU's elementwise functions, written without branches or library calls so that loops over them vectorise.
//! Constant folding in the compiler uses them too.
//!
//! The polynomials are truncated Taylor series, on ranges where they are exact to about an `f32`'s last digit. The
//! exception is tanh, which is a minimax rational function with a relative error of 2·10⁻⁸ for |x| up to 9.

use std::f32::consts::{FRAC_1_PI, FRAC_PI_2, FRAC_PI_4, LOG2_E, SQRT_2};

use crate::exact;
use crate::op::{Binary, Unary};
use crate::random::Key;

/// ln 2 in two parts. The first has so few digits that its small multiples are exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
/// π in two parts: the nearest `f32`, and the remainder.
const PI: [f32; 2] = [std::f32::consts::PI, -8.742_278e-8];
/// 1.5 · 2²³. Adding it to a small number rounds that number to an integer, which is left in the sum's low bits.
const ROUND: f32 = 12_582_912.0;

impl Unary {
    #[inline(always)]
    pub(crate) fn apply(self, x: f32) -> f32 {
        match self {
            Self::Copy => x,
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Exp => exp(x),
            Self::Log => log(x),
            Self::Sqrt => x.sqrt(),
            Self::Tanh => tanh(x),
            Self::Sigmoid => 1.0 / (1.0 + exp(-x)),
            Self::Relu => pick(x < 0.0, 0.0, x),
            Self::Softplus => pick(x < 0.0, 0.0, x) + log_1p(exp(-x.abs())),
            Self::Sin => sin_half_turns(x, 0.0),
            Self::Cos => sin_half_turns(x, 0.5),
            Self::Floor => x.floor(),
            Self::Finite => pick(x.is_finite(), 1.0, 0.0),
            Self::BitCount => exact::bit_count(x),
        }
    }
}

impl Binary {
    #[inline(always)]
    pub(crate) fn apply(self, a: f32, b: f32) -> f32 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Min => pick((a < b) | a.is_nan(), a, b),
            Self::Max => pick((a > b) | a.is_nan(), a, b),
            Self::Less => pick(a < b, 1.0, 0.0),
            Self::LessEqual => pick(a <= b, 1.0, 0.0),
            Self::Equal => pick(a == b, 1.0, 0.0),
            Self::Gate => pick(b > 0.0, a, 0.0),
            Self::TanhSlope => a * b.mul_add(-b, 1.0),
            Self::Draw => Key([0, 0]).uniform(a.to_bits(), b.to_bits()),
            Self::Atan2 => atan2(a, b),
            Self::FloorDiv => exact::floor_div(a, b),
            Self::Remainder => exact::remainder(a, b),
            Self::BitAnd => exact::bit_and(a, b),
            Self::BitOr => exact::bit_or(a, b),
            Self::BitXor => exact::bit_xor(a, b),
            Self::ShiftLeft => exact::shift_left(a, b),
            Self::ShiftRight => exact::shift_right(a, b),
            Self::WrappingAdd => exact::wrapping_add(a, b),
            Self::WrappingMul => exact::wrapping_mul(a, b),
        }
    }
}

/// Chooses between two values that are both computed already, which compiles to a vector select.
#[inline(always)]
pub(super) fn pick(condition: bool, then: f32, otherwise: f32) -> f32 {
    if condition { then } else { otherwise }
}

/// Evaluates a polynomial whose coefficients run from the highest power down.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[0];
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// eˣ as `scale · (1 + rest)`, where the scale is a power of two.
#[inline(always)]
fn exp_parts(x: f32) -> (f32, f32) {
    let rounded = x.mul_add(LOG2_E, ROUND);
    let n = rounded - ROUND;
    let r = n.mul_add(-LN_2[1], n.mul_add(-LN_2[0], x));
    let series = polynomial(r, [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0]);
    (f32::from_bits((rounded.to_bits() << 23).wrapping_add(1f32.to_bits())), r * series)
}

#[inline(always)]
fn exp(x: f32) -> f32 {
    let (scale, rest) = exp_parts(x);
    pick(x < -87.0, 0.0, pick(x > 88.37, f32::INFINITY, scale.mul_add(rest, scale)))
}

#[inline(always)]
fn tanh(x: f32) -> f32 {
    let x = clamp(x, 9.1);
    let above = polynomial(x * x, [1.341_982_3e-8, 2.066_126_2e-5, 0.003_498_996_1, 0.133_839_8, 1.0]);
    let below = polynomial(x * x, [7.804_729_3e-7, 3.291_038_4e-4, 0.025_890_207, 0.467_173, 1.0]);
    clamp(x * above / below, 1.0)
}

/// Limits `x` to ±`bound`. NaN stays NaN.
#[inline(always)]
fn clamp(x: f32, bound: f32) -> f32 {
    let x = pick(bound < x, bound, x);
    pick(-bound > x, -bound, x)
}

/// log((1 + s) / (1 − s)), for |s| up to a third.
#[inline(always)]
fn log_ratio(s: f32) -> f32 {
    s * polynomial(s * s, [2.0 / 13.0, 2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0])
}

/// log(1 + x), for `x` from 0 to 1.
#[inline(always)]
fn log_1p(x: f32) -> f32 {
    log_ratio(x / (2.0 + x))
}

#[inline(always)]
fn log(x: f32) -> f32 {
    let subnormal = x < f32::MIN_POSITIVE;
    let bits = pick(subnormal, x * 8_388_608.0, x).to_bits() as i32;
    let exponent = bits.wrapping_sub((SQRT_2 / 2.0).to_bits() as i32) >> 23;
    let mantissa = f32::from_bits(bits.wrapping_sub(exponent << 23) as u32);
    let n = exponent as f32 - pick(subnormal, 23.0, 0.0);
    let finite = n.mul_add(LN_2[0], n.mul_add(LN_2[1], log_ratio((mantissa - 1.0) / (mantissa + 1.0))));
    pick(x > 0.0, pick(x == f32::INFINITY, x, finite), pick(x == 0.0, f32::NEG_INFINITY, f32::NAN))
}

/// sin(x + phase · π). It is accurate for |x| up to 10⁷, and stays between −1 and 1 beyond that.
#[inline(always)]
fn sin_half_turns(x: f32, phase: f32) -> f32 {
    let rounded = x.mul_add(FRAC_1_PI, phase) + ROUND;
    let n = rounded - ROUND - phase;
    let r = n.mul_add(-PI[1], n.mul_add(-PI[0], x));
    let series = [1.0 / 6.227_021e9, -1.0 / 39_916_800.0, 1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0, 1.0];
    f32::from_bits(clamp(r * polynomial(r * r, series), 1.0).to_bits() ^ rounded.to_bits() << 31)
}

/// The angle of the point (x, y). `shaders/functions.wgsl` computes it in the same way.
#[inline(always)]
fn atan2(y: f32, x: f32) -> f32 {
    let (rise, run) = (y.abs(), x.abs());
    let is_steep = rise > run;
    let slope = pick(rise == run, pick(run == 0.0, 0.0, 1.0), pick(is_steep, run, rise) / pick(is_steep, rise, run));
    // Past tan(π / 8), the angle is measured from the diagonal.
    let is_far = slope > SQRT_2 - 1.0;
    let t = pick(is_far, (slope - 1.0) / (slope + 1.0), slope);
    let series = [-1.0 / 15.0, 1.0 / 13.0, -1.0 / 11.0, 1.0 / 9.0, -1.0 / 7.0, 1.0 / 5.0, -1.0 / 3.0, 1.0];
    let angle = t.mul_add(polynomial(t * t, series), pick(is_far, FRAC_PI_4, 0.0));
    let angle = pick(is_steep, FRAC_PI_2 - angle, angle);
    pick(x.is_sign_negative(), PI[0] - angle, angle).copysign(y)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn worst_error(function: Unary, exact: fn(f64) -> f64, floor: f64, points: impl Iterator<Item = f32>) -> f64 {
        let error = |x: f32| (f64::from(function.apply(x)) - exact(x.into())).abs() / exact(x.into()).abs().max(floor);
        points.map(error).max_by(f64::total_cmp).unwrap()
    }

    #[test]
    fn functions_are_accurate_to_a_few_last_digits() {
        let line = || (-80_000..80_000).map(|i| i as f32 * 1.003e-3);
        let decades = || (-4400..3800).map(|i| 10f64.powf(f64::from(i) / 100.0) as f32);
        assert!(worst_error(Unary::Exp, f64::exp, 0.0, line()) < 5e-7);
        assert!(worst_error(Unary::Log, f64::ln, 1e-30, decades()) < 5e-7);
        assert!(worst_error(Unary::Tanh, f64::tanh, 1e-30, line().chain(decades())) < 1e-6);
        assert!(worst_error(Unary::Softplus, |x| x.exp().ln_1p(), 0.0, line()) < 1e-6);
        assert!(worst_error(Unary::Sin, f64::sin, 1.0, line()) < 5e-7);
        assert!(worst_error(Unary::Cos, f64::cos, 1.0, line()) < 5e-7);
        for (y, x) in line().zip(line().map(|x| (7.0 * x).sin() * 50.0)) {
            let exact = f64::from(y).atan2(x.into());
            assert!((f64::from(Binary::Atan2.apply(y, x)) - exact).abs() <= 5e-7 * exact.abs(), "{y}, {x}");
        }
    }

    #[test]
    fn nan_is_never_hidden() {
        use Unary::*;
        for function in [Neg, Abs, Exp, Log, Sqrt, Tanh, Sigmoid, Relu, Softplus, Sin, Cos, Floor] {
            assert!(function.apply(f32::NAN).is_nan(), "{function:?}");
        }
        for function in [Binary::Min, Binary::Max] {
            assert!(function.apply(f32::NAN, 0.0).is_nan() && function.apply(0.0, f32::NAN).is_nan());
        }
    }
}
