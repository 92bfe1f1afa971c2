//! One network scores each candidate from its features and the context. Stopping, and values, read the candidates' mean.

use sandlot_sdk::{
    Applied, CandidateInputs, Head, Layout, Linear, Memory, Policy, Request, Result, Shape, Stack, Tensor, options,
    policy,
};

options! {
    struct Options {
        /// The width of each hidden layer.
        hidden: Vec<u32> = [32, 32], 1..=65_536;
        /// The function after each hidden layer.
        activation: String = "tanh", ["tanh", "relu"];
    }
}

struct Scorer {
    inputs: CandidateInputs,
    stack: Stack,
    /// For each head: the layer that scores a candidate, if it is a choice, and the one for its other numbers.
    heads: Vec<(Option<Linear>, Linear)>,
    pooled: u32,
}

impl Policy for Scorer {
    type Options = Options;

    fn new(options: Options, request: Request) -> Result<Self> {
        let inputs = CandidateInputs::new(&request)?;
        let (activation, context) =
            (if options.activation == "relu" { Tensor::relu } else { Tensor::tanh }, inputs.context.len() as u32 + 1);
        let stack = Stack::new(inputs.features.len() as u32 + context, &options.hidden, activation, false);
        let pooled = stack.features + context;
        let layers = |head @ Head { name, size, gain, .. }: &Head| match inputs.is_choice(head) {
            true => (
                Some(Linear::new(name, stack.features, 1, *gain)),
                Linear::new(&format!("{name}.stop"), pooled, 1, *gain),
            ),
            false => (None, Linear::new(name, pooled, *size, *gain)),
        };
        Ok(Self { heads: request.heads.iter().map(layers).collect(), inputs, stack, pooled })
    }

    fn layout(&self) -> Layout {
        Layout::new(self.pooled, Vec::new())
    }

    fn apply(&self, inputs: &[Tensor], _: &Memory) -> Applied {
        let ((candidates, context), most) = (self.inputs.split(inputs), self.inputs.most);
        let Shape { lead, dims } = context.shape();
        let beside = context.broadcast(&Shape { lead, dims: vec![most, dims[0]] });
        let hidden = self.stack.apply(Tensor::concat(&[candidates, beside], 1));
        // Rows past the last candidate are zeros.
        let offered = Tensor::from(0.0).less(candidates.abs().max_along(1)).reshape(&[most, 1]);
        let pooled = Tensor::concat(&[(hidden * offered).sum_along(0) / offered.sum_along(0).max(1.0), context], 0);
        let output = |(score, rest): &(Option<Linear>, Linear)| {
            Tensor::concat(
                &Vec::from_iter(
                    score.map(|score| score.apply(hidden).flatten()).into_iter().chain([rest.apply(pooled)]),
                ),
                0,
            )
        };
        Applied {
            outputs: if self.heads.is_empty() { vec![pooled] } else { self.heads.iter().map(output).collect() },
            memory: Vec::new(),
        }
    }
}

policy!(Scorer);
