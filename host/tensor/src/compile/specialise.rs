//! Lowers the part of a recorded graph that one program needs into primitives, for one minibatch size.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use super::autodiff::gradients;
use super::flat::{Flat, Id};
use super::loops::{Nest, must_unroll};
use super::watch::{FiniteCheck, watch};
use crate::error::{Result, require, within};
use crate::graph::{Body, Effects, Graph, Kind, Program, Scan, Tensor};
use crate::op::{Binary, Op};
use crate::shape::{Lead, Size};
use crate::table::Column;

/// The values that are symbolic while a graph is recorded, and are fixed when a plan is compiled.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Setting {
    /// The size of the minibatch, or shard of one, that the plan runs on.
    pub size: Size,
    /// The size of the whole minibatch, over all devices.
    pub whole: Size,
    pub exploring: bool,
    /// The column that tells real rows from padding, if there can be padding.
    pub valid: Option<Column>,
    /// Whether the plan also writes the digests of [`Graph::show`].
    pub shows: bool,
}

/// The first random stream of the nodes that are computed only to be shown. Results do not depend on what is shown,
/// since the other nodes count their streams from zero.
const SHOWN_STREAMS: u32 = 1 << 31;

/// The results of a program in a [`Flat`] graph. A node that none of them depends on is dead.
pub(crate) struct Roots {
    /// The nodes that write columns.
    pub writes: Vec<Id>,
    /// Each node that is assigned to the state, with its offset there.
    pub assignments: Vec<(Id, usize)>,
    /// Descriptions of the values that [`watch`] checks, last first. Empty unless numerics are watched.
    pub checks: Vec<String>,
    /// Whether the program, as it was recorded, reduces over the batch. The checks of [`watch`] do not count.
    pub pools_rows: bool,
}

impl Roots {
    pub fn all(&self) -> impl Iterator<Item = Id> {
        self.writes.iter().copied().chain(self.assignments.iter().map(|&(id, _)| id))
    }
}

/// Lowers a program to a flat graph: fixes its sizes, unrolls its scans and expands its gradients.
pub(crate) fn specialise(graph: &Graph, program: Program, setting: Setting) -> Result<(Flat, Roots)> {
    graph.require_closed()?;
    let mut unrolled = BTreeSet::new();
    loop {
        let (flat, roots) = lower(graph, program, setting, &unrolled)?;
        let more = must_unroll(&flat, &roots);
        if more.is_empty() {
            return Ok((flat, roots));
        }
        unrolled.extend(more);
    }
}

/// Lowers a program with the loops `unrolled` unrolled, and all others kept.
fn lower(graph: &Graph, program: Program, setting: Setting, unrolled: &BTreeSet<usize>) -> Result<(Flat, Roots)> {
    let effects = graph.effects(program)?;
    let shown = if setting.shows { &effects.shows.tensors[..] } else { &[] };
    let results = || effects.writes.iter().map(|w| w.1).chain(effects.assignments.iter().map(|a| a.1));
    let used = needed(graph, results().collect());
    let needed = needed(graph, results().chain(shown.iter().map(|shown| shown.digest)).collect());
    let differentiated = graph.nodes.iter().filter(|node| matches!(node.kind, Kind::Grad)).map(|node| node.args[1]);
    let mut lowering = Lowering {
        graph,
        effects,
        setting,
        marked: differentiated.collect(),
        flat: Flat::new(setting.size, setting.whole),
        lowered: vec![Id::MAX; graph.nodes.len()],
        unrolled,
        nest: Nest::OUTSIDE,
        guarded: HashMap::new(),
        gradients: HashMap::new(),
        streams: [0, SHOWN_STREAMS],
        visits: 0,
        checks: Vec::new(),
        needed,
        used,
    };
    lowering.lower_nodes(0..graph.nodes.len(), |body| body.is_none())?;
    let Lowering { mut flat, lowered, checks, .. } = lowering;
    let of = |x: &Tensor| lowered[x.0 as usize];
    let writes = effects.writes.iter().map(|(column, x)| flat.like(of(x), Op::Write(*column), &[of(x)])).collect();
    let assignments = effects.assignments.iter().map(|(range, x)| (of(x), range.start)).collect();
    let mut roots = Roots { writes, assignments, checks: Vec::new(), pools_rows: false };
    roots.pools_rows = flat.live(roots.all()).iter().zip(&flat.nodes).any(|(&live, node)| live && node.op.is_total());
    if let Some(offset) = graph.numerics {
        roots.checks = watch(graph, &mut flat, &mut roots, &checks, offset);
    }
    let digests = shown.iter().map(|shown| (shown.column, of(&shown.digest)));
    roots.writes.extend(digests.map(|(column, digest)| flat.like(digest, Op::Write(column), &[digest])));
    Ok((flat, roots))
}

