// Reduces [outer, len, inner] to [outer, inner]. `$team` threads share each result, and meet in a fixed tree.

const GROUP = 256u;

var<workgroup> shares: array<f32, GROUP>;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) count: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let result = workgroup_number(id, count) * (GROUP / $team) + lane / $team;
    let member = lane % $team;
    let start = argument(0u) + result / $inner * $len * $inner + result % $inner;
    var share = from_bits($neutral);
    if result < $results {
        for (var index = member; index < $len; index += $team) {
            share = $fold(share, bitcast<f32>($source[start + index * $inner]));
        }
    }
    for (var half = $team / 2u; half > 0u; half /= 2u) {
        shares[lane] = share;
        workgroupBarrier();
        if member < half {
            share = $fold(share, shares[lane + half]);
        }
        workgroupBarrier();
    }
    if member == 0u && result < $results {
        $target[argument(1u) + result] = bitcast<u32>(share);
    }
}
