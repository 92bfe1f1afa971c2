// The declarations that every kernel starts with, and its random numbers. `functions.wgsl` comes next.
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
