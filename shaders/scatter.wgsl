// Updates the entries that indices pick. A thread has one row's value in every entry of one block of the array, and goes
// through the indices in order, so it needs no atomics. Many indices take several dispatches, each of a range of them.

fn run(thread: u32) {
    let row = thread % $rows;
    let within = thread / $rows % $inner;
    let block = thread / $rows / $inner;
    for (var number = block * $count + argument(4u); number < block * $count + argument(5u); number++) {
        let place = place_of($indices[argument(1u) + number * $index_rows + row % $index_rows], $len);
        if place < $len {
            let at = argument(3u) + ((block * $len + place) * $inner + within) * $rows + row;
            var value = $values[argument(2u) + (number * $inner + within) * $rows + row];
            if $adds {
                value = bitcast<u32>(bitcast<f32>($target[at]) + bitcast<f32>(value));
            }
            $target[at] = value;
        }
    }
}
