//! A multilayer perceptron over all the inputs, flattened and joined.

use sandlot_sdk::{Applied, Heads, Layout, Memory, Part, Policy, Request, Result, Stack, Tensor, options, policy};

options! {
    struct Options {
        /// The width of each hidden layer.
        hidden: Vec<u32> = [64, 64], 1..=65_536;
        /// The function after each hidden layer.
        activation: String = "tanh", ["tanh", "relu"];
        /// Normalises each hidden layer before its activation.
        layer_norm: bool = false;
    }
}

struct Mlp {
    inputs: Vec<Part>,
    stack: Stack,
    heads: Heads,
}

impl Policy for Mlp {
    type Options = Options;

    fn new(options: Options, Request { inputs, heads, .. }: Request) -> Result<Self> {
        let activation = if options.activation == "relu" { Tensor::relu } else { Tensor::tanh };
        let width = inputs.iter().map(|part| part.space.choices()).sum();
        let stack = Stack::new(width, &options.hidden, activation, options.layer_norm);
        Ok(Self { inputs, heads: Heads::new(&heads, stack.features), stack })
    }

    fn layout(&self) -> Layout {
        Layout::new(self.stack.features, Vec::new())
    }

    fn apply(&self, inputs: &[Tensor], _: &Memory) -> Applied {
        let encoded: Vec<_> = self.inputs.iter().zip(inputs).map(|(part, &x)| part.space.encode(x).flatten()).collect();
        Applied { outputs: self.heads.apply(self.stack.apply(Tensor::concat(&encoded, 0))), memory: Vec::new() }
    }
}

policy!(Mlp);
