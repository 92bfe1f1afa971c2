// Runs several small kernels one after another, in a single workgroup. The host writes a function for each kernel, and
// a body that calls them with barriers between.

const GROUP = $group;

// Room for the partial results of reductions.
var<workgroup> tile: array<u32, $room>;

$functions

@compute @workgroup_size(GROUP)
fn main(@builtin(local_invocation_index) lane: u32) {
$body
}
