// y[t] = x[t] + decay[t] * y[t - 1], or the shift y[t] = x[t - 1]: one thread for each sequence of each feature.

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) count: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let thread = workgroup_number(id, count) * 64u + lane;
    if thread >= $width * $batch {
        return;
    }
    let start = thread / $batch * $time * $batch + thread % $batch;
    let end = select(0u, $time - 1u, $reverse) * $batch;
    let step = select($batch, 0xffffffffu - $batch + 1u, $reverse);

    // A long sequence takes several dispatches, each of the steps from `first` to `last`.
    let first = argument(3u);
    let last = argument(4u);
    var carry = 0.0;
    if first > 0u {
        let before = start + end + (first - 1u) * step;
        carry = bitcast<f32>(select($target[argument(2u) + before], $source[argument(0u) + before], $shift));
    }
    for (var index = first; index < last; index++) {
        let at = start + end + index * step;
        let x = bitcast<f32>($source[argument(0u) + at]);
        var y = carry;
        if $shift {
            carry = x;
        } else {
            y = select(x + bitcast<f32>($decay[argument(1u) + at]) * carry, x, index == 0u);
            carry = y;
        }
        $target[argument(2u) + at] = bitcast<u32>(y);
    }
}
