// The elementwise functions that every kernel may call.
//
// WGSL leaves its own functions undefined outside their domains, and for infinities and NaN, and drivers do differ there.
// These give what the CPU back end gives.
//
// None of them branches. One kernel can make a hundred calls, and if each branched, SwiftShader would take many minutes and
// gigabytes to compile it.

const NAN_BITS = 0x7fc00000u;
const INFINITY_BITS = 0x7f800000u;
const SIGN_BIT = 0x80000000u;

// A shader's compiler may assume that values are finite, so `is_nan` and `is_finite` look at the bits.
fn is_nan(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}

fn is_finite(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7f800000u) != 0x7f800000u;
}

// A constant from its bits, since one that is not finite cannot be written as a literal.
fn from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

// Whether `x` is not zero. NaN counts as true, as it does on the CPU.
fn is_true(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) != 0u;
}

// Returns `x` in a way that the driver's compiler cannot see through. Drivers simplify as if all values were finite, so
// that `x * 0`, `x - x` or `exp(log(x))` would lose a NaN. `shuffled` is 0 or 1, so the mask is always 0.
// `operand` is 1 or 2, which keeps the compiler from seeing that the two operands of one operation are the same.
fn opaque(x: f32, operand: u32) -> f32 {
    return bitcast<f32>(bitcast<u32>(x) ^ (minibatch.shuffled >> operand));
}

// The minimum of two values; NaN if either is NaN.
fn lesser(a: f32, b: f32) -> f32 {
    return select(b, a, is_nan(a) | ((a < b) & !is_nan(b)));
}

// The maximum of two values; NaN if either is NaN.
fn greater(a: f32, b: f32) -> f32 {
    return select(b, a, is_nan(a) | ((a > b) & !is_nan(b)));
}

fn sum(a: f32, b: f32) -> f32 {
    return a + b;
}

// tanh with its argument clamped, since some drivers compute it from exponentials that overflow.
fn bounded_tanh(x: f32) -> f32 {
    return select(tanh(clamp(x, -10.0, 10.0)), x, is_nan(x));
}

fn exp_of(x: f32) -> f32 {
    let bits = select(select(bitcast<u32>(exp(x)), 0u, x < -87.0), INFINITY_BITS, x > 88.37);
    return bitcast<f32>(select(bits, NAN_BITS, is_nan(x)));
}

// `result` for a positive and finite `x`, `at_zero` for zero, infinity for infinity, and otherwise NaN.
fn of_positive(result: f32, x: f32, at_zero: u32) -> f32 {
    let bits = bitcast<u32>(x);
    let other = select(NAN_BITS, INFINITY_BITS, bits == INFINITY_BITS);
    return bitcast<f32>(select(at_zero, select(other, bitcast<u32>(result), bits < INFINITY_BITS), is_true(x)));
}

fn log_of(x: f32) -> f32 {
    return of_positive(log(x), x, INFINITY_BITS | SIGN_BIT);
}

fn sqrt_of(x: f32) -> f32 {
    return of_positive(sqrt(x), x, 0u);
}

fn sigmoid(x: f32) -> f32 {
    return select(select(0.0, 1.0 / (1.0 + exp(-clamp(x, -80.0, 80.0))), x > -80.0), x, is_nan(x));
}

fn softplus(x: f32) -> f32 {
    let small = exp_of(-abs(x));
    return greater(x, 0.0) + select(log(1.0 + small), small * (1.0 - 0.5 * small), small < 1e-3);
}

// sin(x + phase · π), by the series in the host's `cpu/math.rs`. WGSL's own may be off by 2⁻¹¹ between −π and π, and by any
// amount beyond. The first part of π has so few digits that its multiples are exact without a fused multiply-add.
fn sin_half_turns(x: f32, phase: f32) -> f32 {
    let turns = round(x * 0.31830989 + phase);
    let n = opaque(turns - phase, 1u);
    let r = clamp(opaque(x - n * 3.140625, 1u) - n * 9.6765359e-4, -1.6, 1.6);
    let s = r * r;
    let sine = r * (1.0 - s * (1.0 / 6.0 - s * (1.0 / 120.0 - s * (1.0 / 5040.0 - s * (1.0 / 362880.0 - s / 39916800.0)))));
    return bitcast<f32>(select(NAN_BITS, bitcast<u32>(sine) ^ (bitcast<u32>(i32(turns)) << 31u), is_finite(x)));
}

