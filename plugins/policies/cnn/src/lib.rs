//! Convolutions over each input of `[height, width, channels]`, and hidden layers over those and all the other inputs.
//!
//! The defaults are the network of Mnih et al. (2015).

use sandlot_sdk::{
    Applied, Conv, Error, Heads, Layout, Memory, Part, Policy, Request, Result, Stack, Tensor, options, policy,
};

options! {
    struct Options {
        /// The channels that each convolution gives.
        channels: Vec<u32> = [32, 64, 64], 1..=4096;
        /// The side of each one's kernel.
        kernels: Vec<u32> = [8, 4, 3], 1..=64;
        /// The stride of each.
        strides: Vec<u32> = [4, 2, 1], 1..=64;
        /// Surrounds each one's input with half a kernel of zeros.
        pad: bool = false;
        /// The width of each hidden layer after them.
        hidden: Vec<u32> = [512], 1..=65_536;
    }
}

struct Cnn {
    /// Each with its convolutions, if it is an image.
    inputs: Vec<(Part, Vec<Conv>)>,
    stack: Stack,
    heads: Heads,
}

impl Policy for Cnn {
    type Options = Options;

    fn new(options: Options, request: Request) -> Result<Self> {
        let layers = options.channels.len();
        if let Some((name, _)) = [("kernels", &options.kernels), ("strides", &options.strides)]
            .into_iter()
            .find(|(_, list)| list.len() != layers)
        {
            return Err(
                Error::new(format!("`{name}` needs an entry for each of the {layers} in `channels`")).in_option(name)
            );
        }
        if request.inputs.iter().all(|part| part.space.dims().len() != 3) {
            return Err(Error::new("no input is an image of [height, width, channels]; use `mlp`").in_option("plugin"));
        }
        let (mut inputs, mut width) = (Vec::new(), 0);
        for part in request.inputs {
            let (convolutions, features) = match part.space.dims()[..] {
                [height, width, channels] => convolutions(&options, &part.name, [height, width, channels])?,
                _ => (Vec::new(), part.space.choices()),
            };
            width += features;
            inputs.push((part, convolutions));
        }
        let stack = Stack::new(width, &options.hidden, Tensor::relu, false);
        Ok(Self { inputs, heads: Heads::new(&request.heads, stack.features), stack })
    }

    fn layout(&self) -> Layout {
        Layout::new(self.stack.features, Vec::new())
    }

    fn apply(&self, inputs: &[Tensor], _: &Memory) -> Applied {
        let encode = |((part, convolutions), &x): (&(Part, Vec<Conv>), _)| {
            convolutions.iter().fold(part.space.encode(x), |x, convolution| convolution.apply(x).relu()).flatten()
        };
        let features = Tensor::concat(&self.inputs.iter().zip(inputs).map(encode).collect::<Vec<_>>(), 0);
        Applied { outputs: self.heads.apply(self.stack.apply(features)), memory: Vec::new() }
    }
}

/// The layers for one image, and the number of values that they leave.
fn convolutions(options: &Options, name: &str, mut dims: [u32; 3]) -> Result<(Vec<Conv>, u32)> {
    let mut layers = Vec::new();
    for (index, &channels) in options.channels.iter().enumerate() {
        let (kernel, stride, [height, width, inputs]) = (options.kernels[index], options.strides[index], dims);
        let padding = if options.pad { kernel / 2 } else { 0 };
        if height.min(width) + 2 * padding < kernel {
            let message =
                format!("`{name}` is {height}x{width} at convolution {index}, too small for a kernel of {kernel}");
            return Err(Error::new(message).in_option("kernels"));
        }
        layers.push(Conv::new(&format!("{name}.conv{index}"), inputs, channels, kernel, stride, padding));
        let side = |side: u32| (side + 2 * padding - kernel) / stride + 1;
        dims = [side(height), side(width), channels];
    }
    let features = dims.into_iter().try_fold(1, u32::checked_mul).filter(|&features| features < 1 << 24);
    Ok((
        layers,
        features.ok_or_else(|| {
            Error::new(format!("the convolutions leave {dims:?} of `{name}`, which is too much")).in_option("strides")
        })?,
    ))
}

policy!(Cnn);
