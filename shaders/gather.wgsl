// Reads the entries that indices pick: one thread for each value of the result. An operand that all rows share has one
// row.

fn run(thread: u32) {
    let row = thread % $rows;
    let feature = thread / $rows;
    let number = feature / $inner;
    let place = place_of($indices[argument(2u) + number * $index_rows + row % $index_rows], $len);
    var value = 0u;
    if place < $len {
        let picked = (number / $count * $len + place) * $inner + feature % $inner;
        value = $array[argument(1u) + picked * $array_rows + row % $array_rows];
    }
    $target[argument(3u) + thread] = value;
}
