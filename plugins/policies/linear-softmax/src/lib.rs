//! A candidate's score is a weighted sum of its features, and that of stopping a weighted sum of the context's.
//!
//! Each weight is a parameter with its feature's name, so the heuristic can be read off and typed into a compiler.

use sandlot_sdk::{
    Applied, CandidateInputs, Head, Init, Layout, Linear, Memory, Policy, Request, Result, Tensor, Variable, policy,
};

enum Output {
    /// The weights of a candidate's features, and of the context's.
    Choice([Vec<Variable>; 2]),
    /// Such as a value. It reads the candidates' mean and the context.
    Other(Linear),
}

struct LinearSoftmax {
    inputs: CandidateInputs,
    outputs: Vec<Output>,
    pooled: u32,
}

impl Policy for LinearSoftmax {
    type Options = ();

    fn new((): (), request: Request) -> Result<Self> {
        let inputs = CandidateInputs::new(&request)?;
        let pooled = (inputs.features.len() + inputs.context.len()) as u32 + 1;
        let several = request.heads.iter().filter(|head| inputs.is_choice(head)).count() > 1;
        let output = |head: &Head| {
            let prefix = if several { format!("{}.", head.name) } else { String::new() };
            let weight = |name: String| Variable::parameter(&format!("{prefix}{name}"), &[], Init::Fill(0.0));
            let stop = inputs.context.iter().map(|name| format!("stop.{name}")).chain(["stop".into()]);
            match inputs.is_choice(head) {
                true => Output::Choice([
                    inputs.features.iter().map(|name| weight(format!("pick.{name}"))).collect(),
                    stop.map(weight).collect(),
                ]),
                false => Output::Other(Linear::new(&head.name, pooled, head.size, head.gain)),
            }
        };
        Ok(Self { outputs: request.heads.iter().map(output).collect(), inputs, pooled })
    }

    fn layout(&self) -> Layout {
        Layout::new(self.pooled, Vec::new())
    }

    fn apply(&self, inputs: &[Tensor], _: &Memory) -> Applied {
        let (candidates, context) = self.inputs.split(inputs);
        let pooled = Tensor::concat(&[candidates.mean_along(0), context], 0);
        let weigh = |x: Tensor, weights: &[Variable]| {
            let column =
                Tensor::concat(&Vec::from_iter(weights.iter().map(|weight| weight.read().reshape(&[1, 1]))), 0);
            x.linear(column, None).flatten()
        };
        let output = |output: &Output| match output {
            Output::Choice([pick, stop]) => Tensor::concat(&[weigh(candidates, pick), weigh(context, stop)], 0),
            Output::Other(layer) => layer.apply(pooled),
        };
        Applied {
            outputs: if self.outputs.is_empty() { vec![pooled] } else { self.outputs.iter().map(output).collect() },
            memory: Vec::new(),
        }
    }
}

policy!(LinearSoftmax);
