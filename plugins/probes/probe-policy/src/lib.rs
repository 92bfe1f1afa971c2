//! A recurrent policy with a sub-network, for the tests. It is not embedded in the binary.

use sandlot_sdk::{
    Applied, Heads, Layout, Lead, Linear, Memory, Network, Policy, Request, Result, SubNetwork, Tensor, options, policy,
};

options! {
    struct Options {
        /// What the cell reads.
        encoder: SubNetwork = "mlp";
    }
}

const SIZE: u32 = 3;

struct Recurrent {
    encoder: Network,
    cell: Linear,
    heads: Heads,
}

impl Policy for Recurrent {
    type Options = Options;
    const ABILITIES: &[&str] = &["recurrent"];

    fn new(options: Options, request: Request) -> Result<Self> {
        let encoder = options.encoder.create(&Request::new(request.inputs, Vec::new()));
        let cell = Linear::new("cell", encoder.layout().features + SIZE, SIZE, 1.0);
        Ok(Self { encoder, cell, heads: Heads::new(&request.heads, SIZE) })
    }

    fn layout(&self) -> Layout {
        Layout::new(SIZE, vec![vec![SIZE]])
    }

    fn apply(&self, inputs: &[Tensor], memory: &Memory) -> Applied {
        let (features, before) = (self.encoder.apply(inputs)[0], memory.state[0]);
        let step = |x, state| self.cell.apply(Tensor::concat(&[x, state], 0)).tanh();
        let after = match memory.starts {
            Some(starts) if before.shape().lead != Lead::Steps => {
                Tensor::scan(&[features, starts], &[before], false, |x, state| {
                    let next = step(x[0], state[0] * (1.0 - x[1]));
                    (vec![next], vec![next])
                })[0]
            }
            _ => step(features, before),
        };
        Applied { outputs: self.heads.apply(after), memory: vec![after] }
    }
}

policy!(Recurrent);
