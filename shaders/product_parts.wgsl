// Finishes a product whose long sums `product.wgsl` has computed in parts: one thread for each value. It adds the parts
// in order, and applies the bias and the epilogue.

fn run(at: u32) {
    let m = at / $n % $m;
    var sum = 0.0;
    for (var part = 0u; part < rounds($count); part++) {
        sum += bitcast<f32>($parts[argument(1u) + part * $len + at]);
    }
    // A bias, or an activation's output. Where the step has neither, it is not used.
    let third = bitcast<f32>($third[argument(2u) + $third_index]);
    let total = sum + $bias;
    $target[argument(3u) + at] = bitcast<u32>($finished);
}