// The angle of the point (x, y), as the host's `cpu/math.rs` computes it. WGSL's own is coarse, and undefined on the axes.
fn angle_of(y: f32, x: f32) -> f32 {
    let rise = abs(y);
    let run = abs(x);
    let slope = select(min(rise, run) / max(rise, run), f32(is_true(run)), bitcast<u32>(rise) == bitcast<u32>(run));
    let is_far = slope > 0.41421357;
    let t = select(slope, (slope - 1.0) / (slope + 1.0), is_far);
    let s = t * t;
    let tail = 1.0 / 9.0 - s * (1.0 / 11.0 - s * (1.0 / 13.0 - s / 15.0));
    var angle = t * (1.0 - s * (1.0 / 3.0 - s * (0.2 - s * (1.0 / 7.0 - s * tail)))) + select(0.0, 0.78539816, is_far);
    angle = select(angle, 1.57079633 - angle, rise > run);
    angle = select(angle, 3.14159265 - angle, bitcast<i32>(x) < 0);
    let signed = bitcast<u32>(angle) | (bitcast<u32>(y) & SIGN_BIT);
    return bitcast<f32>(select(signed, NAN_BITS, is_nan(x) | is_nan(y)));
}

// The functions from here to `rank_of` must match those in the player's `exact.rs`, which explains them.
fn is_integer(x: f32) -> bool {
    return is_finite(x) & (x == floor(x)) & (x >= -16777216.0) & (x < 16777216.0);
}

// The result of a bit function of `a` and `b`, or NaN unless both are integers within the limit.
fn of_integers(result: i32, a: f32, b: f32) -> f32 {
    return bitcast<f32>(select(NAN_BITS, bitcast<u32>(f32(result)), is_integer(a) & is_integer(b)));
}

// The result of a shift by `b`, which must not be negative.
fn of_shift(result: i32, a: f32, b: f32) -> f32 {
    return of_integers(result, a, select(b, 0.5, b < 0.0));
}

// The quotient rounded down, and the remainder. A shader's division is inexact, so integers are divided as such.
fn divide_down(a: f32, b: f32) -> vec2<f32> {
    let are_whole = is_finite(a) & is_finite(b) & (a == floor(a)) & (b == floor(b));
    return select(divide_reals(a, b), divide_integers(a, b), are_whole & is_true(b) & (max(abs(a), abs(b)) < 2e9));
}

fn divide_integers(a: f32, b: f32) -> vec2<f32> {
    let size = i32(u32(abs(a)) / u32(abs(b)));
    let towards_zero = select(size, -size, (a < 0.0) != (b < 0.0));
    let quotient = towards_zero - i32((towards_zero * i32(b) != i32(a)) & ((a < 0.0) != (b < 0.0)));
    return vec2(f32(quotient), f32(i32(a) - quotient * i32(b)));
}

// The quotient is corrected if the remainder shows it to be off by one.
fn divide_reals(a: f32, b: f32) -> vec2<f32> {
    let quotient = floor(a / b);
    let rest = fma(-b, quotient, a);
    let is_number = is_finite(quotient) & is_finite(b);
    // The sign of a quotient is sure, so one of −1 is never too low.
    let is_low = (rest * sign(b) >= abs(b)) & (quotient != -1.0);
    let error = select(0.0, f32(is_low) - f32(rest * sign(b) < 0.0), is_number & (abs(quotient) < 8e6));
    return vec2(quotient + error, bitcast<f32>(select(NAN_BITS, bitcast<u32>(rest - error * b), is_number)));
}

// The place that an index picks on an axis of `len`, or `len` if the index is bad.
fn place_of(bits: u32, len: u32) -> u32 {
    let index = bitcast<f32>(bits);
    return select(len, u32(index), is_finite(index) & (index == floor(index)) & (index >= 0.0) & (index < f32(len)));
}

// A key that is the lower the greater the value is, and lowest for NaN.
fn rank_of(given: u32) -> u32 {
    let bits = select(given, 0u, given == 0x80000000u);
    return select(select(0x7fffffffu - bits, bits, bits >= 0x80000000u), 0u, (bits & 0x7fffffffu) > 0x7f800000u);
}

// The bits that an integer column stores for `x`. NaN becomes the least `i32`, as it does on the CPU.
fn to_integer(x: f32) -> u32 {
    return select(bitcast<u32>(i32(x)), 0x80000000u, is_nan(x));
}
