//! Operations on `[height, width, channels]`. Each pair of sizes is vertical, then horizontal.

use super::{Tensor, recorded};
use crate::bindings::tensors;

impl Tensor {
    /// Convolves `[height, width, inputs]` with a weight of `[rows, columns, inputs, outputs]`.
    #[must_use]
    #[track_caller]
    pub fn conv2d(self, weight: Self, bias: Option<Self>, stride: (u32, u32), padding: (u32, u32)) -> Self {
        recorded(tensors::conv2d(self.0, weight.0, bias.map(|bias| bias.0), stride, padding))
    }

    /// The transpose of [`Tensor::conv2d`], for a weight of `[rows, columns, outputs, inputs]`. `output_padding` adds
    /// rows at the bottom and columns on the right.
    #[must_use]
    #[track_caller]
    pub fn conv_transpose2d(
        self,
        weight: Self,
        bias: Option<Self>,
        stride: (u32, u32),
        padding: (u32, u32),
        output_padding: (u32, u32),
    ) -> Self {
        recorded(tensors::conv_transpose2d(self.0, weight.0, bias.map(|bias| bias.0), stride, padding, output_padding))
    }

    /// The greatest value in each window.
    #[must_use]
    #[track_caller]
    pub fn max_pool2d(self, kernel: (u32, u32), stride: (u32, u32), padding: (u32, u32)) -> Self {
        recorded(tensors::max_pool2d(self.0, kernel, stride, padding))
    }

    /// The mean of each window. Padding counts as zeros.
    #[must_use]
    #[track_caller]
    pub fn avg_pool2d(self, kernel: (u32, u32), stride: (u32, u32), padding: (u32, u32)) -> Self {
        recorded(tensors::avg_pool2d(self.0, kernel, stride, padding))
    }
}
