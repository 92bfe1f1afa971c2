//! Recurrent state, for the policies that compute it and the algorithms that carry it.

use crate::layers::{Heads, Linear};
use crate::network::{Applied, Layout, Memory, Network, Request};
use crate::options::SubNetwork;
use crate::program::{Acting, Program};
use crate::tensor::{Lead, Tensor};

impl Memory {
    /// Runs a recurrent cell over `x`, a step for each row or along sequences, whichever this memory is for.
    ///
    /// `cell` turns one step's input and the state before into the state after. Returns that for every row.
    #[track_caller]
    pub fn unroll(&self, x: Tensor, cell: impl FnOnce(Tensor, &[Tensor]) -> Vec<Tensor>) -> Vec<Tensor> {
        if x.shape().lead != Lead::Steps || self.state.iter().any(|state| state.shape().lead == Lead::Steps) {
            return cell(x, &self.state);
        }
        let sequences: Vec<_> = [x].into_iter().chain(self.starts).collect();
        Tensor::scan(&sequences, &self.state, false, |step, carried| {
            let reset = |&state: &Tensor| step.get(1).map_or(state, |start| start.select(0.0, state));
            let after = cell(step[0], &carried.iter().map(reset).collect::<Vec<_>>());
            (after.clone(), after)
        })
    }
}

/// A network whose recurrent state, if it has any, is kept by each agent and stored with each step.
#[derive(Debug, Clone)]
pub struct StatefulNetwork {
    /// The network.
    pub network: Network,
    /// The name and the shape of each part of the state.
    parts: Vec<(String, Vec<u32>)>,
}

impl StatefulNetwork {
    /// Builds a network.
    #[track_caller]
    pub fn new(name: &str, request: &Request) -> Self {
        let network = Network::new(name, request);
        let parts =
            network.layout().memory.into_iter().enumerate().map(|(index, dims)| (format!("{name}{index}"), dims));
        Self { network, parts: parts.collect() }
    }

    /// Whether it has any state.
    pub fn is_recurrent(&self) -> bool {
        !self.parts.is_empty()
    }

    /// A frozen copy, such as a target network. It starts from the states that the original has stored.
    #[must_use]
    #[track_caller]
    pub fn copy(&self, name: &str) -> Self {
        Self { network: self.network.copy(name), parts: self.parts.clone() }
    }

    /// The state that the agent had before each of a learner's rows.
    #[track_caller]
    pub fn stored_state(&self, program: Program) -> Vec<Tensor> {
        self.parts.iter().map(|(name, _)| program.read(&format!("state.{name}"))).collect()
    }

    /// The heads while acting. This declares the state, so it is called once, before [`StatefulNetwork::apply`].
    #[track_caller]
    pub fn act(&self, acting: Acting, inputs: &[Tensor]) -> Vec<Tensor> {
        let state = self.parts.iter().map(|(name, dims)| acting.state(name, dims)).collect();
        let applied = self.network.apply_from(inputs, &Memory { state, starts: None });
        self.parts.iter().zip(applied.memory).for_each(|((name, _), next)| acting.carry(name, next));
        applied.outputs
    }

    /// Applies the network to a learner's rows. Each step, or each sequence, starts from the state stored with it.
    #[track_caller]
    pub fn apply(&self, program: Program, inputs: &[Tensor]) -> Applied {
        let stored = self.stored_state(program);
        let memory = match stored.first().map(|state| state.shape().lead) {
            Some(Lead::Steps) => {
                Memory { state: stored.into_iter().map(Tensor::first).collect(), starts: Some(program.read("start")) }
            }
            _ => Memory { state: stored, starts: None },
        };
        self.network.apply_from(inputs, &memory)
    }

    /// The heads for the next observation of each row that gave `applied`. The recurrent state is not reset first,
    /// even where the episode has ended.
    #[track_caller]
    pub fn apply_after(&self, applied: &Applied, next_inputs: &[Tensor]) -> Vec<Tensor> {
        self.network.apply_from(next_inputs, &Memory { state: applied.memory.clone(), starts: None }).outputs
    }
}

crate::options! {
    pub struct RecurrentOptions {
        /// The length of the state.
        size: u32 = 64, 1..=4096;
        /// The policy whose features the cell reads.
        encoder: SubNetwork = "mlp";
    }
}

/// What policies such as GRU and LSTM share: an encoder, the two products that feed the gates, and the heads.
#[derive(Debug, Clone)]
pub struct Recurrent {
    encoder: Network,
    from_input: Linear,
    from_state: Linear,
    heads: Heads,
    size: u32,
}

impl Recurrent {
    /// Builds the layers for a cell with this many gates.
    #[track_caller]
    pub fn new(RecurrentOptions { size, encoder }: &RecurrentOptions, request: Request, gates: u32) -> Self {
        let encoder = encoder.create(&Request::new(request.inputs, Vec::new()));
        let from_input = Linear::new("input", encoder.layout().features, gates * size, 1.0);
        let from_state = Linear::new("state", *size, gates * size, 1.0);
        Self { encoder, from_input, from_state, heads: Heads::new(&request.heads, *size), size: *size }
    }

    /// The layout for a cell whose state is this many vectors. A recurrent encoder's state follows them.
    #[track_caller]
    pub fn layout(&self, vectors: usize) -> Layout {
        Layout::new(self.size, [vec![vec![self.size]; vectors], self.encoder.layout().memory].concat())
    }

    /// Splits a product into a slice for each gate.
    #[track_caller]
    pub fn split<const GATES: usize>(&self, x: Tensor) -> [Tensor; GATES] {
        std::array::from_fn(|gate| x.slice(-1, gate as u32 * self.size, self.size))
    }

    /// `cell` gives the new state from both products and the old state. The first vector of a state is its output.
    #[track_caller]
    pub fn apply(
        &self,
        inputs: &[Tensor],
        memory: &Memory,
        cell: impl FnOnce(Tensor, Tensor, &[Tensor]) -> Vec<Tensor>,
    ) -> Applied {
        let (own, inner) = memory.state.split_at(memory.state.len() - self.encoder.layout().memory.len());
        let [own, inner] = [own, inner].map(|state| Memory { state: state.to_vec(), starts: memory.starts });
        let encoded = self.encoder.apply_from(inputs, &inner);
        // The input is multiplied outside the loop over time, so that all steps share one large matrix product.
        let state = own.unroll(self.from_input.apply(encoded.outputs[0]), |x, state| {
            cell(x, self.from_state.apply(state[0]), state)
        });
        Applied { outputs: self.heads.apply(state[0]), memory: [state, encoded.memory].concat() }
    }
}
