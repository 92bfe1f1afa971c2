//! A gated recurrent unit (Cho et al., 2014), as PyTorch defines it.

use sandlot_sdk::{Applied, Layout, Memory, Policy, Recurrent, RecurrentOptions, Request, Result, Tensor, policy};

struct Gru {
    shell: Recurrent,
}

impl Policy for Gru {
    type Options = RecurrentOptions;
    const ABILITIES: &[&str] = &["recurrent"];

    fn new(options: RecurrentOptions, request: Request) -> Result<Self> {
        Ok(Self { shell: Recurrent::new(&options, request, 3) })
    }

    fn layout(&self) -> Layout {
        self.shell.layout(1)
    }

    fn apply(&self, inputs: &[Tensor], memory: &Memory) -> Applied {
        self.shell.apply(inputs, memory, |from_input, from_state, state| {
            let ([reset, keep, new], old) = (self.shell.split(from_input), self.shell.split::<3>(from_state));
            let candidate = (new + (reset + old[0]).sigmoid() * old[2]).tanh();
            vec![candidate + (keep + old[1]).sigmoid() * (state[0] - candidate)]
        })
    }
}

policy!(Gru);
