// A and B of `product.wgsl` for the weight's gradient, from x and dy. Here m is a tap and an input, n is an output, and
// k is a pixel of dy and a row of the batch.
//
// The sum is long and the result small, so each block takes a part of the sum, and a reduction adds the parts in order.

// For A and for B: whether consecutive terms of the sum lie side by side in memory.
const TERMS_ADJOIN = vec2(true, true);

fn a(block: u32, m: u32, k: u32) -> f32 {
    let pixel = covered(k / ROWS, m / INPUTS);
    if pixel == NONE {
        return 0.0;
    }
    return first((pixel * INPUTS + m % INPUTS) * ROWS + k % ROWS);
}

fn b(block: u32, k: u32, n: u32) -> f32 {
    return second((k / ROWS * OUTPUTS + n) * ROWS + k % ROWS);
}
