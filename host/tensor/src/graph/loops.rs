//! Counted loops, and what they share with scans: a body that is recorded once, and whose tensors stay inside it.

use std::ops::Range;

use super::{Graph, Kind, Scan, Tensor};
use crate::error::{Result, invalid, require, within};
use crate::op::MAX_EXACT;
use crate::shape::{Lead, Shape};

/// The most scans and loops that can lie one inside another.
const MAX_NESTING: usize = 16;
/// The most rounds of a loop in an environment's rules, which run for every step and cannot be interrupted.
const MAX_ROUNDS_BY_ROW: usize = 1 << 16;

/// A part of a graph that is recorded once and computed many times.
#[derive(Debug, Clone)]
pub(crate) enum Body {
    Scan(Scan),
    Loop(Loop),
}

impl Body {
    fn name(&self) -> &'static str {
        match self {
            Self::Scan(_) => "scan",
            Self::Loop(_) => "loop",
        }
    }
}

/// A recorded loop with a fixed number of rounds.
#[derive(Debug, Clone)]
pub(crate) struct Loop {
    pub count: usize,
    /// The symbolic axes of every carry.
    pub lead: Lead,
    /// The value of each carry before the first round.
    pub initial: Vec<Tensor>,
    pub placeholders: LoopBody,
    /// The nodes that were recorded while the loop was open.
    pub body: Range<usize>,
    /// The value of each carry after a round.
    pub next: Vec<Tensor>,
    /// One number for each row, which ends that row's rounds once it is not zero.
    pub until: Option<Tensor>,
}

/// The placeholder tensors from which the body of a loop is recorded.
#[derive(Debug, Clone)]
pub struct LoopBody {
    /// The number of the round, from 0, as an unbatched scalar.
    pub round: Tensor,
    /// The values that the previous round handed on, or the initial values in the first round.
    pub carries: Vec<Tensor>,
}

impl Graph {
    /// Starts a loop of `count` rounds. What is recorded until [`Graph::end_loop`] is its body. Every carry gets the
    /// symbolic axes that any of `initial` has.
    ///
    /// The body is compiled once, however many rounds there are. It is unrolled only if a gradient flows through the
    /// loop, or if the body reduces over the batch.
    pub fn begin_loop(&mut self, count: usize, initial: &[Tensor]) -> Result<LoopBody> {
        require!(!initial.is_empty(), "loop", "needs at least one value to carry");
        within(self.open.len() + 1, MAX_NESTING, || "the number of loops one inside another".into())?;
        let rounds = self.open_loops().fold(count, |rounds, outer| rounds.saturating_mul(outer.count.max(1)));
        // In an environment's rules every row is an episode, so each has carries of its own.
        let (most, least_lead) =
            self.draws.map_or((MAX_EXACT, Lead::None), |(by_row, _)| (MAX_ROUNDS_BY_ROW, by_row.lead));
        within(rounds, most, || "the count of a `loop`, times those of the loops around it,".into())?;
        let lead = initial.iter().try_fold(least_lead, |lead, &x| Ok(lead.max(self.shape(x)?.lead)))?;
        let in_scan = self.open_scan().is_some();
        require!(!in_scan || lead != Lead::Steps, "loop", "a carry has a time axis inside the body of a scan");
        let initial = initial.iter().map(|&x| self.spread(x, lead)).collect::<Result<Vec<_>>>()?;

        let body = self.bodies.len();
        let round = self.push(Kind::Placeholder, &[], Shape::new(Lead::None, []))?;
        let carry = |(slot, &x)| self.push(Kind::Carried { body, slot }, &[x], self.shape(x)?);
        let carries = initial.iter().enumerate().map(carry).collect::<Result<Vec<_>>>()?;
        self.nodes[round.0 as usize..].iter_mut().for_each(|node| node.body = Some(body));
        let placeholders = LoopBody { round, carries };
        self.open.push(body);
        self.bodies.push(Body::Loop(Loop {
            count,
            lead,
            initial,
            placeholders: placeholders.clone(),
            body: self.nodes.len()..self.nodes.len(),
            next: Vec::new(),
            until: None,
        }));
        Ok(placeholders)
    }

