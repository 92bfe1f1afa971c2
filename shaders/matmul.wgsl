// Multiplies each row's own matrices: one thread for each value of the result. A long sum takes several dispatches,
// each of a range of its terms.

fn run(thread: u32) {
    let row = thread % $rows;
    let feature = thread / $rows;
    let group = feature / ($m * $n);
    let a = group * $m * $k + feature / $n % $m * $a_down;
    let b = group * $k * $n + feature % $n * $b_across;
    var total = 0.0;
    if argument(4u) > 0u {
        total = bitcast<f32>($target[argument(3u) + thread]);
    }
    for (var term = argument(4u); term < argument(5u); term++) {
        let left = bitcast<f32>($first[argument(1u) + (a + term * $a_across) * $rows + row]);
        total = fma(left, bitcast<f32>($second[argument(2u) + (b + term * $b_down) * $rows + row]), total);
    }
    $target[argument(3u) + thread] = bitcast<u32>(total);
}
