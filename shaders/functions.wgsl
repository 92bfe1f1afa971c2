// The elementwise functions that every kernel may call.
//
// WGSL leaves its own functions undefined outside their domains, and for infinities and NaN, and drivers do differ there.
// These give what the CPU back end gives, apart from rounding and from subnormal numbers, which a GPU may take for zero.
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

// eˣ. It becomes 0 and infinity at the same bounds as on the CPU, just within which the result is a normal number.
fn checked_exp(x: f32) -> f32 {
    let bits = select(select(bitcast<u32>(exp(x)), 0u, x < -87.0), INFINITY_BITS, x > 88.37);
    return bitcast<f32>(select(bits, NAN_BITS, is_nan(x)));
}

// Completes a function that WGSL defines only for a positive and finite `x`, where it has given `result`. Zero gives the
// bits `at_zero`, infinity gives infinity, and anything else gives NaN.
fn if_positive(result: f32, x: f32, at_zero: u32) -> f32 {
    let bits = bitcast<u32>(x);
    let other = select(NAN_BITS, INFINITY_BITS, bits == INFINITY_BITS);
    return bitcast<f32>(select(at_zero, select(other, bitcast<u32>(result), bits < INFINITY_BITS), is_true(x)));
}

fn checked_log(x: f32) -> f32 {
    return if_positive(log(x), x, INFINITY_BITS | SIGN_BIT);
}

fn checked_sqrt(x: f32) -> f32 {
    return if_positive(sqrt(x), x, bitcast<u32>(x));
}

// WGSL's division is undefined for divisors past 2¹²⁶, which is about e⁸⁷.
fn sigmoid(x: f32) -> f32 {
    return select(select(0.0, 1.0 / (1.0 + exp(-clamp(x, -87.0, 87.0))), x > -87.0), x, is_nan(x));
}

fn softplus(x: f32) -> f32 {
    let small = checked_exp(-abs(x));
    return greater(x, 0.0) + select(log(1.0 + small), small * (1.0 - 0.5 * small), small < 1e-3);
}

// The sine of `x` plus some quarter turns, for |x| up to 10⁷. WGSL's own may be off by 2⁻¹¹ between −π and π, and by any
// amount beyond.
fn turned_sine(x: f32, quarters: u32) -> f32 {
    // π / 2 is taken in three parts. The first two have at most 12 digits, so their products with the `halves` are exact.
    let turns = round(x * 0.63661977);
    let part = halves(turns);
    var r = opaque(x - part.x * 1.5703125, 1u);
    r = opaque(r - part.x * 4.837512969970703e-4, 1u);
    r = opaque(r - part.y * 1.5703125, 1u);
    r = opaque(r - part.y * 4.837512969970703e-4, 1u) - turns * 7.549789948768648e-8;
    let s = r * r;
    let odd = 1.0 / 120.0 - s * (1.0 / 5040.0 - s * (1.0 / 362880.0 - s / 39916800.0));
    let even = 1.0 / 720.0 - s * (1.0 / 40320.0 - s * (1.0 / 3628800.0 - s / 479001600.0));
    let sine = r * (1.0 - s * (1.0 / 6.0 - s * odd));
    let cosine = 1.0 - s * (0.5 - s * (1.0 / 24.0 - s * even));
    let quadrant = bitcast<u32>(i32(turns)) + quarters;
    let size = clamp(select(sine, cosine, (quadrant & 1u) != 0u), -1.0, 1.0);
    return bitcast<f32>(select(NAN_BITS, bitcast<u32>(size) ^ ((quadrant & 2u) << 30u), is_finite(x)));
}

// Two numbers of 12 binary digits each that add up to `x`. WGSL's `fma` may round its product, but the product of two such
// numbers needs no rounding.
fn halves(x: f32) -> vec2<f32> {
    let high = bitcast<f32>(bitcast<u32>(x) & 0xfffff000u);
    return vec2(high, opaque(x - high, 1u));
}

// a − b · c, where `b` and `c` are given as their `halves`, so that the product is not rounded.
fn minus_product(a: f32, b: vec2<f32>, c: vec2<f32>) -> f32 {
    return opaque(opaque(opaque(a - b.x * c.x, 1u) - b.x * c.y, 1u) - b.y * c.x, 1u) - b.y * c.y;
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

// The quotient rounded down, and the remainder. A shader's division is inexact, so the quotient is corrected by what the
// exact remainder shows.
fn divide_down(a: f32, b: f32) -> vec2<f32> {
    let rough = floor(a / b);
    let is_number = is_finite(rough) & is_finite(b);
    let left = opaque(minus_product(a, halves(rough), halves(b)), 1u);
    // A small quotient is off by one at most. A large one may be off by more, which a second division finds.
    let more = select(0.0, floor(left / b), abs(rough) > 2e6);
    let rest = opaque(minus_product(left, halves(more), halves(b)), 1u);
    // The sign of a quotient is sure, so one of −1 is never too low.
    let error = f32((rest * sign(b) >= abs(b)) & (rough != -1.0)) - f32(rest * sign(b) < 0.0);
    let quotient = select(rough, rough + opaque(more + error, 1u), is_number);
    return vec2(quotient, bitcast<f32>(select(NAN_BITS, bitcast<u32>(rest - error * b), is_number)));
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
