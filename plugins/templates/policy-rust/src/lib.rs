//! One hidden layer, with a shortcut around a second.

use sandlot_sdk::{Applied, Heads, Layout, Linear, Memory, Part, Policy, Request, Result, Tensor, options, policy};

options! {
    struct Options {
        /// The width of both layers.
        width: u32 = 64, 1..=4096;
    }
}

struct Residual {
    inputs: Vec<Part>,
    layers: [Linear; 2],
    heads: Heads,
    width: u32,
}

impl Policy for Residual {
    type Options = Options;

    fn new(Options { width }: Options, request: Request) -> Result<Self> {
        let size = request.inputs.iter().map(|part| part.space.choices()).sum();
        let layers = [Linear::new("first", size, width, 1.0), Linear::new("second", width, width, 1.0)];
        Ok(Self { inputs: request.inputs, layers, heads: Heads::new(&request.heads, width), width })
    }

    fn layout(&self) -> Layout {
        Layout::new(self.width, Vec::new())
    }

    fn apply(&self, inputs: &[Tensor], _: &Memory) -> Applied {
        let encoded: Vec<_> = self.inputs.iter().zip(inputs).map(|(part, &x)| part.space.encode(x).flatten()).collect();
        let x = self.layers[0].apply(Tensor::concat(&encoded, 0)).tanh();
        Applied { outputs: self.heads.apply(x + self.layers[1].apply(x).tanh()), memory: Vec::new() }
    }
}

policy!(Residual);
