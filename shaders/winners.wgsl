// Finds the feature of an image that is greatest under a pooling kernel: one thread for each value of the result.

fn run(thread: u32) {
    let row = thread % $rows;
    let channel = thread / $rows % $channels;
    let pixel = thread / $rows / $channels;
    let image = vec2($image);
    let padding = vec2($padding);
    let corner = vec2(pixel / $columns, pixel % $columns) * vec2($stride);
    let start = max(corner, padding) - padding;
    let size = min(corner + vec2($kernel) - padding, image) - start;
    var best = 0xffffffffu;
    var winner = 0u;
    for (var tap = 0u; tap < size.x * size.y; tap++) {
        let feature = ((start.x + tap / size.y) * image.y + start.y + tap % size.y) * $channels + channel;
        let rank = rank_of($source[argument(1u) + feature * $rows + row]);
        winner = select(winner, feature, rank < best);
        best = min(best, rank);
    }
    $target[argument(2u) + thread] = bitcast<u32>(f32(winner));
}
