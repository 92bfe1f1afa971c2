// Fills a column of a batch with windows of consecutive steps from a ring: one thread for each word of the column, which
// holds `packed` values. For each window, `windows` has the slot of its first step and then its row.

fn run(thread: u32) {
    let bits = 32u / $packed;
    var word = 0u;
    for (var index = 0u; index < $packed; index++) {
        let at = thread * $packed + index;
        if at < $len {
            let row = at / $width;
            let window = argument(3u) + row % $batch * 2u;
            let slot = ($windows[window] + row / $batch) % $depth;
            let value = $windows[window + 1u] * $width + at % $width;
            let stored = $source[argument(1u) + slot * $stride + value / $packed];
            word = insertBits(word, stored >> (value % $packed * 8u), index * 8u, bits);
        }
    }
    $target[argument(2u) + thread] = word;
}
