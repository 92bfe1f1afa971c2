//! The bottom layer of a batch: as many instances of the environment's plugin, or servers, as its rows need.

mod journal;
mod log;
mod member;
mod replay;

use std::ops::Range;
use std::sync::Arc;

use sandlot_contract::{Error, Group, Moment, Result, Results, Spec};
use sandlot_sandbox::{Choice, Lent, Picture, Sandbox, Start, WrapperInstance, mebibytes};
use sandlot_tensor::random::Key;

use self::member::{Assignment, Member};
pub use self::replay::{CallLog, Replayed};
use crate::batch::{Batch, Renewal, Step, append_rows, take_rows};
use crate::tensor::TensorSlots;

/// The fewest bytes for a member's journal: an episode of some hundred steps, however many members share
/// `limits.log_mb`.
const MIN_JOURNAL: usize = 64 << 10;

/// The bottom layer of a batch. It divides the rows among members, each of which is one instance or one server.
pub(crate) struct Members {
    sandbox: Sandbox,
    choice: Choice,
    spec: Arc<Spec>,
    /// Seeds the randomness that WASI gives the instances.
    key: Key,
    members: Vec<Member>,
    results: Lent,
    /// The bytes that one environment takes in each action column, group after group.
    action_bytes: Vec<usize>,
}

impl Members {
    /// Opens the environments with these numbers in the job, shared among at least `least` members.
    pub fn open(
        sandbox: &Sandbox,
        choice: &Choice,
        spec: &Arc<Spec>,
        key: Key,
        numbers: Range<usize>,
        least: usize,
    ) -> Result<Self> {
        let (count, first) = (numbers.len(), numbers.start);
        let mut all = Self {
            sandbox: sandbox.clone(),
            choice: choice.clone(),
            spec: spec.clone(),
            key,
            members: Vec::new(),
            results: Some(Box::new(Results::new(spec.clone(), count))),
            action_bytes: log::action_parts(spec).iter().map(|(part, agents)| part.row_bytes() * agents).collect(),
        };
        let (size, episodes) = (spec.max_slots.unwrap_or(count).clamp(1, count.div_ceil(least)), vec![0; count]);
        let open =
            |start| all.open_member(Assignment { rows: start..count.min(start + size), first, restarts: 0 }, &episodes);
        all.members = (0..count).step_by(size).map(open).collect::<Result<_>>()?;
        Ok(all)
    }

    fn open_member(&self, assignment: Assignment, episodes: &[u64]) -> Result<Member> {
        let key = self.key.at((assignment.first + assignment.rows.start) as u64).at(episodes[assignment.rows.start]);
        let room = (mebibytes(self.sandbox.limits.log_mb) / episodes.len() * assignment.rows.len()).max(MIN_JOURNAL);
        let mut member = Member::open(&self.sandbox, &self.choice, &self.spec, key, assignment, room)?;
        member.next.actions.resize(self.action_bytes.len(), Vec::new());
        Ok(member)
    }

    /// The columns that say what a game's agents are shown. Scripted policies read them before the next step.
    fn shown(&mut self) -> Vec<&mut Vec<u8>> {
        self.results.iter_mut().flat_map(|results| results.shown()).collect()
    }
}

/// The starts that are in these rows, with their slots counted from the first of the rows.
fn starts_within<'a>(rows: &'a Range<usize>, starts: &'a [Start]) -> impl Iterator<Item = Start> + 'a {
    let own = starts.iter().filter(|start| rows.contains(&(start.slot as usize)));
    own.map(|&start| Start { slot: start.slot - rows.start as u32, ..start })
}

impl Batch for Members {
    fn inner(&mut self) -> &mut dyn Batch {
        unreachable!("the bottom layer passes no call on")
    }

    fn results(&self) -> &Results {
        self.results.as_ref().expect("every call takes the results back")
    }

    fn reset(&mut self, starts: &[Start]) -> Result<()> {
        self.wake(false)?;
        self.members.iter_mut().try_for_each(|member| {
            member.reset(&mut self.results, &Vec::from_iter(starts_within(&member.assignment.rows, starts)))
        })
    }

