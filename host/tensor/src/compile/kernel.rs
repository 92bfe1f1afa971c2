//! Fused kernels: straight-line code for one element, or for one whole row if rows are narrow.

use std::collections::HashMap;

use super::BufferId;
use super::flat::{Id, Node};
use crate::op::{Axis, Binary, Op, Unary};
use crate::shape::Lead;
use crate::table::Column;

/// Rows up to this wide are unrolled, which lets softmaxes, slices and sums fuse with the arithmetic around them.
pub(super) const NARROW: usize = 8;

/// What a kernel loops over: each row of the symbolic axes `lead`, and each of `width` features. A *narrow* kernel has
/// width 1 and computes all features of a row in one pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Domain {
    pub lead: Lead,
    pub width: usize,
}

impl Domain {
    /// The domain of a kernel that could compute this node, or `None` if the node cannot be fused.
    pub(super) fn of(node: &Node) -> Option<Self> {
        let narrow = node.width <= NARROW;
        let fusable = match node.op {
            Op::Random { .. } | Op::Read(_) | Op::Write(_) | Op::Unary(_) | Op::Binary(_) | Op::Select => true,
            Op::Reduce(_, axis) => axis.width() <= NARROW,
            Op::Concat { .. } => narrow,
            _ => false,
        };
        fusable.then_some(Self { lead: node.lead, width: if narrow { 1 } else { node.width } })
    }

    /// Whether a thread of this domain reads only those values of the operand `id` that it would compute itself. If so,
    /// the operand and its user can share a kernel.
    pub(super) fn keeps_in_thread(self, nodes: &[Node], mut id: Id) -> bool {
        while nodes[id].op.is_view() {
            if self.width > 1 || matches!(nodes[id].op, Op::Spread | Op::At(_)) {
                return false;
            }
            id = nodes[id].args[0];
        }
        true
    }
}

/// One term of a [`Remap`]. For the feature `f`, its value is `f / divisor % size * stride`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Term {
    pub divisor: usize,
    pub size: usize,
    pub stride: usize,
}

/// Maps a feature of a view to the feature of the view's operand, as an offset plus a sum of terms.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Remap {
    pub offset: usize,
    pub terms: Vec<Term>,
}

impl Remap {
    fn of(op: &Op) -> Option<Self> {
        let term = |divisor, size, stride| Term { divisor, size, stride };
        let (offset, mut terms) = match *op {
            Op::Repeat(Axis { outer, len, inner }) => (0, vec![term(len * inner, outer, inner), term(1, inner, 1)]),
            Op::Slice { axis, start, len } => {
                let run = len * axis.inner;
                (start * axis.inner, vec![term(run, axis.outer, axis.len * axis.inner), term(1, run, 1)])
            }
            Op::Permute { ref dims, ref order } => {
                let divisor = |to: usize| order[to + 1..].iter().map(|&from| dims[from]).product();
                let terms = order
                    .iter()
                    .enumerate()
                    .map(|(to, &from)| term(divisor(to), dims[from], Axis::of(dims, from).inner));
                (0, terms.collect())
            }
            _ => return None,
        };
        terms.retain(|term| term.size > 1);
        Some(Self { offset, terms })
    }

    #[inline]
    fn apply(&self, feature: usize) -> usize {
        self.offset + self.terms.iter().map(|term| feature / term.divisor % term.size * term.stride).sum::<usize>()
    }
}

/// Which feature an instruction accesses, as a function of the feature that the kernel is computing.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Index {
    /// Always this feature.
    Fixed(usize),
    /// The kernel's current feature, plus this offset.
    Own(usize),
    /// The kernel's current feature, passed through each of these maps in turn.
    Mapped(Vec<Remap>),
}

impl Index {
    /// The feature that is accessed while the kernel computes `feature`.
    #[inline]
    pub fn at(&self, feature: usize) -> usize {
        match self {
            Self::Fixed(fixed) => *fixed,
            Self::Own(offset) => feature + offset,
            Self::Mapped(remaps) => remaps.iter().fold(feature, |feature, remap| remap.apply(feature)),
        }
    }

