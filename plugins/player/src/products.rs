//! Convolutions and matrix products, for one agent's row.

use super::steps::Geometry;

/// Convolves the image `x`, and returns the `width` values of the result as `[height, width, outputs]`.
pub fn convolve(geometry: Geometry, x: &[f32], weights: &[f32], bias: Option<&[f32]>, width: usize) -> Vec<f32> {
    let Geometry { inputs, outputs, .. } = geometry;
    let mut result = bias.map_or_else(|| vec![0.0; width], |bias| bias.repeat(width / outputs));
    for (pixel, sums) in result.chunks_exact_mut(outputs).enumerate() {
        for (covered, weights) in taps(geometry, pixel, weights) {
            add_product(&x[covered * inputs..], weights, sums);
        }
    }
    result
}

/// The transpose of [`convolve`]: returns the `width` values of an image, from the values `y` of a result.
pub fn deconvolve(geometry: Geometry, y: &[f32], weights: &[f32], width: usize) -> Vec<f32> {
    let (Geometry { inputs, outputs, .. }, mut image) = (geometry, vec![0.0; width]);
    for (pixel, values) in y.chunks_exact(outputs).enumerate() {
        for (covered, weights) in taps(geometry, pixel, weights) {
            for (sum, weights) in image[covered * inputs..].iter_mut().zip(weights.chunks_exact(outputs)) {
                *sum += values.iter().zip(weights).map(|(value, weight)| value * weight).sum::<f32>();
            }
        }
    }
    image
}

/// Multiplies `[groups, m, k]` by `[groups, k, n]`.
pub fn matmul([groups, m, k, n]: [usize; 4], a: &[f32], b: &[f32]) -> Vec<f32> {
    let mut result = vec![0.0; groups * m * n];
    for (line, (sums, a)) in result.chunks_exact_mut(n).zip(a.chunks_exact(k)).enumerate() {
        add_product(a, &b[line / m * k * n..][..k * n], sums);
    }
    result
}

/// Adds the product of a vector and a matrix to `sums`. The vector may run on past the matrix's rows.
fn add_product(vector: &[f32], matrix: &[f32], sums: &mut [f32]) {
    for (value, weights) in vector.iter().zip(matrix.chunks_exact(sums.len())) {
        sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += value * weight);
    }
}

/// For a pixel of the result, each pixel of the image under the kernel, with its `[inputs, outputs]` weights.
fn taps(
    Geometry { image, kernel, stride, padding, inputs, outputs }: Geometry,
    pixel: usize,
    weights: &[f32],
) -> impl Iterator<Item = (usize, &[f32])> {
    let columns = (image[1] + 2 * padding[1] - kernel[1]) / stride[1] + 1;
    weights.chunks_exact(inputs * outputs).enumerate().filter_map(move |(tap, weights)| {
        let (at, within) = ([pixel / columns, pixel % columns], [tap / kernel[1], tap % kernel[1]]);
        let [row, column] = [0, 1].map(|axis| {
            (at[axis] * stride[axis] + within[axis]).checked_sub(padding[axis]).filter(|&place| place < image[axis])
        });
        Some((row? * image[1] + column?, weights))
    })
}
