// Adds the values of all rows to the entries that their indices pick. The indices of all rows are dealt out in runs of
// `share`, and each run adds to its own copy of the array. A thread has one value in every entry of one block of one
// copy, and goes through its run in order, so it needs no atomics. A long run takes several dispatches.

fn run(thread: u32) {
    let within = thread % $inner;
    let block = thread / $inner % $outer;
    let copy = thread / $inner / $outer;
    for (var turn = copy * $share + argument(4u); turn < min(copy * $share + argument(5u), $count * $rows); turn++) {
        let number = block * $count + turn / $rows;
        let row = turn % $rows;
        let place = place_of($indices[argument(1u) + number * $rows + row], $len);
        if place < $len {
            let at = argument(3u) + ((copy * $outer + block) * $len + place) * $inner + within;
            let value = bitcast<f32>($values[argument(2u) + (number * $inner + within) * $rows + row]);
            $target[at] = bitcast<u32>(bitcast<f32>($target[at]) + value);
        }
    }
}