    /// Turns an index into a view of `width` features into the index into that view's operand.
    fn through(self, remap: Remap, width: usize) -> Self {
        let shifts = remap.terms == [Term { divisor: 1, size: width, stride: 1 }];
        match self {
            _ if remap.terms.is_empty() => Self::Fixed(remap.offset),
            Self::Fixed(feature) => Self::Fixed(remap.apply(feature)),
            Self::Own(offset) if shifts => Self::Own(offset + remap.offset),
            Self::Own(0) => Self::Mapped(vec![remap]),
            Self::Own(offset) => {
                let shift = Remap { offset, terms: vec![Term { divisor: 1, size: width, stride: 1 }] };
                Self::Mapped(vec![shift, remap])
            }
            Self::Mapped(remaps) => Self::Mapped([remaps, vec![remap]].concat()),
        }
    }
}

/// One instruction of a fused kernel, which computes one value. Its operands are the indices of earlier lines.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Instr {
    Constant(u32),
    /// The index of a feature, as a number.
    Feature(Index),
    /// Loads from the kernel's current row of a buffer, broadcasting along any symbolic axes that the buffer lacks.
    /// With `time`, loads from that step of the current sequence.
    Load {
        buffer: BufferId,
        feature: Index,
        time: Option<usize>,
    },
    /// Draws as [`Op::Random`] does. Inside loops, `round` is the line that holds the round's number.
    Random {
        first: u32,
        rounds: u32,
        round: Option<usize>,
        feature: Index,
    },
    Read(Column, Index),
    Write(Column, Index, usize),
    /// Stores a line in the state, at this offset plus the kernel's current feature. Only the last lines of a wide,
    /// unbatched kernel do so.
    Assign(usize, usize),
    Unary(Unary, usize),
    Binary(Binary, usize, usize),
    Select(usize, usize, usize),
}

impl Instr {
    pub fn operands(&self) -> Vec<usize> {
        match *self {
            Self::Write(_, _, a) | Self::Assign(_, a) | Self::Unary(_, a) | Self::Random { round: Some(a), .. } => {
                vec![a]
            }
            Self::Binary(_, a, b) => vec![a, b],
            Self::Select(a, b, c) => vec![a, b, c],
            _ => Vec::new(),
        }
    }
}

/// An instruction of a fused kernel, and where its value is stored.
#[derive(Debug, Clone)]
pub(crate) struct Line {
    pub instr: Instr,
    /// The buffer and feature that keep the value for later steps. The index is fixed in a narrow kernel, and otherwise
    /// is the kernel's current feature.
    pub store: Option<(BufferId, Index)>,
}

/// A fused kernel: lines that run in order for each point of a domain.
#[derive(Debug, Clone)]
pub(crate) struct Kernel {
    pub domain: Domain,
    pub lines: Vec<Line>,
}

impl Kernel {
    pub fn buffers(&self) -> impl Iterator<Item = BufferId> {
        self.lines.iter().flat_map(|line| {
            let loaded = if let Instr::Load { buffer, .. } = line.instr { Some(buffer) } else { None };
            loaded.into_iter().chain(line.store.as_ref().map(|(buffer, _)| *buffer))
        })
    }
}

/// Builds the kernel that computes the nodes `members`, which share a domain. Members that have a buffer in `held` are
/// stored.
pub(super) fn emit(nodes: &[Node], domain: Domain, members: &[Id], held: &HashMap<Id, BufferId>) -> Kernel {
    let mut emitter = Emitter { nodes, held, lines: Vec::new(), known: HashMap::new(), computed: HashMap::new() };
    for &id in members {
        let features: Vec<_> =
            if domain.width == 1 { (0..nodes[id].width).map(Index::Fixed).collect() } else { vec![Index::Own(0)] };
        for feature in features {
            let line = emitter.compute(&nodes[id], &feature);
            if let Some(&buffer) = held.get(&id) {
                emitter.store(line, buffer, feature.clone());
            }
            emitter.computed.insert((id, feature), line);
        }
    }
    Kernel { domain, lines: emitter.lines }
}

