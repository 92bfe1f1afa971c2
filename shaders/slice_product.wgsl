// A dense layer's output, or its input's gradient, for the current slice: one thread for four rows of one of the `m`
// results. It sums the `k` terms in order, as `product.wgsl` does.

fn run(thread: u32) {
    let row = thread % ($rows / 4u) * 4u;
    let feature = thread / ($rows / 4u);
    let m = feature % $m;
    var sums = vec4(0.0);
    for (var k = 0u; k < rounds($k); k++) {
        let at = argument(1u) + (feature / $m * $k + k) * $rows + row;
        let values = bitcast<vec4<f32>>(vec4($first[at], $first[at + 1u], $first[at + 2u], $first[at + 3u]));
        sums = fma(vec4(bitcast<f32>($weight[argument(2u) + m * $m_stride + k * $k_stride])), values, sums);
    }
    for (var index = 0u; index < rounds(4u); index++) {
        let at = feature * $rows + row + index;
        // A bias, or an activation's output. Where the step has neither, it is not used.
        let third = bitcast<f32>($third[argument(3u) + $third_index]);
        let total = sums[index] + $bias;
        $target[argument(4u) + at] = bitcast<u32>($finished);
    }
}
