// The template of a fused kernel, whose body the host writes. There is one thread for each row of each feature. A
// narrow kernel counts as having one feature, so its thread computes a whole row.

fn run(thread: u32) {
    let feature = thread / $rows;
    let row = thread % $rows;
    let sequence = row % $batch;
    if sequence >= slice.len {
        return;
    }
    $lookup
$body
}
