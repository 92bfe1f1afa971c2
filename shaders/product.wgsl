// A tiled matrix product, C[m, n] = sum over k of A[m, k] * B[k, n], for dense layers, convolutions and their
// gradients.
//
// The host appends one of `product_forward.wgsl`, `product_input.wgsl` and `product_weight.wgsl`, which define A and B,
// and one of `tile_registers.wgsl` and `tile_cooperative.wgsl`, which multiply them. A dispatch computes several such
// products, called blocks: one for each pixel, and for each part of a long sum.

alias Stored = $stored;

// The number of terms of the sum that a workgroup loads at a time.
const DEPTH = 16u;
// B is multiplied by this to lift small gradients into the range of f16. It is a power of two, so it rounds nothing.
const SCALE = f32($scale);
// Whether C has an extra row that holds the sums of B's columns, which are the bias's gradient.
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

// The pixel of the image that a tap of the kernel covers for a pixel of the result, or NONE over padding. Before the
// image's edge the subtraction wraps round, so one comparison catches both edges.
fn covered(pixel: u32, tap: u32) -> u32 {
    let at = unflatten(pixel, RESULT) * STRIDE + unflatten(tap, KERNEL) - PADDING;
    return select(NONE, at.x * IMAGE.y + at.y, all(at < IMAGE));
}

// A workgroup's block, and the row and column at which its tile of C starts.
fn locate(workgroup: u32, tile: vec2<u32>) -> vec3<u32> {
    let tiles = (vec2($m, $n) - 1u) / tile + 1u;
    return vec3(workgroup / (tiles.x * tiles.y), unflatten(workgroup % (tiles.x * tiles.y), tiles) * tile);
}

// Which term of the sum, and which of a tile's `count` positions, a thread loads, chosen so that neighbouring threads
// read neighbouring words. `terms_adjoin` says whether consecutive terms lie side by side in memory.
fn fetch_position(index: u32, count: u32, terms_adjoin: bool) -> vec2<u32> {
    return select(unflatten(index, vec2(DEPTH, count)), unflatten(index, vec2(count, DEPTH)).yx, terms_adjoin);
}

// `first`, `second` and `third` read the step's operands. The third is a bias, or an activation's outputs.
fn first(index: u32) -> f32 {
    return bitcast<f32>($first[argument(0u) + index]);
}

fn second(index: u32) -> f32 {
    return bitcast<f32>($second[argument(1u) + index]);
}

fn third(index: u32) -> f32 {
    return bitcast<f32>($third[argument(3u) + index]);
}

// Converts an operand to the type that tiles store. A driver may round a value past f16's range to the largest f16,
// which would hide the overflow, so such a value becomes NaN and the optimiser skips the step.
fn narrow(x: f32) -> Stored {
    return Stored(select(x, from_bits(0x7fc00000u), $half && abs(x) > 65504.0));
}

// The number in the whole sum of a block's term `k`.
fn term_of(block: u32, k: u32) -> u32 {
    return select(0u, block / $pixels * $k, $k < $terms) + k;
}

// A[m, k], or zero outside the matrix.
fn checked_a(block: u32, m: u32, k: u32) -> Stored {
    let term = term_of(block, k);
    if m < $m && k < $k && term < $terms {
        return narrow(a(block % $pixels, m, term));
    }
    return Stored(0.0);
}

// B[k, n] times SCALE, or zero outside the matrix.
fn checked_b(block: u32, k: u32, n: u32) -> Stored {
    let term = term_of(block, k);
    if n < $n && k < $k && term < $terms {
        return narrow(b(block % $pixels, term, n) * SCALE);
    }
    return Stored(0.0);
}

// Stores C[m, n], after undoing SCALE, adding the bias and applying the epilogue.
fn put(block: u32, m: u32, n: u32, scaled: f32) {
    if n < $n {
        let at = (block * ($m + u32(WITH_BIAS)) + m) * $n + n;
        let total = scaled * (1.0 / SCALE) + $bias;
        $target[argument(2u) + at] = bitcast<u32>($finished);
    }
}
