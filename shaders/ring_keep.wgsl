// Copies a column that a step has written into an input column, or into a slot of a ring: one thread for each word of
// the target. Programs write bytes as whole words, so a word of the target may take `packed` of them.
//
// The host passes the numbers of the step's slots in `minibatch`, which these kernels need for nothing else.

fn run(thread: u32) {
    var word = 0u;
    for (var index = 0u; index < $packed; index++) {
        let at = thread * $packed + index;
        if at < $len {
            word = insertBits(word, $source[argument(1u) + at], index * 8u, 32u / $packed);
        }
    }
    $target[argument(2u) + $slot * $stride + thread] = word;
}