/// For each recorded node, whether one of the tensors in `pending` depends on it.
fn needed(graph: &Graph, mut pending: Vec<Tensor>) -> Vec<bool> {
    let mut needed = vec![false; graph.nodes.len()];
    while let Some(x) = pending.pop() {
        if !std::mem::replace(&mut needed[x.0 as usize], true) {
            let node = &graph.nodes[x.0 as usize];
            pending.extend(&node.args);
            let (Kind::Result { body, output: slot } | Kind::Carried { body, slot }) = node.kind else { continue };
            match &graph.bodies[body] {
                Body::Scan(Scan { placeholders, next, outputs, .. }) => {
                    pending.extend([&placeholders.inputs, &placeholders.carries, next, outputs].into_iter().flatten());
                }
                Body::Loop(own) => {
                    pending.extend([own.placeholders.carries[slot], own.next[slot]].into_iter().chain(own.until));
                }
            }
        }
    }
    needed
}

/// The working state of [`specialise`].
pub(super) struct Lowering<'a> {
    graph: &'a Graph,
    effects: &'a Effects,
    setting: Setting,
    needed: Vec<bool>,
    /// For each recorded node, whether it is needed for more than being shown.
    used: Vec<bool>,
    /// Tensors that a gradient is taken at. Each gets an [`Op::Mark`], so that it is not merged with an equal tensor.
    marked: HashSet<Tensor>,
    pub flat: Flat,
    /// The flat node for each recorded node, or `Id::MAX` if it has none yet.
    lowered: Vec<Id>,
    /// The recorded loops that are to be unrolled.
    pub unrolled: &'a BTreeSet<usize>,
    pub nest: Nest,
    /// The nodes that are sure to equal a loop's carry in the rows that have stopped. Each has that carry, and the node
    /// that tells the running rows.
    pub guarded: HashMap<Id, [Id; 2]>,
    /// For each loss that has been differentiated, its gradient at each flat node.
    gradients: HashMap<Id, Vec<Option<Id>>>,
    /// The next random stream for a node that is `used`, and for any other. Each random feature has its own.
    pub streams: [u32; 2],
    /// The number of nodes lowered so far, counting an unrolled body once for each step or round.
    visits: usize,
    /// The values to check for being finite, in the order of the forward and backward passes. Empty unless numerics are
    /// watched.
    checks: Vec<FiniteCheck>,
}

