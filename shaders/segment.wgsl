// Copies runs of `len` values from one stride to another: one thread for each value.

fn run(thread: u32) {
    let within = thread % $len;
    let number = thread / $len;
    $target[argument(2u) + number * $target_stride + within] = $source[argument(1u) + number * $source_stride + within];
}
