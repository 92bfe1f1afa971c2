//! A multilayer perceptron over all the inputs, flattened and joined.

use sandlot_sdk::{
    Applied, Dtype, Heads, Layout, Memory, Part, Policy, Request, Result, Space, Stack, Tensor, decide, options,
    policy, warn,
};

options! {
    struct Options {
        /// The width of each hidden layer.
        hidden: Vec<u32> = [64, 64], 1..=65_536;
        /// The function after each hidden layer.
        activation: String = "tanh", ["tanh", "relu"];
        /// Normalises each hidden layer before its activation.
        layer_norm: bool = false;
        /// Normalises each hidden layer over the minibatch while learning, and by running moments otherwise.
        batch_norm: bool = false;
        /// The chance with which each hidden unit is zeroed while learning.
        dropout: f64 = 0.0, 0.0..=0.99;
        /// Maps each input of `f32` that has two finite bounds to between −1 and 1.
        rescale: bool = false;
    }
}

struct Mlp {
    inputs: Vec<Part>,
    rescale: bool,
    stack: Stack,
    heads: Heads,
}

impl Policy for Mlp {
    type Options = Options;

    fn new(options: Options, Request { inputs, heads, .. }: Request) -> Result<Self> {
        let activation = if options.activation == "relu" { Tensor::relu } else { Tensor::tanh };
        let width = inputs.iter().map(|part| part.space.choices()).sum();
        decide(format!("{width} inputs, and {} layers of {:?}", options.activation, options.hidden));
        if options.rescale && !inputs.iter().flat_map(|part| part.space.bounds()).any(|(low, high)| high - low < 1e30) {
            warn("`rescale` has no effect, since no input has bounds; `algorithm.normalize_obs` takes them away");
        }
        let stack = Stack::new(width, &options.hidden, activation, options.layer_norm).with_dropout(options.dropout);
        let stack = if options.batch_norm { stack.with_batch_norm() } else { stack };
        Ok(Self { inputs, rescale: options.rescale, heads: Heads::new(&heads, stack.features), stack })
    }

    fn layout(&self) -> Layout {
        Layout::new(self.stack.features, Vec::new())
    }

    fn apply(&self, inputs: &[Tensor], _: &Memory) -> Applied {
        let encode = |(Part { space, .. }, &x): (&Part, _)| {
            let x = space.encode(x).flatten();
            if self.rescale && space.dtype() == Dtype::F32 { rescale(space, x) } else { x }
        };
        let encoded: Vec<_> = self.inputs.iter().zip(inputs).map(encode).collect();
        Applied { outputs: self.heads.apply(self.stack.apply(Tensor::concat(&encoded, 0))), memory: Vec::new() }
    }
}

fn rescale(space: &Space, x: Tensor) -> Tensor {
    let line = |(low, high): (f64, f64)| match high - low {
        range @ 1e-30..1e30 => ((2.0 / range) as f32, (-(low + high) / range) as f32),
        _ => (1.0, 0.0),
    };
    let (slopes, offsets): (Vec<_>, Vec<_>) = space.bounds().into_iter().map(line).unzip();
    x * Tensor::constant(&[space.width()], &slopes) + Tensor::constant(&[space.width()], &offsets)
}

policy!(Mlp);
