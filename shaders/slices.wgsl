// Takes each slice of the minibatch through all the kernels of a phase, such as a forward and a backward pass. The host
// writes a function for each kernel, and a body that calls them with barriers between.
//
// There are `parts` workgroups, and each takes one slice in a turn. The arguments give this dispatch's range of turns.

const GROUP = $group;

// The batched values of the current slice.
var<workgroup> tile: array<u32, $room>;

$functions

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) count: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let part = workgroup_number(id, count);
    for (var turn = argument(0u); turn < argument(1u); turn++) {
        let first = (turn * $parts + part) * $slice;
        if part >= $parts || first >= $batch {
            break;
        }
        slice = Slice(first, min($slice, $batch - first), part, turn > 0u);
$body
    }
}
