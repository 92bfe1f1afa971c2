//! The minimal gated recurrent unit (Feng et al., 2024). Its gate and its candidate read the input alone, so the state
//! is a discounted sum, and a whole sequence takes one matrix product and one pass over time.

use sandlot_sdk::{
    Applied, Heads, Layout, Lead, Linear, Memory, Network, Policy, Request, Result, Stack, SubNetwork, Tensor, options,
    policy,
};

options! {
    struct Options {
        /// The length of the state.
        size: u32 = 64, 1..=4096;
        /// The width of each hidden layer between the state and the heads.
        hidden: Vec<u32> = [0; 0], 1..=65_536;
        /// The policy whose features the cell reads.
        encoder: SubNetwork = "mlp";
    }
}

struct MinGru {
    encoder: Network,
    gate: Linear,
    candidate: Linear,
    stack: Stack,
    heads: Heads,
    size: u32,
}

impl Policy for MinGru {
    type Options = Options;
    const ABILITIES: &[&str] = &["recurrent"];

    fn new(Options { size, hidden, encoder }: Options, request: Request) -> Result<Self> {
        let encoder = encoder.create(&Request::new(request.inputs, Vec::new()));
        let [gate, candidate] =
            ["gate", "candidate"].map(|name| Linear::new(name, encoder.layout().features, size, 1.0));
        let stack = Stack::new(size, &hidden, Tensor::tanh, false);
        Ok(Self { encoder, gate, candidate, heads: Heads::new(&request.heads, stack.features), stack, size })
    }

    fn layout(&self) -> Layout {
        Layout::new(self.stack.features, [vec![vec![self.size]], self.encoder.layout().memory].concat())
    }

    fn apply(&self, inputs: &[Tensor], memory: &Memory) -> Applied {
        let (before, inner) = (memory.state[0], Memory { state: memory.state[1..].to_vec(), starts: memory.starts });
        let encoded = self.encoder.apply_from(inputs, &inner);
        let (gate, candidate) =
            (self.gate.apply(encoded.outputs[0]).sigmoid(), self.candidate.apply(encoded.outputs[0]));

        let state = if gate.shape().lead == Lead::Steps && before.shape().lead != Lead::Steps {
            let kept = memory.starts.map_or(1.0 - gate, |starts| starts.select(0.0, 1.0 - gate));
            let inherited = Tensor::step_number().select(0.0, kept * before);
            (gate * candidate + inherited).accumulate_past(kept)
        } else {
            gate * candidate + (1.0 - gate) * before
        };
        Applied { outputs: self.heads.apply(self.stack.apply(state)), memory: [vec![state], encoded.memory].concat() }
    }
}

policy!(MinGru);
