// The entry point of `product.wgsl` on a device with matrix units. Four subgroups compute a tile of C, each a quarter
// of it as 2 x 2 cooperative matrices. On Vulkan, the host's `memory_order.rs` makes the barriers here order the tiles.

alias Left = $matrix<f16, A>;
alias Right = $matrix<f16, B>;
alias Sums = $matrix<f32, C>;

const SIDE = $side;
const TILE = 4u * SIDE;
const THREADS = 4u * $subgroup;

// `tile_a` and `tile_b` hold DEPTH terms of the sum, one after another, with TILE values for each.
var<workgroup> tile_a: array<f16, DEPTH * TILE>;
var<workgroup> tile_b: array<f16, DEPTH * TILE>;
var<workgroup> tile_c: array<f32, TILE * TILE>;
var<workgroup> columns: array<f32, TILE>;

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) count: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
    @builtin(subgroup_id) quarter: u32,
) {
    let place = locate(workgroup_number(id, count), vec2(TILE));
    // A workgroup past the last block repeats that block and stores nothing, since matrix operations may not follow an
    // early return.
    let block = min(place.x, $blocks - 1u);
    let near = unflatten(quarter, vec2(2u)) * 2u * SIDE;
    let far = near + SIDE;
    for (var index = lane; index < TILE * TILE; index += THREADS) {
        tile_c[index] = 0.0;
    }
    if lane < TILE {
        columns[lane] = 0.0;
    }
    workgroupBarrier();

    var upper_left = coopLoadT<Sums>(&tile_c[0], TILE);
    var upper_right = upper_left;
    var lower_left = upper_left;
    var lower_right = upper_left;
    for (var start = 0u; start < $k; start += DEPTH) {
        for (var index = lane; index < DEPTH * TILE; index += THREADS) {
            let in_a = fetch_position(index, TILE, TERMS_ADJOIN.x);
            let in_b = fetch_position(index, TILE, TERMS_ADJOIN.y);
            tile_a[in_a.x * TILE + in_a.y] = checked_a(block, place.y + in_a.y, start + in_a.x);
            tile_b[in_b.x * TILE + in_b.y] = checked_b(block, start + in_b.x, place.z + in_b.y);
        }
        workgroupBarrier();
        for (var k = 0u; k < DEPTH; k += SIDE) {
            let upper = coopLoad<Left>(&tile_a[k * TILE + near.x], TILE);
            let lower = coopLoad<Left>(&tile_a[k * TILE + far.x], TILE);
            let left = coopLoadT<Right>(&tile_b[k * TILE + near.y], TILE);
            let right = coopLoadT<Right>(&tile_b[k * TILE + far.y], TILE);
            upper_left = coopMultiplyAdd(upper, left, upper_left);
            upper_right = coopMultiplyAdd(upper, right, upper_right);
            lower_left = coopMultiplyAdd(lower, left, lower_left);
            lower_right = coopMultiplyAdd(lower, right, lower_right);
        }
        if WITH_BIAS && place.y == 0u && lane < TILE {
            for (var k = 0u; k < DEPTH; k++) {
                columns[lane] += f32(tile_b[k * TILE + lane]);
            }
        }
        workgroupBarrier();
    }

    coopStoreT(upper_left, &tile_c[near.x * TILE + near.y], TILE);
    coopStoreT(upper_right, &tile_c[near.x * TILE + far.y], TILE);
    coopStoreT(lower_left, &tile_c[far.x * TILE + near.y], TILE);
    coopStoreT(lower_right, &tile_c[far.x * TILE + far.y], TILE);
    workgroupBarrier();
    if place.x >= $blocks {
        return;
    }
    for (var index = lane; index < TILE * TILE; index += THREADS) {
        if place.y + index / TILE < $m {
            put(block, place.y + index / TILE, place.z + index % TILE, tile_c[index]);
        }
    }
    if WITH_BIAS && place.y == 0u && lane < TILE {
        put(block, $m, place.z + lane, columns[lane]);
    }
}