struct Emitter<'a> {
    nodes: &'a [Node],
    held: &'a HashMap<Id, BufferId>,
    lines: Vec<Line>,
    /// The line of each instruction so far, so that none is emitted twice.
    known: HashMap<Instr, usize>,
    /// The line that holds each feature of each node that this kernel has computed.
    computed: HashMap<(Id, Index), usize>,
}

impl Emitter<'_> {
    fn line(&mut self, instr: Instr) -> usize {
        *self.known.entry(instr).or_insert_with_key(|instr| {
            self.lines.push(Line { instr: instr.clone(), store: None });
            self.lines.len() - 1
        })
    }

    fn store(&mut self, line: usize, buffer: BufferId, feature: Index) {
        let store = Some((buffer, feature));
        // The CPU back end does not materialise loads and constants, so only a computed line can be a store.
        if self.lines[line].store.is_some() || matches!(self.lines[line].instr, Instr::Load { .. } | Instr::Constant(_))
        {
            self.lines.push(Line { instr: Instr::Unary(Unary::Copy, line), store });
        } else {
            self.lines[line].store = store;
        }
    }

    /// Emits the lines for one feature of a node, and returns the line that holds its value.
    fn compute(&mut self, node: &Node, feature: &Index) -> usize {
        let mut arg = |position: usize| self.operand(node.args[position], feature.clone());
        let instr = match node.op {
            Op::Random { first, rounds } => {
                let round = node.args.first().map(|&round| self.operand(round, Index::Fixed(0)));
                Instr::Random { first, rounds, round, feature: feature.clone() }
            }
            Op::Read(column) => Instr::Read(column, feature.clone()),
            Op::Write(column) => Instr::Write(column, feature.clone(), arg(0)),
            Op::Unary(Unary::Copy) => return arg(0),
            Op::Unary(function) => Instr::Unary(function, arg(0)),
            Op::Binary(function) => Instr::Binary(function, arg(0), arg(1)),
            Op::Select => Instr::Select(arg(0), arg(1), arg(2)),
            Op::Reduce(fold, Axis { len, inner, .. }) => {
                let start = feature.at(0) / inner * len * inner + feature.at(0) % inner;
                let first = self.operand(node.args[0], Index::Fixed(start));
                return (1..len).fold(first, |so_far, i| {
                    let next = self.operand(node.args[0], Index::Fixed(start + i * inner));
                    self.line(Instr::Binary(fold.binary(), so_far, next))
                });
            }
            Op::Concat { outer } => {
                let (block, mut within) = (feature.at(0) / (node.width / outer), feature.at(0) % (node.width / outer));
                for &part in &node.args {
                    let len = self.nodes[part].width / outer;
                    if within < len {
                        return self.operand(part, Index::Fixed(block * len + within));
                    }
                    within -= len;
                }
                unreachable!("the parts fill the row")
            }
            _ => unreachable!("only nodes with a domain are fused"),
        };
        self.line(instr)
    }

    /// The line that holds one feature of an operand. Views are followed down to a value that this kernel computes, or
    /// to a load.
    fn operand(&mut self, mut id: Id, mut feature: Index) -> usize {
        let mut time = None;
        while self.nodes[id].op.is_view() {
            let node = &self.nodes[id];
            if let Some(remap) = Remap::of(&node.op) {
                feature = feature.through(remap, node.width);
            } else if let Op::At(step) = node.op {
                time = Some(step);
            }
            id = node.args[0];
        }
        match self.nodes[id].op {
            Op::Constant(bits) => self.line(Instr::Constant(bits)),
            Op::Iota => self.line(match feature {
                Index::Fixed(feature) => Instr::Constant((feature as f32).to_bits()),
                feature => Instr::Feature(feature),
            }),
            _ => self.computed.get(&(id, feature.clone())).copied().unwrap_or_else(|| {
                let time = time.filter(|_| self.nodes[id].lead == Lead::Steps);
                self.line(Instr::Load { buffer: self.held[&id], feature, time })
            }),
        }
    }
}
