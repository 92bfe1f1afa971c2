// Fills a run of words with zeros.

fn run(thread: u32) {
    $target[argument(1u) + thread] = 0u;
}
