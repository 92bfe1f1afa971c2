//! Lowers a recorded loop: as a [`Scope`] whose body is there once, or else unrolled. Both give the same values.

use std::collections::BTreeSet;

use super::flat::{Flat, Id, Scope, scope_of_each};
use super::specialise::{Lowering, Roots};
use crate::error::{Error, Result};
use crate::graph::Loop;
use crate::op::{Binary, Op};
use crate::shape::Lead;

/// Where the lowering stands among the loops around the node in hand.
#[derive(Debug, Clone, Copy)]
pub(super) struct Nest {
    /// The innermost loop that is not unrolled.
    pub scope: Option<usize>,
    /// Inside loops, the unbatched node that numbers the rounds of all of them together.
    pub round: Option<Id>,
    /// The product of the loops' counts.
    pub rounds: usize,
}

impl Nest {
    pub const OUTSIDE: Self = Self { scope: None, round: None, rounds: 1 };
}

/// What one round of a loop hands to the next.
struct Carries {
    /// Each carry that the program needs and that a round changes: its place among the recorded carries, and its value.
    values: Vec<(usize, Id)>,
    /// If the loop has an `until`: 1 in the rows that have not met it yet.
    running: Option<Id>,
}

impl Carries {
    fn all(&self) -> impl Iterator<Item = Id> {
        self.values.iter().map(|&(_, id)| id).chain(self.running)
    }

    /// Replaces each value by what `change` makes of it and of its position in [`Carries::all`].
    fn map(&self, mut change: impl FnMut(usize, Id) -> Id) -> Self {
        let values = self.values.iter().enumerate().map(|(position, &(slot, id))| (slot, change(position, id)));
        Self { values: values.collect(), running: self.running.map(|id| change(self.values.len(), id)) }
    }
}

/// The recorded loops that cannot stay loops: a gradient flows through them, or their body reduces over the batch, for
/// which all threads and devices would have to meet in every round.
pub(super) fn must_unroll(flat: &Flat, roots: &Roots) -> BTreeSet<usize> {
    let (live, scopes) = (flat.live(roots.all()), scope_of_each(&flat.nodes, &flat.scopes));
    let blocked = (0..flat.nodes.len()).filter(|&id| live[id]).filter_map(|id| match flat.nodes[id].op {
        Op::LoopGradient { scope } => Some(scope),
        ref op => scopes[id].filter(|_| op.is_total()),
    });
    blocked.map(|scope| flat.scopes[scope].body).collect()
}

