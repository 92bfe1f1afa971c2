// Adds the current slice's share of a dense layer's weight gradient to this workgroup's part: one thread for four inputs
// of one output. The bias's gradient, if it is wanted, counts as that of one more input, whose value is 1.

fn run(thread: u32) {
    let output = thread % $outputs;
    let inputs = thread / $outputs * 4u + vec4(0u, 1u, 2u, 3u);
    var sums = vec4(0.0);
    for (var term = 0u; term < rounds($groups * $rows); term++) {
        // Neighbouring threads start at different rows, so that they read different banks of the tile.
        let row = (term + output) % $rows;
        let group = term / $rows;
        if row % $slice < slice.len {
            let at = argument(1u) + (group * $inputs + min(inputs, vec4($inputs - 1u))) * $rows + row;
            let x = bitcast<vec4<f32>>(vec4($first[at.x], $first[at.y], $first[at.z], $first[at.w]));
            let dy = bitcast<f32>($second[argument(2u) + (group * $outputs + output) * $rows + row]);
            sums = fma(select(vec4(1.0), x, inputs < vec4($inputs)), vec4(dy), sums);
        }
    }
    for (var index = 0u; index < rounds(4u) && inputs[index] < $m; index++) {
        let at = argument(3u) + (slice.part * $m + inputs[index]) * $outputs + output;
        $target[at] = bitcast<u32>(sums[index] + select(0.0, bitcast<f32>($target[at]), slice.is_later));
    }
}