impl Lowering<'_> {
    /// Lowers the needed nodes of a range whose [`Node::body`](crate::graph::Node::body) is `due`. The nodes of other
    /// bodies wait for their scan or loop, which is lowered at its first result.
    pub fn lower_nodes(&mut self, range: Range<usize>, due: impl Fn(Option<usize>) -> bool) -> Result<()> {
        let mut results = HashMap::new();
        for index in range {
            let node = &self.graph.nodes[index];
            // A variable or a column is the same in every step, and must keep its one mark.
            let is_known = matches!(node.kind, Kind::Op(_)) && node.args.is_empty() && self.lowered[index] != Id::MAX;
            if self.needed[index] && due(node.body) && !is_known {
                self.lower(index, &mut results)?;
            }
        }
        Ok(())
    }

    pub fn of(&self, x: Tensor) -> Id {
        self.lowered[x.0 as usize]
    }

    pub fn is_needed(&self, x: Tensor) -> bool {
        self.needed[x.0 as usize]
    }

    /// Counts one more node against the limit on the size of a program.
    pub fn visit(&mut self) -> Result<()> {
        self.visits += 1;
        let (operations, name) = (self.visits.max(self.flat.nodes.len()), &self.effects.name);
        within(operations, self.graph.limits.nodes, || format!("the number of operations in `{name}`, unrolled,"))
    }

    /// Lowers one node. `results` holds the results of the scans and loops that have been lowered beside it.
    fn lower(&mut self, index: usize, results: &mut HashMap<usize, Vec<Id>>) -> Result<()> {
        self.visit()?;
        let (node, name) = (&self.graph.nodes[index], &self.effects.name);
        let (lead, width) = (node.shape.lead, node.shape.width());
        require!(lead <= self.effects.view.lead(), "program", "`{name}` has no time axis, but uses {}", node.shape);
        let args: Vec<Id> = node.args.iter().map(|&arg| self.of(arg)).collect();
        let id = match &node.kind {
            Kind::Op(op @ Op::Scatter(..)) => self.scatter(op, [args[0], args[1], args[2]]),
            Kind::Op(op) => self.flat.add(op.clone(), &args, lead, width),
            Kind::Reshape => args[0],
            Kind::Random => {
                let next = &mut self.streams[usize::from(!self.used[index])];
                let (first, Nest { round, rounds, .. }) = (*next, self.nest);
                within(first as usize + width * rounds, u32::MAX as usize, || {
                    format!("the count of random numbers in a row of `{name}`")
                })?;
                *next += (width * rounds) as u32;
                self.flat.add(Op::Random { first, rounds: rounds as u32 }, round.as_slice(), lead, width)
            }
            Kind::Grad => {
                let all = self.gradients.entry(args[0]).or_insert_with(|| {
                    let all = gradients(&mut self.flat, args[0]);
                    let at = |&own: &FiniteCheck| Some(FiniteCheck { id: (*all.get(own.id)?)?, gradient: true, ..own });
                    let backward: Vec<_> =
                        self.checks.iter().rev().filter(|own| !own.gradient).filter_map(at).collect();
                    self.checks.extend(backward);
                    all
                });
                all.get(args[1]).copied().flatten().unwrap_or_else(|| self.flat.constant(args[1], 0.0))
            }
            Kind::Shortcut => {
                let could_lead_to_x =
                    |&at: &Tensor| at <= node.args[0] && self.graph.nodes[at.0 as usize].shape.lead != Lead::None;
                args[if self.marked.iter().any(could_lead_to_x) { 1 } else { 2 }]
            }
            Kind::Exploring => self.flat.add(Op::constant(self.setting.exploring.into()), &[], lead, width),
            Kind::Valid => self.valid(lead),
            &Kind::Step(step) => {
                let time = self.setting.size.time as i64;
                let is_there = (-time..time).contains(&step.into());
                require!(is_there, "step", "there is no step {step} in `{name}`, whose sequences have {time}");
                self.flat.at(args[0], i64::from(step).rem_euclid(time) as usize)
            }
            &Kind::Result { body, output } => match results.entry(body) {
                Entry::Occupied(known) => known.get()[output],
                Entry::Vacant(place) => place.insert(match &self.graph.bodies[body] {
                    Body::Scan(scan) => self.unroll(body, scan)?,
                    Body::Loop(recorded) => self.repeat(body, recorded)?,
                })[output],
            },
            Kind::Placeholder | Kind::Carried { .. } => unreachable!("a scan or a loop defines its placeholders"),
        };
        // A check reduces over the batch, so only the results of a loop are checked, not its body.
        if self.graph.numerics.is_some() && self.nest.scope.is_none() {
            self.checks.extend(match &node.kind {
                Kind::Grad => Some(FiniteCheck { id, tensor: node.args[1], gradient: true }),
                // Bounds are constants that may be infinite.
                Kind::Op(op) if !op.is_view() && !matches!(op, Op::Constant(_) | Op::State(_)) => {
                    Some(FiniteCheck { id, tensor: Tensor(index as u32), gradient: false })
                }
                &Kind::Result { body, .. } if matches!(self.graph.bodies[body], Body::Loop(_)) => {
                    Some(FiniteCheck { id, tensor: Tensor(index as u32), gradient: false })
                }
                _ => None,
            });
        }
        self.define(Tensor(index as u32), id);
        Ok(())
    }

    pub fn define(&mut self, x: Tensor, id: Id) {
        let mark = Op::Mark(self.flat.nodes.len());
        self.lowered[x.0 as usize] = if self.marked.contains(&x) { self.flat.like(id, mark, &[id]) } else { id };
    }

    fn unroll(&mut self, body: usize, scan: &Scan) -> Result<Vec<Id>> {
        let time = self.setting.size.time;
        let mut carries: Vec<Id> = scan.initial.iter().map(|&x| self.of(x)).collect();
        let mut outputs = vec![vec![0; time]; scan.outputs.len()];
        for step in 0..time {
            let step = if scan.reverse { time - 1 - step } else { step };
            for (&placeholder, &sequence) in scan.placeholders.inputs.iter().zip(&scan.sequences) {
                let input = self.flat.at(self.of(sequence), step);
                self.define(placeholder, input);
            }
            scan.placeholders
                .carries
                .iter()
                .zip(&carries)
                .for_each(|(&placeholder, &carry)| self.define(placeholder, carry));
            // Nodes that depend on no placeholder are lowered again too, so that each step has its own random numbers.
            self.lower_nodes(scan.body.clone(), |own| own <= Some(body))?;
            carries = scan.next.iter().map(|&x| self.of(x)).collect();
            outputs.iter_mut().zip(&scan.outputs).for_each(|(steps, &x)| steps[step] = self.of(x));
        }
        Ok(outputs.iter().map(|steps| self.flat.stack(steps)).collect())
    }

    /// A node that is 1 for real rows and 0 for padding. A row that stands for a whole sequence is real if any of its
    /// steps is.
    fn valid(&mut self, lead: Lead) -> Id {
        let Some(column) = self.setting.valid else { return self.flat.add(Op::constant(1.0), &[], lead, 1) };
        let steps = self.flat.add(Op::Read(column), &[], self.effects.view.lead(), 1);
        if lead == self.effects.view.lead() {
            return steps;
        }
        let count = self.flat.sum_time(steps);
        let zero = self.flat.constant(count, 0.0);
        self.flat.binary(Binary::Less, zero, count)
    }
}
