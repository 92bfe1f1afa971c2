//! Support for finding the source of a NaN: turning the checks on, and describing the node that failed one.

use std::collections::{HashSet, VecDeque};

use super::{Graph, Init, Kind, Role, Tensor};
use crate::error::Result;
use crate::op::Op;

/// The most ancestors of a node that are searched for a label.
const MAX_ANCESTORS: usize = 64;

impl Graph {
    /// Makes engines check every value and gradient, and fail at the first that is not finite. The checks slow programs
    /// down.
    pub fn watch_numerics(&mut self) -> Result<()> {
        let variable = self.variable("numerics#first", Role::Transient, &[], Init::Fill(0.0))?;
        self.numerics = Some(self.info(variable)?.range.start);
        Ok(())
    }

    /// The number of operations that have been recorded.
    pub fn operations(&self) -> usize {
        self.nodes.len()
    }

    /// Notes where in a plugin's source the operations after the first `earlier` ones were recorded.
    pub fn locate(&mut self, earlier: usize, place: String) {
        let nodes = earlier.max(self.places.last().map_or(0, |(nodes, _)| nodes.end))..self.nodes.len();
        if !nodes.is_empty() {
            self.places.push((nodes, place));
        }
    }

    /// A tensor's label, if it has one.
    pub fn label_of(&self, x: Tensor) -> Option<&str> {
        self.labels.get(&x).map(String::as_str)
    }

    /// A node's number, operation and shape, the nearest label that it was computed from, and where it was recorded.
    pub(crate) fn explain(&self, x: Tensor) -> String {
        let index = x.0 as usize;
        let found = self.places.get(self.places.partition_point(|(nodes, _)| nodes.end <= index));
        match found.filter(|(nodes, _)| nodes.contains(&index)) {
            Some((_, place)) => format!("{}, recorded at {place}", self.identify(x)),
            None => self.identify(x),
        }
    }

    fn identify(&self, x: Tensor) -> String {
        let node = &self.nodes[x.0 as usize];
        let operation = match &node.kind {
            Kind::Op(Op::Unary(function)) => format!("{function:?}").to_lowercase(),
            Kind::Op(Op::Binary(function)) => function.name().into(),
            Kind::Op(Op::Reduce(fold, _) | Op::Total(fold)) => format!("{fold:?}").to_lowercase(),
            Kind::Op(Op::Product(_, window, _)) => if window.taps() > 1 { "conv2d" } else { "linear" }.into(),
            Kind::Op(Op::Recur { .. }) => "accumulate".into(),
            Kind::Op(Op::State(_)) => "variable".into(),
            Kind::Op(other) => {
                format!("{other:?}").to_lowercase().chars().take_while(char::is_ascii_alphabetic).collect()
            }
            Kind::Result { .. } => "loop".into(),
            _ => "grad".into(),
        };
        let (mut pending, mut seen) =
            (VecDeque::from_iter(node.args.iter().copied().take(MAX_ANCESTORS)), HashSet::new());
        while let Some(earlier) = pending.pop_front().filter(|_| seen.len() < MAX_ANCESTORS) {
            if let Some(label) = self.labels.get(&earlier) {
                return format!("node {}, `{operation}` {}, computed from `{label}`", x.0, self.describe(x));
            }
            if seen.insert(earlier) {
                pending.extend(self.nodes[earlier.0 as usize].args.iter().take(MAX_ANCESTORS));
            }
        }
        format!("node {}, `{operation}` {}", x.0, self.describe(x))
    }
}
