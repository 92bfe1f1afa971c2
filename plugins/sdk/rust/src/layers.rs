//! Building blocks of networks.

use std::f32::consts::SQRT_2;

use crate::learning::{BatchNorm, Dropout};
use crate::network::Head;
use crate::spec::{Dtype, Space};
use crate::tensor::Tensor;
use crate::variable::{Init, Variable};

/// An image whose upper bound is greater than this is treated as unbounded, and is not divided by it.
const MAX_PIXEL: f64 = 65_536.0;

/// A fully connected layer.
#[derive(Debug, Clone, Copy)]
pub struct Linear {
    weight: Variable,
    bias: Variable,
}

impl Linear {
    /// A layer whose weight starts orthogonal, times `gain`, and whose bias starts at zero.
    #[track_caller]
    pub fn new(name: &str, inputs: u32, outputs: u32, gain: f32) -> Self {
        Self {
            weight: Variable::parameter(&format!("{name}.weight"), &[inputs, outputs], Init::Orthogonal(gain)),
            bias: Variable::parameter(&format!("{name}.bias"), &[outputs], Init::Fill(0.0)),
        }
    }

    /// Applies the layer along the last axis.
    #[track_caller]
    pub fn apply(self, x: Tensor) -> Tensor {
        x.linear(self.weight.read(), Some(self.bias.read()))
    }

    /// The weight and the bias, for an algorithm that makes a layer itself and must give it to an optimiser.
    pub fn parameters(self) -> [Variable; 2] {
        [self.weight, self.bias]
    }
}

/// A convolution over `[height, width, channels]`, with a square kernel.
#[derive(Debug, Clone, Copy)]
pub struct Conv {
    weight: Variable,
    bias: Variable,
    stride: u32,
    padding: u32,
}

impl Conv {
    /// A layer whose weight starts orthogonal, scaled for a ReLU, and whose bias starts at zero.
    #[track_caller]
    pub fn new(name: &str, inputs: u32, outputs: u32, kernel: u32, stride: u32, padding: u32) -> Self {
        let weight = Variable::parameter(
            &format!("{name}.weight"),
            &[kernel, kernel, inputs, outputs],
            Init::Orthogonal(SQRT_2),
        );
        Self {
            weight,
            bias: Variable::parameter(&format!("{name}.bias"), &[outputs], Init::Fill(0.0)),
            stride,
            padding,
        }
    }

    /// Applies the layer.
    #[track_caller]
    pub fn apply(self, x: Tensor) -> Tensor {
        x.conv2d(self.weight.read(), Some(self.bias.read()), (self.stride, self.stride), (self.padding, self.padding))
    }
}

/// A transposed convolution over `[height, width, channels]`, with a square kernel. It enlarges an image by its stride.
#[derive(Debug, Clone, Copy)]
pub struct ConvTranspose(Conv);

impl ConvTranspose {
    /// A layer whose weight starts orthogonal, scaled for a ReLU, and whose bias starts at zero.
    #[track_caller]
    pub fn new(name: &str, inputs: u32, outputs: u32, kernel: u32, stride: u32, padding: u32) -> Self {
        let dims = [kernel, kernel, outputs, inputs];
        let weight = Variable::parameter(&format!("{name}.weight"), &dims, Init::Orthogonal(SQRT_2));
        let bias = Variable::parameter(&format!("{name}.bias"), &[outputs], Init::Fill(0.0));
        Self(Conv { weight, bias, stride, padding })
    }

    /// Applies the layer.
    #[track_caller]
    pub fn apply(self, x: Tensor) -> Tensor {
        let Conv { weight, bias, stride, padding } = self.0;
        x.conv_transpose2d(weight.read(), Some(bias.read()), (stride, stride), (padding, padding), (0, 0))
    }
}

/// A learned vector for each of some classes. Looking one up costs the same however many classes there are.
#[derive(Debug, Clone, Copy)]
pub struct Embedding(Variable);

impl Embedding {
    /// A table that starts as standard normal numbers.
    #[track_caller]
    pub fn new(name: &str, classes: u32, features: u32) -> Self {
        Self(Variable::parameter(&format!("{name}.weight"), &[classes, features], Init::Normal(1.0)))
    }

    /// The vector of each index, along a new last axis; zeros where the index is out of range.
    #[track_caller]
    pub fn apply(self, index: Tensor) -> Tensor {
        self.0.read().embedding(index)
    }
}

/// Standardises the last axis, and then scales and shifts it by learned amounts.
#[derive(Debug, Clone, Copy)]
pub struct LayerNorm {
    scale: Variable,
    shift: Variable,
}

