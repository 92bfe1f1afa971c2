// The template of a fused kernel that reads wide rows of the table, such as images. The host writes its body.
//
// The table holds a row's features side by side, and a buffer holds a feature's rows side by side. So each 64 threads
// take a block of 8 rows and 32 features, in which both the reads and the writes cover whole runs of 32 bytes.

fn run(thread: u32) {
    let blocks_down = ($rows + 7u) / 8u;
    let block = thread / 64u;
    let row = block % blocks_down * 8u + thread % 8u;
    let first = block / blocks_down * 32u + thread % 64u / 8u * 4u;
    let sequence = row % $batch;
    if row >= $rows {
        return;
    }
    $lookup
    for (var feature = first; feature < min(first + 4u, $width); feature++) {
$body
    }
}
