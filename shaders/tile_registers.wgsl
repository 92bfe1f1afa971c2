// The portable entry point of `product.wgsl`. A workgroup computes a tile of C from tiles of A and B in workgroup
// memory. Each thread keeps up to 2 x 2 squares of C, each 4 x 4, in registers. Every entry sums its terms in order, so
// the shape of the tiles changes no bit.

const DOWN = $down;
const ACROSS = $across;
// A small tile has more threads than squares. The others help to load the operands, which takes most of its time.
const THREADS = $threads;
const SQUARES = vec2($squares);
// The number of 4 x 4 squares in a workgroup's tile, down and across.
const TILE = vec2(DOWN, ACROSS) * SQUARES;

var<workgroup> tile_a: array<vec4<Stored>, DEPTH * TILE.x>;
var<workgroup> tile_b: array<vec4<Stored>, DEPTH * TILE.y>;

fn add_outer(sums: mat4x4<f32>, left: vec4<f32>, right: vec4<f32>) -> mat4x4<f32> {
    return mat4x4(fma(left.xxxx, right, sums[0]), fma(left.yyyy, right, sums[1]), fma(left.zzzz, right, sums[2]), fma(left.wwww, right, sums[3]));
}

fn put_four(block: u32, m: u32, n: u32, sums: vec4<f32>) {
    put(block, m, n, sums.x);
    put(block, m, n + 1u, sums.y);
    put(block, m, n + 2u, sums.z);
    put(block, m, n + 3u, sums.w);
}

fn put_square(block: u32, at: vec2<u32>, sums: mat4x4<f32>) {
    if at.x < $m { put_four(block, at.x, at.y, sums[0]); }
    if at.x + 1u < $m { put_four(block, at.x + 1u, at.y, sums[1]); }
    if at.x + 2u < $m { put_four(block, at.x + 2u, at.y, sums[2]); }
    if at.x + 3u < $m { put_four(block, at.x + 3u, at.y, sums[3]); }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) count: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let place = locate(workgroup_number(id, count), 4u * TILE);
    let block = place.x;
    if block >= $blocks {
        return;
    }
    let own = unflatten(lane % (DOWN * ACROSS), vec2(DOWN, ACROSS));
    let other = own + (SQUARES - 1u) * vec2(DOWN, ACROSS);

    var sums = array<mat4x4<f32>, 4>();
    var columns = mat2x4<f32>();
    for (var start = 0u; start < $k; start += DEPTH) {
        for (var index = lane; index < DEPTH * TILE.x; index += THREADS) {
            let at = fetch_position(index, TILE.x, TERMS_ADJOIN.x);
            let k = start + at.x;
            let m = place.y + at.y * 4u;
            tile_a[at.x * TILE.x + at.y] = vec4(checked_a(block, m, k), checked_a(block, m + 1u, k), checked_a(block, m + 2u, k), checked_a(block, m + 3u, k));
        }
        for (var index = lane; index < DEPTH * TILE.y; index += THREADS) {
            let at = fetch_position(index, TILE.y, TERMS_ADJOIN.y);
            let k = start + at.x;
            let n = place.z + at.y * 4u;
            tile_b[at.x * TILE.y + at.y] = vec4(checked_b(block, k, n), checked_b(block, k, n + 1u), checked_b(block, k, n + 2u), checked_b(block, k, n + 3u));
        }
        workgroupBarrier();
        for (var k = 0u; k < rounds(DEPTH); k++) {
            let upper = vec4<f32>(tile_a[k * TILE.x + own.x]);
            let lower = vec4<f32>(tile_a[k * TILE.x + other.x]);
            let left = vec4<f32>(tile_b[k * TILE.y + own.y]);
            let right = vec4<f32>(tile_b[k * TILE.y + other.y]);
            sums[0] = add_outer(sums[0], upper, left);
            if SQUARES.y == 2u { sums[1] = add_outer(sums[1], upper, right); }
            if SQUARES.x == 2u { sums[2] = add_outer(sums[2], lower, left); }
            if all(SQUARES == vec2(2u)) { sums[3] = add_outer(sums[3], lower, right); }
            if WITH_BIAS { columns += mat2x4(left, right); }
        }
        workgroupBarrier();
    }
    if lane >= DOWN * ACROSS {
        return;
    }

    let near = place.yz + own * 4u;
    let far = place.yz + other * 4u;
    put_square(block, near, sums[0]);
    if SQUARES.y == 2u { put_square(block, vec2(near.x, far.y), sums[1]); }
    if SQUARES.x == 2u { put_square(block, vec2(far.x, near.y), sums[2]); }
    if all(SQUARES == vec2(2u)) { put_square(block, far, sums[3]); }
    if WITH_BIAS && near.x == 0u {
        put_four(block, $m, near.y, columns[0]);
        if SQUARES.y == 2u { put_four(block, $m, far.y, columns[1]); }
    }
}
