//! A set of weights on its way to the actors.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use rkyv::util::AlignedVec;
use sandlot_contract::Result;
use sandlot_train::Weights;

use crate::wire::{Bulk, omissions};

/// Weights that the trainer has published. They are serialised once for all the actors that lack the same parts.
pub(super) struct Published {
    pub weights: Weights,
    /// The leader's incarnation, and the serial of the weights.
    order: (u64, u64),
    /// The messages that have been made, by the parts that they leave out.
    messages: Mutex<HashMap<Vec<bool>, Arc<AlignedVec>>>,
}

impl Published {
    pub fn new(weights: Weights, order: (u64, u64)) -> Self {
        Self { weights, order, messages: Mutex::default() }
    }

    /// The message for an actor that was last sent the weights `known`.
    pub fn message(&self, known: Option<&Weights>) -> Result<Arc<AlignedVec>> {
        Ok(match self.messages.lock().entry(omissions(&self.weights, known)) {
            Entry::Occupied(made) => made.get().clone(),
            Entry::Vacant(place) => place.insert(Bulk::weights(&self.weights, known, self.order)?.into()).clone(),
        })
    }
}