    fn step(&mut self, Step { actions, upcoming, idle }: Step) -> Result<()> {
        // Send the step to every server before waiting for any, so that they work in parallel.
        for Member { assignment: Assignment { rows, .. }, next, simulator, .. } in &mut self.members {
            for (index, (bytes, column)) in self.action_bytes.iter().zip(&mut next.actions).enumerate() {
                column.clear();
                column.extend_from_slice(&actions(index)[rows.start * bytes..rows.end * bytes]);
            }
            next.upcoming.clear();
            next.upcoming.extend(starts_within(rows, upcoming));
            next.idle.clear();
            next.idle
                .extend(idle.iter().filter(|&&row| rows.contains(&(row as usize))).map(|row| row - rows.start as u32));
            simulator.send_step(next);
        }
        self.members.iter_mut().try_for_each(|member| member.step(&mut self.results))
    }

    fn save(&mut self) -> Result<Option<Vec<Vec<u8>>>> {
        let mut all = Vec::new();
        for member in &mut self.members {
            let Some(states) = member.save()? else { return Ok(None) };
            all.extend(states);
        }
        self.shown().into_iter().for_each(|column| append_rows(&mut all, column));
        Ok(Some(all))
    }

    fn load(&mut self, states: &mut [Vec<u8>]) -> Result<()> {
        self.shown().into_iter().rev().try_for_each(|column| take_rows(states, column))?;
        self.members.iter_mut().try_for_each(|member| member.load(&states[member.assignment.rows.clone()]))
    }

    fn advance(&mut self, moment: &Moment) -> Result<()> {
        self.members.iter_mut().try_for_each(|member| member.advance(moment))
    }

    fn wake(&mut self, wait: bool) -> Result<()> {
        self.members.iter_mut().try_for_each(|member| member.simulator.wake())?;
        self.members.iter_mut().filter(|_| wait).try_for_each(|member| member.simulator.ready())
    }

    fn can_wait(&mut self) -> bool {
        self.members.iter().all(|member| member.simulator.can_wait())
    }

    fn is_broken(&mut self) -> bool {
        self.members.iter().any(|member| member.broken)
    }

    fn renew(&mut self, which: Renewal, episodes: &[u64]) -> Result<()> {
        for index in 0..self.members.len() {
            let (assignment, is_restart) =
                (self.members[index].assignment.clone(), which == Renewal::Broken && self.members[index].broken);
            if is_restart || which == Renewal::Environments {
                let restarts = assignment.restarts + u64::from(is_restart);
                self.members[index] = self.open_member(Assignment { restarts, ..assignment }, episodes)?;
            }
        }
        Ok(())
    }

    fn render(&mut self, row: usize) -> Result<Picture> {
        let member = self
            .members
            .iter_mut()
            .find(|member| member.assignment.rows.contains(&row))
            .expect("each row has a member");
        member.render((row - member.assignment.rows.start) as u32)
    }

    fn wrappers(&mut self) -> Vec<Option<&mut WrapperInstance>> {
        Vec::new()
    }

    fn tensor_slots(&mut self) -> Option<&mut TensorSlots> {
        let [only] = &mut self.members[..] else { return None };
        only.simulator.tensor_slots()
    }
}

/// Refuses environments whose one step would take too much memory.
pub(crate) fn check_size(sandbox: &Sandbox, choice: &Choice, spec: &Arc<Spec>, count: usize) -> Result<()> {
    let of_group = |group: &Group| {
        let parts = group.spec.observation.iter().chain(&group.spec.action);
        parts.map(|part| part.row_bytes() + part.mask_width()).sum::<usize>().saturating_add(16) * group.teams.len()
    };
    if count > 0
        && spec.groups().iter().map(of_group).sum::<usize>().saturating_mul(count) <= sandbox.limits.graph().bytes
    {
        return Ok(());
    }
    let message = format!("one step of {count} environments takes more than {} MiB", sandbox.limits.tensor_mb);
    Err(Error::new(message).during(choice.title()).help("use fewer, or raise `limits.tensor_mb`"))
}
