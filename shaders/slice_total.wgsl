// Folds the rows of the current slice into this workgroup's part of a total: one thread for each feature.

fn run(thread: u32) {
    let start = argument(1u) + thread * $rows;
    let at = argument(2u) + slice.part * $width + thread;
    var total = bitcast<f32>($source[start]);
    for (var row = 1u; row < rounds($rows); row++) {
        if row % $slice < slice.len {
            total = $fold(total, bitcast<f32>($source[start + row]));
        }
    }
    if slice.is_later {
        total = $fold(bitcast<f32>($target[at]), total);
    }
    $target[at] = bitcast<u32>(total);
}
