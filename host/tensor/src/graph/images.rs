//! Convolutions and pooling, over images of `[height, width, channels]`.

use super::{Graph, Tensor};
use crate::error::{Result, require, within};
use crate::op::{Fold, MAX_EXACT, Op, Product, Window};
use crate::shape::{Lead, Shape};

impl Graph {
    /// Convolves a batch of `[height, width, inputs]` with a weight of `[rows, columns, inputs, outputs]`.
    pub fn conv2d(
        &mut self,
        x: Tensor,
        weight: Tensor,
        bias: Option<Tensor>,
        stride: [usize; 2],
        padding: [usize; 2],
    ) -> Result<Tensor> {
        let (image, filter) = (self.shape(x)?, self.shape(weight)?);
        let operands = format!("{} with {}", self.describe(x), self.describe(weight));
        let ranks =
            image.lead != Lead::None && image.dims.len() == 3 && filter.lead == Lead::None && filter.dims.len() == 4;
        require!(
            ranks && image.dims[2] == filter.dims[2],
            "conv2d",
            "cannot convolve {operands}; it takes [batch, height, width, inputs] and [rows, columns, inputs, outputs]"
        );
        for i in 0..2 {
            require!(stride[i] > 0, "conv2d", "the stride must be at least 1");
            require!(padding[i] < filter.dims[i], "conv2d", "the padding must be smaller than the kernel");
            require!(filter.dims[i] <= image.dims[i] + 2 * padding[i], "conv2d", "the kernel is too large: {operands}");
        }
        let (inputs, outputs) = (filter.dims[2], filter.dims[3]);
        self.check_bias("conv2d", bias, outputs)?;
        let kernel = [filter.dims[0], filter.dims[1]];
        let window = Window { image: [image.dims[0], image.dims[1]], kernel, stride, padding, inputs, outputs };
        let [rows, columns] = window.result();
        self.product(window, x, weight, bias, Shape::new(image.lead, [rows, columns, outputs]))
    }

    /// The transpose of [`Graph::conv2d`] with this weight, which is therefore `[rows, columns, outputs, inputs]`. A
    /// side of `len` pixels becomes `(len − 1) · stride + kernel − 2 · padding + output_padding`.
    pub fn conv_transpose2d(
        &mut self,
        x: Tensor,
        weight: Tensor,
        bias: Option<Tensor>,
        stride: [usize; 2],
        padding: [usize; 2],
        output_padding: [usize; 2],
    ) -> Result<Tensor> {
        const NAME: &str = "conv-transpose2d";
        let (small, filter) = (self.shape(x)?, self.shape(weight)?);
        let operands = format!("{} with {}", self.describe(x), self.describe(weight));
        let ranks =
            small.lead != Lead::None && small.dims.len() == 3 && filter.lead == Lead::None && filter.dims.len() == 4;
        require!(
            ranks && small.dims[2] == filter.dims[3],
            NAME,
            "cannot convolve {operands}; it takes [batch, height, width, inputs] and [rows, columns, outputs, inputs]"
        );
        let (kernel, mut image) = ([filter.dims[0], filter.dims[1]], [0; 2]);
        for i in 0..2 {
            require!(stride[i] > 0, NAME, "the stride must be at least 1");
            require!(padding[i] < kernel[i], NAME, "the padding must be smaller than the kernel");
            require!(output_padding[i] < stride[i], NAME, "the output padding must be smaller than the stride");
            let reach = (small.dims[i] - 1).saturating_mul(stride[i]).saturating_add(kernel[i]);
            image[i] = reach.saturating_add(output_padding[i]).saturating_sub(2 * padding[i]);
            require!(image[i] > 0, NAME, "the padding leaves no pixel of {operands}");
        }
        let window = Window { image, kernel, stride, padding, inputs: filter.dims[2], outputs: filter.dims[3] };
        self.check_bias(NAME, bias, window.inputs)?;
        let shape = Shape::new(small.lead, [image[0], image[1], window.inputs]);
        let product = self.op(Op::product(Product::Input, window), &[x, weight], shape)?;
        bias.map_or(Ok(product), |bias| self.add(product, bias))
    }

    /// The greatest value of each channel under the kernel. In a tie, the gradient goes to the first.
    pub fn max_pool2d(
        &mut self,
        x: Tensor,
        kernel: [usize; 2],
        stride: [usize; 2],
        padding: [usize; 2],
    ) -> Result<Tensor> {
        let window = self.pooling_window("max-pool2d", x, kernel, stride, padding)?;
        let ([rows, columns], flat) = (window.result(), self.flatten(x)?);
        let shape = Shape::new(self.shape(x)?.lead, [rows, columns, window.inputs]);
        let winners = self.op(Op::Winners(window), &[x], shape)?;
        self.index_select(flat, 0, winners)
    }

    /// The mean of each channel under the kernel. Padding counts as zeros.
    pub fn avg_pool2d(
        &mut self,
        x: Tensor,
        kernel: [usize; 2],
        stride: [usize; 2],
        padding: [usize; 2],
    ) -> Result<Tensor> {
        let window = self.pooling_window("avg-pool2d", x, kernel, stride, padding)?;
        let mut sums = x;
        for (axis, len) in window.result().into_iter().enumerate() {
            let (starts, taps) = (self.iota(len)?, self.iota(kernel[axis])?);
            let starts = self.scale(starts, stride[axis] as f32)?;
            let starts = self.insert_axis(starts, 1)?;
            let taps = self.offset(taps, -(padding[axis] as f32))?;
            let places = self.add(starts, taps)?;
            let covered = self.index_select(sums, axis as i32, places)?;
            sums = self.reduce(Fold::Sum, covered, axis as i32 + 1)?;
        }
        self.scale(sums, 1.0 / window.taps() as f32)
    }

    fn pooling_window(
        &self,
        operation: &'static str,
        x: Tensor,
        kernel: [usize; 2],
        stride: [usize; 2],
        padding: [usize; 2],
    ) -> Result<Window> {
        let (shape, described) = (self.shape(x)?, self.describe(x));
        require!(shape.dims.len() == 3, operation, "takes the fixed axes [height, width, channels], not {described}");
        within(shape.width(), MAX_EXACT, || format!("the number of values in an image of `{operation}`"))?;
        for i in 0..2 {
            require!(kernel[i] > 0 && stride[i] > 0, operation, "the kernel and the stride must be at least 1");
            require!(padding[i] <= kernel[i] / 2, operation, "the padding must be at most half the kernel");
            let fits = kernel[i] <= MAX_EXACT && kernel[i] <= shape.dims[i] + 2 * padding[i];
            require!(fits, operation, "the kernel {kernel:?} is too large for {described}");
        }
        let (image, channels) = ([shape.dims[0], shape.dims[1]], shape.dims[2]);
        // A stride that passes the image gives one pixel, however long it is.
        let stride = [0, 1].map(|i| stride[i].min(image[i] + 1));
        Ok(Window { image, kernel, stride, padding, inputs: channels, outputs: channels })
    }
}
