// Copies the current slice of a batched buffer into the tile, or out of it: one thread for each value.

fn run(thread: u32) {
    let sequence = thread % $slice;
    if sequence < slice.len {
        let inside = argument(1u) + thread;
        let outside = argument(2u) + thread / $slice * $batch + slice.first + sequence;
        if $enters {
            $inside[inside] = $outside[outside];
        } else {
            $outside[outside] = $inside[inside];
        }
    }
}