    /// Ends a loop's body, and returns the carries after the last round. `next` holds the carries for the following
    /// round. A row in which `until` is not zero keeps that round's `next`, and takes no further round.
    pub fn end_loop(&mut self, next: &[Tensor], until: Option<Tensor>) -> Result<Vec<Tensor>> {
        let Some(Body::Loop(open)) = self.innermost().cloned() else {
            return Err(invalid("loop", "no loop is open, or a scan inside it has not been ended".into()));
        };
        let carries = &open.placeholders.carries;
        require!(next.len() == carries.len(), "loop", "{} carries went in, but {} come out", carries.len(), next.len());
        let (mut shapes, mut spread) = (Vec::new(), Vec::new());
        for (&before, &after) in carries.iter().zip(next) {
            let (wanted, found) = (self.shape(before)?, self.shape(after)?);
            let change = format!("a carry changes from {} to {}", self.describe(before), self.describe(after));
            require!(found.dims == wanted.dims, "loop", "{change}");
            require!(found.lead <= open.lead, "loop", "{change}; broadcast its initial value to that shape");
            self.require_reachable(after)?;
            spread.push(self.spread(after, open.lead)?);
            shapes.push(wanted);
        }
        if let Some(until) = until {
            let (shape, wanted) = (self.shape(until)?, Shape::new(open.lead, []));
            let fits = shape.width() == 1 && shape.lead <= open.lead;
            require!(fits, "loop", "`until` must be {wanted}, as the carries' rows are, not {}", self.describe(until));
            self.require_reachable(until)?;
        }
        let until = until.map(|until| self.spread(until, open.lead)).transpose()?;
        let used = [&carries[..], &spread, until.as_slice()].concat();
        let body = open.body.start..self.nodes.len();
        self.close(Body::Loop(Loop { body, next: spread, until, ..open }), &used, shapes)
    }

    /// Refuses a graph in which a scan or a loop was never ended.
    pub(crate) fn require_closed(&self) -> Result<()> {
        let Some(name) = self.innermost().map(Body::name) else { return Ok(()) };
        Err(invalid(name, format!("a {name} was begun but not ended")))
    }

    /// Ends the innermost body, and records its results, which have these shapes. `used` holds the tensors that go into
    /// the body or come out of it, which must not mix programs.
    pub(super) fn close(&mut self, ended: Body, used: &[Tensor], shapes: Vec<Shape>) -> Result<Vec<Tensor>> {
        let mut programs = used.iter().filter_map(|x| self.nodes[x.0 as usize].program);
        let program = programs.next();
        if let Some(first) = program {
            programs.try_for_each(|other| self.require_same_program(ended.name(), first, other))?;
        }
        let body = self.open.pop().expect("the caller has found the body open");
        self.bodies[body] = ended;
        let mut results = Vec::new();
        for (output, shape) in shapes.into_iter().enumerate() {
            let result = self.push(Kind::Result { body, output }, &[], shape)?;
            let node = &mut self.nodes[result.0 as usize];
            (node.program, node.body) = (program, self.open.last().copied());
            results.push(result);
        }
        Ok(results)
    }

    /// Refuses a tensor from the body of a scan or a loop that has ended. The handle must have been checked.
    pub(super) fn require_reachable(&self, x: Tensor) -> Result<()> {
        let Some(body) = self.nodes[x.0 as usize].body.filter(|body| !self.open.contains(body)) else { return Ok(()) };
        Err(invalid(self.bodies.get(body).map_or("loop", Body::name), "a tensor is used outside its body".into()))
    }

    pub(super) fn innermost(&self) -> Option<&Body> {
        self.open.last().map(|&body| &self.bodies[body])
    }

    pub(super) fn open_scan(&self) -> Option<usize> {
        self.open.iter().copied().find(|&body| matches!(self.bodies[body], Body::Scan(_)))
    }

    pub(super) fn open_loops(&self) -> impl Iterator<Item = &Loop> {
        self.open.iter().filter_map(|&body| if let Body::Loop(open) = &self.bodies[body] { Some(open) } else { None })
    }
}
