// The template of a fused kernel, whose body the host writes. There is one thread for each row of each feature. A
// narrow kernel counts as having one feature, so its thread computes a whole row.

// The row of the table that a step of one of the minibatch's sequences comes from.
fn table_row(step: u32, sequence: u32) -> u32 {
    var unit = minibatch.first_unit + minibatch.shard + sequence;
    if minibatch.shuffled != 0u {
        unit = shuffle(unit);
    }
    return (unit / $table_batch * $time + step) * $table_batch + unit % $table_batch;
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) count: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let thread = workgroup_number(id, count) * 64u + lane;
    if thread >= $width * $rows {
        return;
    }
    let feature = thread / $rows;
    let row = thread % $rows;
    let sequence = row % $batch;
$body
}
