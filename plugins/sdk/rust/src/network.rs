//! Networks, as those who ask for them see them.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::bindings::networks;
use crate::plugin::granted;
use crate::program::Program;
use crate::spec::Part;
use crate::tensor::{Tensor, handles, wrapped};
use crate::variable::Variable;

/// One output of a network: a vector for each row.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Head {
    /// Names its parameters.
    pub name: String,
    /// The vector's length.
    pub size: u32,
    /// How large it is at first, for features of size 1.
    pub gain: f32,
}

impl Head {
    /// A head from its fields.
    pub fn new(name: &str, size: u32, gain: f32) -> Self {
        Self { name: name.into(), size, gain }
    }
}

/// What a network must take and give.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    format: u32,
    /// Its inputs.
    pub inputs: Vec<Part>,
    /// Its outputs. With none it is an encoder, whose one output is its features.
    pub heads: Vec<Head>,
}

impl Request {
    /// A request from its fields.
    pub fn new(inputs: Vec<Part>, heads: Vec<Head>) -> Self {
        Self { format: 1, inputs, heads }
    }
}

/// The sizes that a network has chosen.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Layout {
    format: u32,
    /// The length of the vector that its heads read.
    pub features: u32,
    /// The shape of each part of its recurrent state.
    #[serde(default)]
    pub memory: Vec<Vec<u32>>,
}

impl Layout {
    /// A layout from its fields.
    pub fn new(features: u32, memory: Vec<Vec<u32>>) -> Self {
        Self { format: 1, features, memory }
    }
}

/// The recurrent state that a network starts from.
#[derive(Debug, Clone, Default)]
pub struct Memory {
    /// For each row; or, if it lacks the inputs' time axis, before the first step of each sequence.
    pub state: Vec<Tensor>,
    /// In a sequence, 1 at each step that begins an episode, before which the state is zeroed.
    pub starts: Option<Tensor>,
}

/// What applying a network gives.
#[derive(Debug, Clone)]
pub struct Applied {
    /// Each head, in the order of the request.
    pub outputs: Vec<Tensor>,
    /// The recurrent state after each row's step.
    pub memory: Vec<Tensor>,
}

/// A network, built by whichever policy the config names for it.
#[derive(Debug, Clone, Copy)]
pub struct Network(u32);

impl Network {
    /// Builds a network. The config's `[networks.NAME]` overrides `[policy]` for it.
    #[track_caller]
    pub fn new(name: &str, request: &Request) -> Self {
        Self(granted(networks::create(name, &json!(request).to_string())))
    }

    /// The sizes that it has chosen.
    #[track_caller]
    pub fn layout(self) -> Layout {
        granted(serde_json::from_str(&granted(networks::layout(self.0))).map_err(|error| error.to_string()))
    }

    /// The heads of a network without recurrent state.
    #[track_caller]
    pub fn apply(self, inputs: &[Tensor]) -> Vec<Tensor> {
        self.apply_from(inputs, &Memory::default()).outputs
    }

    /// The heads and the new recurrent state.
    #[track_caller]
    pub fn apply_from(self, inputs: &[Tensor], memory: &Memory) -> Applied {
        let starts = memory.starts.map(|starts| starts.0);
        let applied = granted(networks::apply(self.0, &handles(inputs), &handles(&memory.state), starts));
        Applied { outputs: wrapped(applied.outputs), memory: wrapped(applied.memory) }
    }

    /// What an optimiser can train.
    #[track_caller]
    pub fn parameters(self) -> Vec<Variable> {
        granted(networks::parameters(self.0)).into_iter().map(Variable).collect()
    }

    /// Its parameters and statistics. A copy's are in the order of the original's.
    #[track_caller]
    pub fn weights(self) -> Vec<Variable> {
        granted(networks::weights(self.0)).into_iter().map(Variable).collect()
    }

    /// Makes a program move this copy's weights a share of the way to its original's.
    #[track_caller]
    pub fn follow(self, program: Program, original: Self, share: f64) {
        for (own, theirs) in self.weights().into_iter().zip(original.weights()) {
            program.assign(
                own,
                if share == 1.0 { theirs.read() } else { own.read() + share * (theirs.read() - own.read()) },
            );
        }
    }

    /// Keeps its weights as they start: they are no longer parameters.
    #[must_use]
    #[track_caller]
    pub fn frozen(self) -> Self {
        granted(networks::freeze(self.0));
        self
    }

    /// A frozen copy, which changes only by assignment to its [`Network::weights`].
    #[must_use]
    #[track_caller]
    pub fn copy(self, name: &str) -> Self {
        Self(granted(networks::copy(self.0, name)))
    }
}
