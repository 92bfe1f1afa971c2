// Copies many strided segments in one dispatch: concatenation, stacking, and committing variables.
//
// After their count, the arguments hold 6 words for each segment: how many values are copied up to its end, the
// length of its runs, and the start and the stride of its source and of its target.

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) count: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let thread = workgroup_number(id, count) * 64u + lane;
    var before = 0u;
    for (var at = 1u; at < 1u + 6u * argument(0u); at += 6u) {
        if thread < argument(at) {
            let run = (thread - before) / argument(at + 1u);
            let within = (thread - before) % argument(at + 1u);
            $target[argument(at + 4u) + run * argument(at + 5u) + within] = $source[argument(at + 2u) + run * argument(at + 3u) + within];
            return;
        }
        before = argument(at);
    }
}
