// Moves a row on to the next key of its series, if the step has asked for that: one thread for each row. It must match
// `Key::at` and `Key::operands` in the host's `random.rs`. A row's count takes two words, with the low one first.

fn run(row: u32) {
    if $advance[argument(1u) + row] != 0u {
        let at = argument(2u) + row * 2u;
        let low = $counts[at] + 1u;
        let high = $counts[at + 1u] + u32(low == 0u);
        $counts[at] = low;
        $counts[at + 1u] = high;
        let key = threefry(threefry(vec2($root), vec2(row, 0u)), vec2(low, high));
        let operands = vec2<f32>(threefry(key, vec2(0u)) % 8388608u);
        $whole[argument(3u) + row] = bitcast<u32>(operands.x);
        $fraction[argument(4u) + row] = bitcast<u32>((operands.y + 0.5) * 0x1p-23f);
    }
}
