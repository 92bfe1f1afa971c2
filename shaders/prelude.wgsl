// The declarations and functions that every kernel starts with.
//
// The host adds one binding for each page of memory, `page0` and on, and fills in the placeholders of a kernel. Pages
// are arrays of `u32`, since they also hold bytes and integers whose bits must not be treated as floats.

// The values that change from one minibatch to the next. `Minibatch` in the host's `backend.rs` explains the fields.
struct Minibatch {
    noise: vec2<u32>,
    order: vec2<u32>,
    shuffled: u32,
    first_unit: u32,
    shard: u32,
    units: u32,
    first_row: u32,
}

@group(0) @binding(0) var<uniform> minibatch: Minibatch;

// The offsets and sizes of this dispatch's operands. They are kept out of the source so that steps which differ only in
// them share a pipeline.
@group(0) @binding(1) var<uniform> arguments: array<vec4<u32>, 64>;

fn argument(index: u32) -> u32 {
    return arguments[index / 4u][index % 4u];
}

// The bound of a loop that only hardware should unroll. A software driver makes many instructions of each access to
// memory, and would take twice as long to compile. `shuffled` is 0 or 1, which its compiler cannot know.
fn rounds(count: u32) -> u32 {
    return count + select(minibatch.shuffled >> 4u, 0u, $is_hardware);
}

// A workgroup's number in one linear order. The host folds that order into two dimensions, to fit the limit on each.
fn workgroup_number(id: vec3<u32>, count: vec3<u32>) -> u32 {
    return id.y * count.x + id.x;
}

// The sequences of the minibatch that a workgroup of `slices.wgsl` is working on. Any other kernel sees them all.
struct Slice {
    first: u32,
    len: u32,
    // The workgroup's number, which is that of its part of each total.
    part: u32,
    // Whether an earlier slice has already written that part.
    is_later: bool,
}

var<private> slice = Slice(0u, 0xffffffffu, 0u, false);

// The row of the table that a step of one of the slice's sequences comes from. `size` holds the length of a sequence,
// and the number of rows in one step of the table.
fn table_row(step: u32, sequence: u32, size: vec2<u32>) -> u32 {
    var unit = minibatch.first_unit + minibatch.shard + slice.first + sequence;
    if minibatch.shuffled != 0u {
        unit = shuffle(unit);
    }
    return (unit / size.y * size.x + step) * size.y + unit % size.y;
}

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

fn softplus(x: f32) -> f32 {
    let small = exp(-abs(x));
    return greater(x, 0.0) + select(log(1.0 + small), small * (1.0 - 0.5 * small), small < 1e-3);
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
    let signed = bitcast<u32>(angle) | (bitcast<u32>(y) & 0x80000000u);
    return bitcast<f32>(select(signed, NAN_BITS, is_nan(x) | is_nan(y)));
}

// The functions from here to `rank_of` must match those in the player's `exact.rs`, which explains them.
const NAN_BITS = 0x7fc00000u;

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

// The quotient rounded down, and the remainder. A shader's division is inexact, so integers are divided as such, and a
// quotient of other numbers is corrected if the remainder shows it to be off by one.
fn divide_down(a: f32, b: f32) -> vec2<f32> {
    if is_finite(a) & is_finite(b) & is_true(b) & (a == floor(a)) & (b == floor(b)) & (max(abs(a), abs(b)) < 2e9) {
        let size = i32(u32(abs(a)) / u32(abs(b)));
        let towards_zero = select(size, -size, (a < 0.0) != (b < 0.0));
        let quotient = towards_zero - i32((towards_zero * i32(b) != i32(a)) & ((a < 0.0) != (b < 0.0)));
        return vec2(f32(quotient), f32(i32(a) - quotient * i32(b)));
    }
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

// The functions from here on must match those in the host's `random.rs`, which explains them.
fn threefry_rounds(start: vec2<u32>, rotations: vec4<u32>, key: vec2<u32>, count: u32) -> vec2<u32> {
    var x = threefry_round(start, rotations.x);
    x = threefry_round(x, rotations.y);
    x = threefry_round(x, rotations.z);
    return threefry_round(x, rotations.w) + key + vec2(0u, count);
}

fn threefry_round(x: vec2<u32>, rotation: u32) -> vec2<u32> {
    let a = x.x + x.y;
    return vec2(a, ((x.y << rotation) | (x.y >> (32u - rotation))) ^ a);
}

fn uniform_at(row: u32, stream: u32) -> f32 {
    return uniform_of(minibatch.noise, row, stream);
}

fn uniform_of(noise: vec2<u32>, row: u32, stream: u32) -> f32 {
    return (f32(threefry(noise, vec2(row, stream)).x >> 9u) + 0.5) / 8388608.0;
}

fn threefry(noise: vec2<u32>, counter: vec2<u32>) -> vec2<u32> {
    let key = vec3(noise, noise.x ^ noise.y ^ 0x1bd11bdau);
    let odd = vec4(13u, 15u, 26u, 6u);
    let even = vec4(17u, 29u, 16u, 24u);
    var x = threefry_rounds(counter + key.xy, odd, key.yz, 1u);
    x = threefry_rounds(x, even, key.zx, 2u);
    x = threefry_rounds(x, odd, key.xy, 3u);
    x = threefry_rounds(x, even, key.yz, 4u);
    return threefry_rounds(x, odd, key.zx, 5u);
}

fn mix_bits(start: u32) -> u32 {
    var x = (start ^ (start >> 16u)) * 0x7feb352du;
    x = (x ^ (x >> 15u)) * 0x846ca68bu;
    return x ^ (x >> 16u);
}

fn shuffle(start: u32) -> u32 {
    let bits = max(32u - countLeadingZeros(minibatch.units - 1u), 4u);
    let low_bits = bits / 2u;
    let masks = (vec2(1u) << vec2(low_bits, bits - low_bits)) - 1u;
    var index = start;
    loop {
        var low = index & masks.x;
        var high = index >> low_bits;
        for (var turn = 0u; turn < rounds(4u); turn++) {
            let key = minibatch.order + turn * 0x9e3779b9u;
            low = (low + mix_bits(high ^ key.x)) & masks.x;
            high = (high + mix_bits(low ^ key.y)) & masks.y;
        }
        index = (high << low_bits) | low;
        if index < minibatch.units {
            break;
        }
    }
    return index;
}
