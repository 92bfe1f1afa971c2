//! Building blocks of networks.

use crate::network::Head;
use crate::tensor::Tensor;
use crate::variable::{Init, Variable};

/// A fully connected layer.
#[derive(Debug, Clone, Copy)]
pub struct Linear {
    weight: Variable,
    bias: Variable,
}

impl Linear {
    /// A layer whose weight starts orthogonal, times `gain`, and whose bias starts at zero.
    #[track_caller]
    pub fn new(name: &str, inputs: u32, outputs: u32, gain: f32) -> Self {
        Self {
            weight: Variable::parameter(&format!("{name}.weight"), &[inputs, outputs], Init::Orthogonal(gain)),
            bias: Variable::parameter(&format!("{name}.bias"), &[outputs], Init::Fill(0.0)),
        }
    }

    /// Applies the layer along the last axis.
    #[track_caller]
    pub fn apply(self, x: Tensor) -> Tensor {
        x.linear(self.weight.read(), Some(self.bias.read()))
    }
}

/// A linear layer for each head of a request.
#[derive(Debug, Clone)]
pub struct Heads(Vec<Linear>);

impl Heads {
    /// Layers that read this many features.
    #[track_caller]
    pub fn new(heads: &[Head], features: u32) -> Self {
        Self(heads.iter().map(|head| Linear::new(&head.name, features, head.size, head.gain)).collect())
    }

    /// Each head's output; the features themselves if there are no heads.
    #[track_caller]
    pub fn apply(&self, features: Tensor) -> Vec<Tensor> {
        if self.0.is_empty() { vec![features] } else { self.0.iter().map(|head| head.apply(features)).collect() }
    }
}
