// Finds the indices of the greatest values along an axis. There is one thread for each value, which counts the values
// that come before its own.

fn run(thread: u32) {
    let row = thread % $rows;
    let index = thread / $rows % $len;
    let block = thread / $rows / $len;
    let own = rank_of($source[argument(1u) + thread]);
    var rank = 0u;
    for (var other = 0u; other < $len && rank < $count; other++) {
        let rival = rank_of($source[argument(1u) + (block * $len + other) * $rows + row]);
        rank += u32(rival < own || (rival == own && other < index));
    }
    if rank < $count {
        $target[argument(2u) + (block * $count + rank) * $rows + row] = bitcast<u32>(f32(index));
    }
}