impl LayerNorm {
    /// A layer that starts by only standardising.
    #[track_caller]
    pub fn new(name: &str, features: u32) -> Self {
        let parameter = |part, value| Variable::parameter(&format!("{name}.{part}"), &[features], Init::Fill(value));
        Self { scale: parameter("scale", 1.0), shift: parameter("shift", 0.0) }
    }

    /// Applies the layer.
    #[track_caller]
    pub fn apply(self, x: Tensor) -> Tensor {
        x.layer_norm(1e-5) * self.scale.read() + self.shift.read()
    }
}

/// Hidden layers, each linear, then perhaps normalised, then activated, and then perhaps thinned by dropout.
#[derive(Debug, Clone)]
pub struct Stack {
    layers: Vec<(Linear, Option<LayerNorm>)>,
    widths: Vec<u32>,
    /// One for each layer, or none.
    batch_norms: Vec<BatchNorm>,
    activation: fn(Tensor) -> Tensor,
    dropout: Dropout,
    /// The length of the last layer's output.
    pub features: u32,
}

impl Stack {
    /// Layers of these widths, named `layer0` and so on.
    #[track_caller]
    pub fn new(inputs: u32, widths: &[u32], activation: fn(Tensor) -> Tensor, layer_norm: bool) -> Self {
        let (layers, batch_norms, dropout) = (Vec::new(), Vec::new(), Dropout::new(0.0));
        let mut stack = Self { layers, widths: widths.into(), batch_norms, activation, dropout, features: inputs };
        for (index, &width) in widths.iter().enumerate() {
            let linear = Linear::new(&format!("layer{index}"), stack.features, width, SQRT_2);
            stack.layers.push((linear, layer_norm.then(|| LayerNorm::new(&format!("norm{index}"), width))));
            stack.features = width;
        }
        stack
    }

    /// Adds batch normalisation after each linear layer, named `batch_norm0` and so on.
    #[must_use]
    #[track_caller]
    pub fn with_batch_norm(self) -> Self {
        let norm = |(index, &width)| BatchNorm::new(&format!("batch_norm{index}"), width);
        Self { batch_norms: self.widths.iter().enumerate().map(norm).collect(), ..self }
    }

    /// Adds dropout with this chance after each activation.
    #[must_use]
    #[track_caller]
    pub fn with_dropout(self, chance: f64) -> Self {
        Self { dropout: Dropout::new(chance), ..self }
    }

    /// Applies the layers.
    #[track_caller]
    pub fn apply(&self, mut x: Tensor) -> Tensor {
        // A closure would hide the caller's line from errors.
        for (index, (linear, norm)) in self.layers.iter().enumerate() {
            x = linear.apply(x);
            if let Some(norm) = self.batch_norms.get(index) {
                x = norm.apply(x);
            }
            if let Some(norm) = norm {
                x = norm.apply(x);
            }
            x = self.dropout.apply((self.activation)(x));
        }
        x
    }
}

impl Space {
    /// A value as a network should see it: choices as one-hot vectors, and bytes and images divided by their bound.
    ///
    /// A box keeps its shape. Flattened, the result has [`Space::choices`] entries.
    #[track_caller]
    pub fn encode(&self, x: Tensor) -> Tensor {
        match self {
            Self::Discrete { n } => x.one_hot(*n),
            Self::MultiDiscrete { sizes } => Tensor::concat(
                &Vec::from_iter(sizes.iter().zip(0..).map(|(&n, i)| x.slice(0, i, 1).one_hot(n).flatten())),
                0,
            ),
            Self::Box { dtype: Dtype::U8, high, .. } => {
                x * (1.0 / high.iter().map(|high| high.unwrap_or(255.0).min(255.0)).fold(1.0, f64::max))
            }
            Self::Box { low, high, .. } if self.is_image() => {
                let reach =
                    low.iter().chain(high).map(|bound| bound.map_or(f64::INFINITY, f64::abs)).fold(0.0, f64::max);
                if reach > 0.0 && reach != 1.0 && reach < MAX_PIXEL { x * (1.0 / reach) } else { x }
            }
            _ => x,
        }
    }
}

/// A linear layer for each head of a request.
#[derive(Debug, Clone)]
pub struct Heads(Vec<Linear>);

impl Heads {
    /// Makes a layer for each head, whose input is a vector of `features` numbers.
    #[track_caller]
    pub fn new(heads: &[Head], features: u32) -> Self {
        Self(heads.iter().map(|head| Linear::new(&head.name, features, head.size, head.gain)).collect())
    }

    /// Each head's output; the features themselves if there are no heads.
    #[track_caller]
    pub fn apply(&self, features: Tensor) -> Vec<Tensor> {
        let mut outputs = if self.0.is_empty() { vec![features] } else { Vec::new() };
        for head in &self.0 {
            outputs.push(head.apply(features));
        }
        outputs
    }
}
