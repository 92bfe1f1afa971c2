//! The compiler's intermediate form: a graph of primitives with known sizes, and with no scans or unexpanded gradients.

use std::collections::HashMap;

use crate::op::{Axis, Binary, Fold, Op, Unary};
use crate::shape::{Lead, Size};

/// An index into [`Flat::nodes`].
pub(super) type Id = usize;

/// A primitive with its operands, and the symbolic axes and number of features of its result.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub op: Op,
    pub args: Vec<Id>,
    pub lead: Lead,
    pub width: usize,
}

impl Node {
    /// Whether a kernel must compute this node. Views, constants and variables need none.
    pub fn is_computed(&self) -> bool {
        !self.op.is_view() && !matches!(self.op, Op::Constant(_) | Op::Iota | Op::State(_))
    }
}

/// A loop that is not unrolled. Its first carry is the number of the round.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Scope {
    /// The index of the loop among the recorded graph's bodies.
    pub body: usize,
    /// The scope of the loop that this one lies in.
    pub parent: Option<usize>,
    pub count: usize,
    /// Whether the last carry is 1 in the rows that are still running. Further rounds change no other row.
    pub stops: bool,
}

/// A graph of primitives, in which operands always come before their users.
pub(crate) struct Flat {
    pub size: Size,
    /// The size of the whole minibatch, of which `size` may be one device's shard.
    whole: Size,
    pub nodes: Vec<Node>,
    /// The loops, each after those around it.
    pub scopes: Vec<Scope>,
    /// The index of every node, for eliminating common subexpressions.
    known: HashMap<Node, Id>,
}

impl Flat {
    pub fn new(size: Size, whole: Size) -> Self {
        Self { size, whole, nodes: Vec::new(), scopes: Vec::new(), known: HashMap::new() }
    }

    /// Adds a node, after simplifying it and folding constants. Returns an existing node if an equal one exists.
    pub fn add(&mut self, op: Op, args: &[Id], lead: Lead, width: usize) -> Id {
        let node = Node { op, args: args.to_vec(), lead, width };
        if let Some(same) = self.identity(&node) {
            return same;
        }
        if let Some(value) = self.fold(&node) {
            return self.add(Op::constant(value), &[], lead, width);
        }
        *self.known.entry(node).or_insert_with_key(|node| {
            self.nodes.push(node.clone());
            self.nodes.len() - 1
        })
    }

    /// Adds a node with the same shape as the node `model`.
    pub fn like(&mut self, model: Id, op: Op, args: &[Id]) -> Id {
        self.add(op, args, self.nodes[model].lead, self.nodes[model].width)
    }

    /// Adds a constant with the same shape as the node `model`.
    pub fn constant(&mut self, model: Id, value: f32) -> Id {
        self.like(model, Op::constant(value), &[])
    }

    pub fn unary(&mut self, function: Unary, x: Id) -> Id {
        self.like(x, Op::Unary(function), &[x])
    }

    pub fn binary(&mut self, function: Binary, a: Id, b: Id) -> Id {
        self.like(a, Op::Binary(function), &[a, b])
    }

    /// Gives `x` these symbolic axes, and repeats its one feature `width` times unless it has that many.
    pub fn expand(&mut self, mut x: Id, lead: Lead, width: usize) -> Id {
        if self.nodes[x].width != width {
            x = self.add(Op::Repeat(Axis { outer: 1, len: width, inner: 1 }), &[x], self.nodes[x].lead, width);
        }
        if self.nodes[x].lead == lead { x } else { self.add(Op::Spread, &[x], lead, width) }
    }

    /// `then` where `condition`, expanded to its shape, is not zero, else `otherwise`.
    pub fn select(&mut self, condition: Id, then: Id, otherwise: Id) -> Id {
        let condition = self.expand(condition, self.nodes[then].lead, self.nodes[then].width);
        self.like(then, Op::Select, &[condition, then, otherwise])
    }

    pub fn at(&mut self, sequence: Id, time: usize) -> Id {
        self.add(Op::At(time), &[sequence], Lead::Batch, self.nodes[sequence].width)
    }

    pub fn stack(&mut self, steps: &[Id]) -> Id {
        self.add(Op::Stack, steps, Lead::Steps, self.nodes[steps[0]].width)
    }

    pub fn sum_time(&mut self, sequence: Id) -> Id {
        let one = self.constant(sequence, 1.0);
        let remaining = self.like(sequence, Op::Recur { reverse: true }, &[sequence, one]);
        self.at(remaining, 0)
    }

    /// For each node, whether one of the roots depends on it.
    pub fn live(&self, roots: impl Iterator<Item = Id>) -> Vec<bool> {
        let mut live = vec![false; self.nodes.len()];
        roots.for_each(|id| live[id] = true);
        for id in (0..live.len()).rev() {
            if live[id] {
                self.nodes[id].args.iter().for_each(|&arg| live[arg] = true);
            }
        }
        live
    }

    /// The value of a node, if it is a constant.
    fn value(&self, id: Id) -> Option<f32> {
        if let Op::Constant(bits) = self.nodes[id].op { Some(f32::from_bits(bits)) } else { None }
    }

    /// An existing node that `node` simplifies to, such as `x` for `x + 0`.
    fn identity(&self, node: &Node) -> Option<Id> {
        let is = |arg: usize, value: f32| self.value(node.args[arg]) == Some(value);
        let arg = match node.op {
            Op::Binary(Binary::Add | Binary::Sub) if is(1, 0.0) => 0,
            Op::Binary(Binary::Mul | Binary::Div) if is(1, 1.0) => 0,
            Op::Binary(Binary::Add) if is(0, 0.0) => 1,
            Op::Binary(Binary::Mul) if is(0, 1.0) => 1,
            Op::Select => 1 + usize::from(self.value(node.args[0])? == 0.0),
            Op::Concat { .. } if node.args.len() == 1 => 0,
            Op::At(time) if self.nodes[node.args[0]].op == Op::Stack => {
                return Some(self.nodes[node.args[0]].args[time]);
            }
            _ => return None,
        };
        Some(node.args[arg])
    }

    /// The constant that `node` folds to, if its operands are constant.
    fn fold(&self, node: &Node) -> Option<f32> {
        let a = self.value(*node.args.first()?)?;
        match node.op {
            // A gradient at a mark needs the mark to stay.
            Op::Mark(_) | Op::Unary(Unary::Copy) => None,
            Op::Unary(function) => Some(function.apply(a)),
            Op::Binary(function) => Some(function.apply(a, self.value(node.args[1])?)),
            Op::Total(Fold::Sum) => Some(a * self.whole.rows(self.nodes[node.args[0]].lead) as f32),
            _ => node.op.is_view().then_some(a),
        }
    }
}

/// For each node, the innermost loop in whose rounds it must be computed. A node that depends on none of a loop's
/// carries is computed before that loop.
pub(super) fn scope_of_each(nodes: &[Node], scopes: &[Scope]) -> Vec<Option<usize>> {
    let mut found: Vec<Option<usize>> = Vec::with_capacity(nodes.len());
    for node in nodes {
        found.push(match node.op {
            Op::Carry { scope, .. } => Some(scope),
            Op::Loop { scope } => scopes[scope].parent,
            _ => node.args.iter().filter_map(|&arg| found[arg]).max(),
        });
    }
    found
}
