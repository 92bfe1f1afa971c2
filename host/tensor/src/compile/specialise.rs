//! Lowers the part of a recorded graph that one program needs into primitives, for one minibatch size.

use std::collections::{HashMap, HashSet};

use super::autodiff::gradients;
use super::flat::{Flat, Id};
use super::watch::{FiniteCheck, watch};
use crate::error::{Result, require, within};
use crate::graph::{Effects, Graph, Kind, Program, Scan, Tensor};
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
        scanned: HashMap::new(),
        gradients: HashMap::new(),
        streams: [0, SHOWN_STREAMS],
        visits: 0,
        checks: Vec::new(),
        needed,
        used,
    };
    lowering.lower_all()?;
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
            if let Kind::Scanned { scan, .. } = node.kind {
                let Scan { placeholders, next, outputs, .. } = &graph.scans[scan];
                pending.extend([&placeholders.inputs, &placeholders.carries, next, outputs].into_iter().flatten());
            }
        }
    }
    needed
}

/// The working state of [`specialise`].
struct Lowering<'a> {
    graph: &'a Graph,
    effects: &'a Effects,
    setting: Setting,
    needed: Vec<bool>,
    /// For each recorded node, whether it is needed for more than being shown.
    used: Vec<bool>,
    /// Tensors that a gradient is taken at. Each gets an [`Op::Mark`], so that it is not merged with an equal tensor.
    marked: HashSet<Tensor>,
    flat: Flat,
    /// The flat node for each recorded node, or `Id::MAX` if it has none yet.
    lowered: Vec<Id>,
    /// The outputs of each scan that has been unrolled.
    scanned: HashMap<usize, Vec<Id>>,
    /// For each loss that has been differentiated, its gradient at each flat node.
    gradients: HashMap<Id, Vec<Option<Id>>>,
    /// The next random stream for a node that is `used`, and for any other. Each random feature has its own.
    streams: [u32; 2],
    /// The number of nodes lowered so far, counting a scan's body once for each step.
    visits: usize,
    /// The values to check for being finite, in the order of the forward and backward passes. Empty unless numerics are
    /// watched.
    checks: Vec<FiniteCheck>,
}

impl Lowering<'_> {
    fn lower_all(&mut self) -> Result<()> {
        for index in 0..self.graph.nodes.len() {
            // A body's nodes wait for their scan, which lowers them once for each step.
            let node = &self.graph.nodes[index];
            let waits = matches!(node.kind, Kind::Placeholder) || node.args.iter().any(|&arg| self.of(arg) == Id::MAX);
            if self.needed[index] && !waits {
                self.lower(index)?;
            }
        }
        Ok(())
    }

    fn of(&self, x: Tensor) -> Id {
        self.lowered[x.0 as usize]
    }

    fn lower(&mut self, index: usize) -> Result<()> {
        let (node, name) = (&self.graph.nodes[index], &self.effects.name);
        self.visits += 1;
        let operations = self.visits.max(self.flat.nodes.len());
        within(operations, self.graph.limits.nodes, || format!("the number of operations in `{name}`, unrolled,"))?;
        let (lead, width) = (node.shape.lead, node.shape.width());
        require!(lead <= self.effects.view.lead(), "program", "`{name}` has no time axis, but uses {}", node.shape);
        let args: Vec<Id> = node.args.iter().map(|&arg| self.of(arg)).collect();
        let id = match &node.kind {
            Kind::Op(op) => self.flat.add(op.clone(), &args, lead, width),
            Kind::Reshape => args[0],
            Kind::Random => {
                let next = &mut self.streams[usize::from(!self.used[index])];
                let first = *next;
                within(first as usize + width, u32::MAX as usize, || {
                    format!("the count of random numbers in a row of `{name}`")
                })?;
                *next += width as u32;
                self.flat.add(Op::Random { first }, &[], lead, width)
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
            Kind::Exploring => self.flat.add(Op::constant(self.setting.exploring.into()), &[], lead, width),
            Kind::Valid => self.valid(lead),
            Kind::Last => self.flat.at(args[0], self.setting.size.time - 1),
            Kind::Scanned { scan, output } => {
                if !self.scanned.contains_key(scan) {
                    let outputs = self.unroll(&self.graph.scans[*scan])?;
                    self.scanned.insert(*scan, outputs);
                }
                self.scanned[scan][*output]
            }
            Kind::Placeholder => unreachable!("a scan defines its placeholders"),
        };
        if self.graph.numerics.is_some() {
            self.checks.extend(match &node.kind {
                Kind::Grad => Some(FiniteCheck { id, tensor: node.args[1], gradient: true }),
                // Bounds are constants that may be infinite.
                Kind::Op(op) if !op.is_view() && !matches!(op, Op::Constant(_) | Op::State(_)) => {
                    Some(FiniteCheck { id, tensor: Tensor(index as u32), gradient: false })
                }
                _ => None,
            });
        }
        self.define(Tensor(index as u32), id);
        Ok(())
    }

    fn define(&mut self, x: Tensor, id: Id) {
        let mark = Op::Mark(self.flat.nodes.len());
        self.lowered[x.0 as usize] = if self.marked.contains(&x) { self.flat.like(id, mark, &[id]) } else { id };
    }

    fn unroll(&mut self, scan: &Scan) -> Result<Vec<Id>> {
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
            for index in scan.body.clone() {
                if self.needed[index] {
                    self.lower(index)?;
                }
            }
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
