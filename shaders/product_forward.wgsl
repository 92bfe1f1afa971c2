// y = x * weight. A block is a pixel of y; m is an output, n a row, and k a tap and an input.

const TERMS_ADJOIN = vec2(false, false);

fn a(block: u32, m: u32, k: u32) -> f32 {
    return second(k * OUTPUTS + m);
}

fn b(block: u32, k: u32, n: u32) -> f32 {
    let pixel = covered(block, k / INPUTS);
    if pixel == NONE {
        return 0.0;
    }
    return first((pixel * INPUTS + k % INPUTS) * ROWS + n);
}
