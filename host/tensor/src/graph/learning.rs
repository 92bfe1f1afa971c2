//! What a recorder needs to decide, once a graph is whole, which of its parts are learned from.

use std::collections::{BTreeMap, HashSet};

use super::{Body, Graph, Kind, Program, Tensor, Variable};
use crate::error::{Result, within};
use crate::op::{Binary, Op, Unary};
use crate::shape::{Lead, Shape};

/// Each loss costs a walk over the graph.
const MAX_LOSSES: usize = 1024;

impl Graph {
    /// A constant 0, which [`Graph::raise`] can turn into 1 after it has been used.
    pub fn lowered_flag(&mut self) -> Result<Tensor> {
        self.op(Op::constant(0.0), &[], Shape::new(Lead::None, []))
    }

    /// Makes a result of [`Graph::lowered_flag`] a constant 1.
    pub fn raise(&mut self, flag: Tensor) {
        self.nodes[flag.0 as usize].kind = Kind::Op(Op::constant(1.0));
    }

    /// Each number whose gradient is taken at some variables, with the values of those variables.
    pub fn losses(&self) -> Result<BTreeMap<Tensor, HashSet<Tensor>>> {
        let mut losses: BTreeMap<_, HashSet<_>> = BTreeMap::new();
        for node in self.nodes.iter().filter(|node| matches!(node.kind, Kind::Grad)) {
            if matches!(self.nodes[node.args[1].0 as usize].kind, Kind::Op(Op::State(_))) {
                losses.entry(node.args[0]).or_default().insert(node.args[1]);
            }
        }
        within(losses.len(), MAX_LOSSES, || "the number of losses".into()).map(|()| losses)
    }

    /// For each tensor, whether the gradient of one of the [`Graph::losses`] can flow back to it.
    pub fn reached_by_gradient(&self, loss: Tensor) -> Vec<bool> {
        let (mut reached, mut pending) = (vec![false; self.nodes.len()], vec![loss]);
        while let Some(x) = pending.pop() {
            if std::mem::replace(&mut reached[x.0 as usize], true) {
                continue;
            }
            let node = &self.nodes[x.0 as usize];
            match node.kind {
                Kind::Op(
                    Op::Detach
                    | Op::TopK(_)
                    | Op::Winners(_)
                    | Op::Unary(Unary::Floor | Unary::Finite)
                    | Op::Binary(Binary::Less | Binary::LessEqual | Binary::Equal),
                ) => {}
                Kind::Op(Op::Select | Op::ScatterTotal(_)) => pending.extend(&node.args[1..]),
                Kind::Op(Op::Gather(_)) => pending.push(node.args[0]),
                Kind::Op(Op::Scatter(..)) => pending.extend([node.args[0], node.args[2]]),
                Kind::Result { body, output: slot } | Kind::Carried { body, slot } => match &self.bodies[body] {
                    Body::Scan(scan) => pending.extend(scan.next.iter().chain([&scan.outputs[slot]])),
                    Body::Loop(own) => pending.extend([own.initial[slot]].iter().chain(own.next.get(slot))),
                },
                _ => pending.extend(&node.args),
            }
        }
        reached
    }

    /// Makes a program assign the mean of some values to a variable. An entry that is not finite is left as it was.
    pub fn assign_mean(&mut self, program: Program, variable: Variable, values: &[Tensor]) -> Result<()> {
        let zero = self.scalar(0.0)?;
        let sum = values.iter().try_fold(zero, |sum, &x| self.add(sum, x))?;
        let count = self.scalar(values.len() as f32)?;
        let mean = self.div(sum, count)?;
        let finite = self.unary(Unary::Finite, mean)?;
        let next = self.select(finite, mean, self.info(variable)?.value)?;
        self.assign(program, variable, next)
    }
}
