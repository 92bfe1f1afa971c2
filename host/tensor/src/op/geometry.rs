//! The sizes that operations along axes, over images and on matrices work with.

use std::ops::Range;

use crate::shape::width;

/// A row seen as `[outer, len, inner]`, which is all that an operation along one axis needs to know.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Axis {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
}

impl Axis {
    /// Views a row of shape `dims` around the axis at `position`.
    pub fn of(dims: &[usize], position: usize) -> Self {
        Self { outer: width(&dims[..position]), len: dims[position], inner: width(&dims[position + 1..]) }
    }

    pub fn width(self) -> usize {
        self.outer * self.len * self.inner
    }
}

/// The geometry of a convolution over `[height, width, inputs]`, with weights `[kernel.., inputs, outputs]`.
///
/// A dense layer is the case of a 1 × 1 kernel, so one set of kernels serves both.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Window {
    pub image: [usize; 2],
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub inputs: usize,
    pub outputs: usize,
}

impl Window {
    /// The window of a dense layer that is applied to each of `groups` vectors in a row.
    pub fn dense(groups: usize, inputs: usize, outputs: usize) -> Self {
        Self { image: [groups, 1], kernel: [1, 1], stride: [1, 1], padding: [0, 0], inputs, outputs }
    }

    /// The height and width of the result.
    pub fn result(&self) -> [usize; 2] {
        [0, 1].map(|i| (self.image[i] + 2 * self.padding[i] - self.kernel[i]) / self.stride[i] + 1)
    }

    pub fn image_pixels(&self) -> usize {
        width(&self.image)
    }

    pub fn result_pixels(&self) -> usize {
        width(&self.result())
    }

    /// The number of *taps*: positions in the kernel's height and width.
    pub fn taps(&self) -> usize {
        width(&self.kernel)
    }

    /// The pixel of the image that a tap of the kernel covers for a pixel of the result, unless it is padding.
    pub fn covered(&self, pixel: usize, tap: usize) -> Option<usize> {
        let columns = self.result()[1];
        let (pixel, tap) = ([pixel / columns, pixel % columns], [tap / self.kernel[1], tap % self.kernel[1]]);
        let [y, x] = [0, 1].map(|i| {
            (pixel[i] * self.stride[i] + tap[i]).checked_sub(self.padding[i]).filter(|&at| at < self.image[i])
        });
        Some(y? * self.image[1] + x?)
    }

    /// The rows and the columns of the image that the kernel covers for a pixel of the result.
    pub fn extent(&self, pixel: usize) -> [Range<usize>; 2] {
        let columns = self.result()[1];
        let pixel = [pixel / columns, pixel % columns];
        [0, 1].map(|i| {
            let start = pixel[i] * self.stride[i];
            start.saturating_sub(self.padding[i])..self.image[i].min(start + self.kernel[i] - self.padding[i])
        })
    }
}

/// The sizes of a gather or a scatter. Indices of `[outer, count]` pick entries along the axis of an array, and the
/// values that are read or written there are `[outer, count, inner]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Lookup {
    pub axis: Axis,
    pub count: usize,
}

impl Lookup {
    /// The number of indices in a row.
    pub fn indices(self) -> usize {
        self.axis.outer * self.count
    }

    /// The number of values that a row's indices pick.
    pub fn picked(self) -> usize {
        self.indices() * self.axis.inner
    }
}

/// The sizes of `groups` products of an `m` × `k` matrix with a `k` × `n` matrix.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Factors {
    pub groups: usize,
    pub m: usize,
    pub k: usize,
    pub n: usize,
    /// Whether each of the two operands is stored transposed.
    pub transposed: [bool; 2],
}

impl Factors {
    /// For each operand: the distance between its matrix's rows, and the distance between its columns.
    pub fn strides(self) -> [[usize; 2]; 2] {
        let of = |transposed: bool, rows: usize, columns: usize| if transposed { [1, rows] } else { [columns, 1] };
        [of(self.transposed[0], self.m, self.k), of(self.transposed[1], self.k, self.n)]
    }

    /// The number of multiplications in a row.
    pub fn terms(self) -> usize {
        width(&[self.groups, self.m, self.k, self.n])
    }
}