impl Lowering<'_> {
    /// Lowers the loop that is the graph's body number `body`, and returns the final value of each carry.
    pub(super) fn repeat(&mut self, body: usize, recorded: &Loop) -> Result<Vec<Id>> {
        let mut results: Vec<Id> = recorded.initial.iter().map(|&x| self.of(x)).collect();
        let mut values = Vec::new();
        for (slot, &carry) in recorded.placeholders.carries.iter().enumerate() {
            if !self.is_needed(carry) {
                continue;
            }
            if recorded.next[slot] == carry {
                self.define(carry, results[slot]);
            } else {
                values.push((slot, results[slot]));
            }
        }
        if recorded.count == 0 || values.is_empty() {
            return Ok(results);
        }
        let running = recorded.until.map(|_| self.flat.add(Op::constant(1.0), &[], recorded.lead, 1));
        let initial = Carries { values, running };
        let last = if self.unrolled.contains(&body) {
            self.unroll_loop(body, recorded, initial).map_err(|error| explain_unrolling(error, recorded))?
        } else {
            self.keep_loop(body, recorded, &initial)?
        };
        last.values.into_iter().for_each(|(slot, id)| results[slot] = id);
        Ok(results)
    }

    fn keep_loop(&mut self, body: usize, recorded: &Loop, initial: &Carries) -> Result<Carries> {
        let (scope, parent) = (self.flat.scopes.len(), self.nest.scope);
        self.flat.scopes.push(Scope { body, parent, count: recorded.count, stops: initial.running.is_some() });
        let [zero, one] = [0.0, 1.0].map(|value| self.number(value));
        let round = self.flat.like(zero, Op::Carry { scope, slot: 0 }, &[zero]);
        let before = initial.map(|position, id| self.flat.like(id, Op::Carry { scope, slot: position + 1 }, &[id]));
        if let Some(running) = before.running {
            self.guarded.extend(before.values.iter().map(|&(_, carry)| (carry, [carry, running])));
        }
        let after = self.round(body, recorded, Some(scope), round, &before)?;
        let following = self.flat.binary(Binary::Add, round, one);
        let args = Vec::from_iter([round].into_iter().chain(before.all()).chain([following]).chain(after.all()));
        let whole = self.flat.add(Op::Loop { scope }, &args, recorded.lead, 1);
        Ok(before.map(|position, id| self.flat.like(id, Op::Looped { slot: position + 1 }, &[whole])))
    }

    fn unroll_loop(&mut self, body: usize, recorded: &Loop, mut carries: Carries) -> Result<Carries> {
        let streams = self.streams;
        for round in 0..recorded.count {
            // Every round has the same streams of random numbers, and draws its own part of each.
            self.streams = streams;
            self.visit()?;
            let round = self.number(round as f32);
            carries = self.round(body, recorded, self.nest.scope, round, &carries)?;
        }
        Ok(carries)
    }

    /// Lowers the body once, within `scope`, and returns the carries after it.
    fn round(
        &mut self,
        body: usize,
        recorded: &Loop,
        scope: Option<usize>,
        round: Id,
        before: &Carries,
    ) -> Result<Carries> {
        let outer = self.nest;
        let overall = outer.round.map_or(round, |outer| {
            let count = self.number(recorded.count as f32);
            let earlier = self.flat.binary(Binary::Mul, outer, count);
            self.flat.binary(Binary::Add, earlier, round)
        });
        self.define(recorded.placeholders.round, round);
        before.values.iter().for_each(|&(slot, id)| self.define(recorded.placeholders.carries[slot], id));
        self.nest = Nest { scope, round: Some(overall), rounds: outer.rounds * recorded.count };
        self.lower_nodes(recorded.body.clone(), |own| own == Some(body))?;
        self.nest = outer;

        let mut values = Vec::new();
        for &(slot, old) in &before.values {
            let new = self.of(recorded.next[slot]);
            values.push(match before.running {
                Some(running) if self.guarded.get(&new) != Some(&[old, running]) => {
                    (slot, self.flat.select(running, new, old))
                }
                _ => (slot, new),
            });
        }
        let running = before.running.zip(recorded.until).map(|(running, until)| {
            let (until, zero) = (self.of(until), self.flat.constant(running, 0.0));
            self.flat.select(until, zero, running)
        });
        Ok(Carries { values, running })
    }

    /// Lowers a scatter. Into the carry of a loop with an `until`, the rows that have stopped write nothing. The carry
    /// then needs no `select` after the round, which would cost as much as the whole array.
    pub(super) fn scatter(&mut self, op: &Op, [array, index, values]: [Id; 3]) -> Id {
        let Some(&[carry, running]) = self.guarded.get(&array) else {
            return self.flat.like(array, op.clone(), &[array, index, values]);
        };
        let index = self.flat.expand(index, self.flat.nodes[array].lead, self.flat.nodes[index].width);
        let nowhere = self.flat.constant(index, -1.0);
        let index = self.flat.select(running, index, nowhere);
        let updated = self.flat.like(array, op.clone(), &[array, index, values]);
        self.guarded.insert(updated, [carry, running]);
        updated
    }

    fn number(&mut self, value: f32) -> Id {
        self.flat.add(Op::constant(value), &[], Lead::None, 1)
    }
}

/// Adds to an error about a program's size why a loop had to be unrolled.
fn explain_unrolling(error: Error, recorded: &Loop) -> Error {
    match error {
        Error::TooLarge { what, limit, .. } => {
            let why = "is unrolled, since a gradient flows through it or its body reduces over the batch";
            let advice = "`detach` its results if they need no gradient, or take fewer rounds";
            let problem = format!("one of {} rounds {why}, and {what} passes {limit}; {advice}", recorded.count);
            Error::Invalid { operation: "loop", problem }
        }
        other => other,
    }
}
