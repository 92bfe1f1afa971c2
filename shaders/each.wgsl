// The entry point of a kernel whose threads work alone. The host appends the kernel, which defines `run`. The first
// argument is the number of threads.

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) count: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let thread = workgroup_number(id, count) * 64u + lane;
    if thread < argument(0u) {
        run(thread);
    }
}

