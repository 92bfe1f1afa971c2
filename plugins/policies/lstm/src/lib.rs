//! A long short-term memory (Hochreiter and Schmidhuber, 1997), with its gates in PyTorch's order.

use sandlot_sdk::{Applied, Layout, Memory, Policy, Recurrent, RecurrentOptions, Request, Result, Tensor, policy};

struct Lstm(Recurrent);

impl Policy for Lstm {
    type Options = RecurrentOptions;
    const ABILITIES: &[&str] = &["recurrent"];

    fn new(options: RecurrentOptions, request: Request) -> Result<Self> {
        Ok(Self(Recurrent::new(&options, request, 4)))
    }

    fn layout(&self) -> Layout {
        self.0.layout(2)
    }

    fn apply(&self, inputs: &[Tensor], memory: &Memory) -> Applied {
        self.0.apply(inputs, memory, |from_input, from_state, state| {
            let [write, keep, candidate, show] = self.0.split(from_input + from_state);
            let cell = keep.sigmoid() * state[1] + write.sigmoid() * candidate.tanh();
            vec![show.sigmoid() * cell.tanh(), cell]
        })
    }
}

policy!(Lstm);
