//! A multilayer perceptron over all the inputs, flattened and joined.

use std::f32::consts::SQRT_2;

use sandlot_sdk::{
    Applied, Dtype, Heads, Layout, Linear, Memory, Policy, Request, Result, Space, Tensor, options, policy,
};

options! {
    struct Options {
        /// The width of each hidden layer.
        hidden: Vec<u32> = [64, 64], 1..=65_536;
        /// The function after each hidden layer.
        activation: String = "tanh", ["tanh", "relu"];
    }
}

struct Mlp {
    inputs: Vec<Space>,
    layers: Vec<Linear>,
    activation: fn(Tensor) -> Tensor,
    features: u32,
    heads: Heads,
}

impl Policy for Mlp {
    type Options = Options;

    fn new(options: Options, request: Request) -> Result<Self> {
        let inputs: Vec<_> = request.inputs.into_iter().map(|part| part.space).collect();
        let mut features = inputs.iter().map(Space::choices).sum();
        let mut layers = Vec::new();
        for (index, &width) in options.hidden.iter().enumerate() {
            layers.push(Linear::new(&format!("layer{index}"), features, width, SQRT_2));
            features = width;
        }
        let activation = if options.activation == "relu" { Tensor::relu } else { Tensor::tanh };
        Ok(Self { inputs, layers, activation, features, heads: Heads::new(&request.heads, features) })
    }

    fn layout(&self) -> Layout {
        Layout::new(self.features, Vec::new())
    }

    fn apply(&self, inputs: &[Tensor], _: &Memory) -> Applied {
        let encoded: Vec<_> = self.inputs.iter().zip(inputs).flat_map(|(space, &x)| encode(space, x)).collect();
        let features =
            self.layers.iter().fold(Tensor::concat(&encoded, 0), |x, layer| (self.activation)(layer.apply(x)));
        Applied { outputs: self.heads.apply(features), memory: Vec::new() }
    }
}

/// One input as vectors: choices one-hot, and bytes scaled by their upper bound.
fn encode(space: &Space, x: Tensor) -> Vec<Tensor> {
    match space {
        Space::Discrete { n } => vec![x.one_hot(*n)],
        Space::MultiDiscrete { sizes } => {
            sizes.iter().zip(0..).map(|(&n, i)| x.slice(0, i, 1).one_hot(n).flatten()).collect()
        }
        Space::Box { dtype: Dtype::U8, .. } => {
            let greatest = space.bounds().into_iter().map(|(_, high)| high.min(255.0)).fold(1.0, f64::max);
            vec![x.flatten() * (1.0 / greatest)]
        }
        _ => vec![x.flatten()],
    }
}

policy!(Mlp);
