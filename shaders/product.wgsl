// A tiled matrix product, C[m, n] = sum over k of A[m, k] * B[k, n], for dense layers, convolutions and their gradients.
//
// The host adds `product_forward.wgsl`, `product_input.wgsl` or `product_weight.wgsl`, which say what A and B are; and
// `tile_registers.wgsl` or `tile_cooperative.wgsl`, which multiply them. A `block` is a pixel, or a part of a long sum.

alias Stored = $stored;

const DEPTH = 16u;
// Lifts a gradient into the range of f16. It is a power of two, so it rounds nothing.
const SCALE = f32($scale);
// Whether C has one more row, of the sums of B's columns: a bias's gradient.
const WITH_BIAS = $with_bias;

const IMAGE = vec2($image);
const RESULT = vec2($result);
const KERNEL = vec2($kernel);
const STRIDE = vec2($stride);
const PADDING = vec2($padding);
const INPUTS = $inputs;
const OUTPUTS = $outputs;
const ROWS = $rows;
const NONE = 0xffffffffu;

fn unflatten(index: u32, size: vec2<u32>) -> vec2<u32> {
    return vec2(index / size.y, index % size.y);
}

// The pixel of the image that a tap covers for a pixel of the result. Before the edge, the subtraction wraps round.
fn covered(pixel: u32, tap: u32) -> u32 {
    let at = unflatten(pixel, RESULT) * STRIDE + unflatten(tap, KERNEL) - PADDING;
    return select(NONE, at.x * IMAGE.y + at.y, all(at < IMAGE));
}

// A workgroup's block, and the corner of its tile of C.
fn locate(workgroup: u32, tile: vec2<u32>) -> vec3<u32> {
    let tiles = (vec2($m, $n) - 1u) / tile + 1u;
    return vec3(workgroup / (tiles.x * tiles.y), unflatten(workgroup % (tiles.x * tiles.y), tiles) * tile);
}

// Which term of the sum, and which of `count` places, a thread fetches, so that its neighbours fetch what lies beside it.
fn share_out(index: u32, count: u32, terms_adjoin: bool) -> vec2<u32> {
    return select(unflatten(index, vec2(DEPTH, count)), unflatten(index, vec2(count, DEPTH)).yx, terms_adjoin);
}

fn first(index: u32) -> f32 {
    return bitcast<f32>($first[argument(0u) + index]);
}

fn second(index: u32) -> f32 {
    return bitcast<f32>($second[argument(1u) + index]);
}

fn third(index: u32) -> f32 {
    return bitcast<f32>($third[argument(3u) + index]);
}

// Past its range, a driver may round f16 to its largest value. NaN makes the optimiser skip the step instead.
fn narrow(x: f32) -> Stored {
    return Stored(select(x, from_bits(0x7fc00000u), $half && abs(x) > 65504.0));
}

fn checked_a(block: u32, m: u32, k: u32) -> Stored {
    if m < $m && k < $k {
        return narrow(a(block, m, k));
    }
    return Stored(0.0);
}

fn checked_b(block: u32, k: u32, n: u32) -> Stored {
    if n < $n && k < $k {
        return narrow(b(block, k, n) * SCALE);
    }
    return Stored(0.0);
}

fn put(block: u32, m: u32, n: u32, scaled: f32) {
    if n < $n {
        let at = (block * ($m + u32(WITH_BIAS)) + m) * $n + n;
        let total = scaled * (1.0 / SCALE) + $bias;
        $target[argument(2u) + at] = bitcast<u32>($finished);
    }
}
