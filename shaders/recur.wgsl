// y[t] = x[t] + decay[t] * y[t - 1], or the shift y[t] = x[t - 1]: one thread for each sequence of each feature.

fn run(thread: u32) {
    let start = thread / $batch * $time * $batch + thread % $batch;
    let end = select(0u, $time - 1u, $reverse) * $batch;
    let step = select($batch, 0xffffffffu - $batch + 1u, $reverse);

    // A long sequence takes several dispatches, each of the steps from `first` to `last`.
    let first = argument(4u);
    let last = argument(5u);
    var carry = 0.0;
    if first > 0u {
        let before = start + end + (first - 1u) * step;
        carry = bitcast<f32>(select($target[argument(3u) + before], $source[argument(1u) + before], $shift));
    }
    for (var index = first; index < last; index++) {
        let at = start + end + index * step;
        let x = bitcast<f32>($source[argument(1u) + at]);
        var y = carry;
        if $shift {
            carry = x;
        } else {
            y = select(x + bitcast<f32>($decay[argument(2u) + at]) * carry, x, index == 0u);
            carry = y;
        }
        $target[argument(3u) + at] = bitcast<u32>(y);
    }
}
