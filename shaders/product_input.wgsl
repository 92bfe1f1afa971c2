// dx from dy and the weight. A block is a pixel of dx; m is an input, n a row, and k a tap and an output.
//
// With a stride, only every so-many'th tap can cover a given pixel, so k counts those alone.

const TERMS_ADJOIN = vec2(true, false);
const REACH = (KERNEL + STRIDE - 1u) / STRIDE;

fn tap_of(block: u32, k: u32) -> vec2<u32> {
    return (unflatten(block, IMAGE) + PADDING) % STRIDE + unflatten(k / OUTPUTS, REACH) * STRIDE;
}

fn a(block: u32, m: u32, k: u32) -> f32 {
    let tap = tap_of(block, k);
    if any(tap >= KERNEL) {
        return 0.0;
    }
    return second(((tap.x * KERNEL.y + tap.y) * INPUTS + m) * OUTPUTS + k % OUTPUTS);
}

fn b(block: u32, k: u32, n: u32) -> f32 {
    let tap = tap_of(block, k);
    let padded = unflatten(block, IMAGE) + PADDING;
    let pixel = (padded - tap) / STRIDE;
    if any(tap >= KERNEL) || any(tap > padded) || any(pixel >= RESULT) {
        return 0.0;
    }
    return first(((pixel.x * RESULT.y + pixel.y) * OUTPUTS + k % OUTPUTS) * ROWS + n);
}
