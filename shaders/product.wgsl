// A tiled matrix product, C[m, n] = sum over k of A[m, k] * B[k, n], for dense layers, convolutions and their gradients.
//
// A workgroup computes a tile of C from tiles of A and B in workgroup memory; a thread keeps 4 x 4 of it in registers.
// The host adds `product_forward.wgsl`, `product_input.wgsl` or `product_weight.wgsl`, which say what A, B and C are.
// A `block` is a pixel, or a part of a long sum.

const ACROSS = $across;
const DOWN = $down;
const DEPTH = 16u;
const THREADS = ACROSS * DOWN;

const IMAGE = vec2($image);
const RESULT = vec2($result);
const KERNEL = vec2($kernel);
const STRIDE = vec2($stride);
const PADDING = vec2($padding);
const INPUTS = $inputs;
const OUTPUTS = $outputs;
const ROWS = $rows;
const NONE = 0xffffffffu;

var<workgroup> tile_a: array<vec4<f32>, DEPTH * DOWN>;
var<workgroup> tile_b: array<vec4<f32>, DEPTH * ACROSS>;

fn unflatten(index: u32, size: vec2<u32>) -> vec2<u32> {
    return vec2(index / size.y, index % size.y);
}

// The pixel of the image that a tap covers for a pixel of the result. Before the edge, the subtraction wraps round.
fn covered(pixel: u32, tap: u32) -> u32 {
    let at = unflatten(pixel, RESULT) * STRIDE + unflatten(tap, KERNEL) - PADDING;
    return select(NONE, at.x * IMAGE.y + at.y, all(at < IMAGE));
}

fn first(index: u32) -> f32 {
    return bitcast<f32>($first[argument(0u) + index]);
}

fn second(index: u32) -> f32 {
    return bitcast<f32>($second[argument(1u) + index]);
}

fn checked_a(block: u32, m: u32, k: u32) -> f32 {
    if m < $m && k < $k {
        return a(block, m, k);
    }
    return 0.0;
}

fn checked_b(block: u32, k: u32, n: u32) -> f32 {
    if n < $n && k < $k {
        return b(block, k, n);
    }
    return 0.0;
}

fn store_row(block: u32, m: u32, n: u32, sums: vec4<f32>) {
    if m < $m {
        let at = argument(2u) + (block * $m + m) * $n + n;
        let values = bitcast<vec4<u32>>(sums + $bias);
        if n < $n { $target[at] = values.x; }
        if n + 1u < $n { $target[at + 1u] = values.y; }
        if n + 2u < $n { $target[at + 2u] = values.z; }
        if n + 3u < $n { $target[at + 3u] = values.w; }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) count: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let tiles = (vec2($m, $n) - 1u) / (4u * vec2(DOWN, ACROSS)) + 1u;
    let number = workgroup_number(id, count);
    let block = number / (tiles.x * tiles.y);
    if block >= $blocks {
        return;
    }
    let corner = unflatten(number % (tiles.x * tiles.y), tiles) * 4u * vec2(DOWN, ACROSS);
    let own = unflatten(lane, vec2(DOWN, ACROSS));

    var sums = mat4x4<f32>();
    for (var start = 0u; start < $k; start += DEPTH) {
        for (var index = lane; index < DEPTH * DOWN; index += THREADS) {
            let m = corner.x + index % DOWN * 4u;
            let k = start + index / DOWN;
            tile_a[index] = vec4(checked_a(block, m, k), checked_a(block, m + 1u, k), checked_a(block, m + 2u, k), checked_a(block, m + 3u, k));
        }
        for (var index = lane; index < DEPTH * ACROSS; index += THREADS) {
            let n = corner.y + index % ACROSS * 4u;
            let k = start + index / ACROSS;
            tile_b[index] = vec4(checked_b(block, k, n), checked_b(block, k, n + 1u), checked_b(block, k, n + 2u), checked_b(block, k, n + 3u));
        }
        workgroupBarrier();
        for (var k = 0u; k < DEPTH; k++) {
            let left = tile_a[k * DOWN + own.x];
            let right = tile_b[k * ACROSS + own.y];
            sums += mat4x4(left.x * right, left.y * right, left.z * right, left.w * right);
        }
        workgroupBarrier();
    }

    let at = corner + own * 4u;
    store_row(block, at.x, at.y, sums[0]);
    store_row(block, at.x + 1u, at.y, sums[1]);
    store_row(block, at.x + 2u, at.y, sums[2]);
    store_row(block, at.x + 3u, at.y, sums[3]);
}
