//! One instance of an environment plugin, or one server. Every call into it is checked, and goes into its journal.

use std::ops::Range;
use std::sync::Arc;

use sandlot_contract::{Error, Moment, Result, Results, Spec, shell_path, shown_path};
use sandlot_sandbox::{Choice, EnvironmentInstance, Lent, Picture, Sandbox, Start};
use sandlot_tensor::random::Key;

use super::journal::{Journal, Kind};
use super::log::Header;
use crate::servers::Server;
use crate::simulator::{Simulator, StepArguments};
use crate::tensor::TensorSlots;

/// The most pixels along a picture's side.
const MAX_SIDE: u32 = 4096;

/// Which of a batch's environments a member runs.
#[derive(Clone)]
pub(super) struct Assignment {
    /// The rows of the batch's results that the member's slots fill.
    pub rows: Range<usize>,
    /// The number in the job of the results' first row.
    pub first: usize,
    /// The number of crashed members that have run these environments before this one.
    pub restarts: u64,
}

/// One instance of an environment plugin, or one server, which runs some consecutive rows of a batch.
pub(super) struct Member {
    pub assignment: Assignment,
    /// The arguments of the member's next step.
    pub next: StepArguments,
    /// Whether a call has failed, after which the member must not be called again.
    pub broken: bool,
    pub simulator: Box<dyn Simulator>,
    /// How each slot's next episode starts.
    starts: Vec<Start>,
    journal: Journal,
}

impl Member {
    /// Opens an instance, or prepares a server. `room` is the most bytes that its journal may take.
    pub fn open(
        sandbox: &Sandbox,
        choice: &Choice,
        spec: &Arc<Spec>,
        key: Key,
        assignment: Assignment,
        room: usize,
    ) -> Result<Self> {
        let numbers = assignment.first + assignment.rows.start..assignment.first + assignment.rows.end;
        let simulator: Box<dyn Simulator> = match choice.plugin.is_program() {
            true => Box::new(Server::new(sandbox, choice, spec, key, numbers.clone(), assignment.restarts)),
            false if choice.plugin.is_tensor_environment() => {
                Box::new(TensorSlots::open(sandbox, choice, spec, numbers.len())?)
            }
            false => Box::new(EnvironmentInstance::open(sandbox, choice, key, numbers.len())?),
        };
        let starts = (0..numbers.len() as u32).map(|slot| Start { slot, seed: 0, task: None }).collect();
        let journal =
            Journal::new(sandbox.logs.clone(), Header::new(sandbox, choice, key, numbers), spec.clone(), room);
        Ok(Self { assignment, next: StepArguments::default(), broken: false, simulator, starts, journal })
    }

    /// Brings live options to their values at a moment of the run.
    pub fn advance(&mut self, moment: &Moment) -> Result<()> {
        self.simulator.changes(moment).into_iter().try_for_each(|(name, value)| self.set(&name, value))
    }

    pub fn set(&mut self, name: &str, value: f64) -> Result<()> {
        self.journal.set(name, value);
        let outcome = self.simulator.set(name, value);
        self.conclude(outcome, None)
    }

    pub fn reset(&mut self, results: &mut Lent, starts: &[Start]) -> Result<()> {
        self.journal.begin(Kind::Reset, starts, &[], &[]);
        results.iter_mut().for_each(|results| results.begin(self.assignment.rows.clone()));
        let outcome = self.simulator.reset(results, starts).and_then(|()| self.check(results, false));
        self.conclude(outcome, results.as_deref())
    }

    pub fn step(&mut self, results: &mut Lent) -> Result<()> {
        let StepArguments { actions, upcoming, idle } = &self.next;
        self.journal.begin(Kind::Step, upcoming, idle, actions);
        results.iter_mut().for_each(|results| results.begin(self.assignment.rows.clone()));
        let outcome = self.simulator.step(results, &self.next);
        self.next.upcoming.drain(..).for_each(|start| self.starts[start.slot as usize] = start);
        let outcome = outcome.and_then(|()| self.check(results, true));
        self.conclude(outcome, results.as_deref())
    }

    /// Each slot's state, if the plugin can save it.
    pub fn save(&mut self) -> Result<Option<Vec<Vec<u8>>>> {
        if !self.simulator.saves() {
            return Ok(None);
        }
        self.journal.begin(Kind::Save, &[], &[], &[]);
        let slots = self.starts.len();
        let outcome = self.simulator.save().and_then(|states| match states.len() {
            0 => Ok(None),
            count if count == slots => Ok(Some(states)),
            count => Err(self.simulator.blame(&format!("it saved {count} states for {slots} slots"))),
        });
        self.conclude(outcome, None)
    }

    pub fn load(&mut self, states: &[Vec<u8>]) -> Result<()> {
        self.journal.begin(Kind::Load, &[], &[], states);
        let outcome = self.simulator.load(states);
        self.conclude(outcome, None)
    }

    pub fn render(&mut self, slot: u32) -> Result<Picture> {
        let picture = self.simulator.render(slot)?;
        let (Picture { width, height, .. }, bytes) = (&picture, picture.pixels.len());
        if [width, height].iter().all(|side| (1..=MAX_SIDE).contains(side)) && bytes == (3 * width * height) as usize {
            return Ok(picture);
        }
        Err(self.simulator.blame(&format!("a picture cannot have {width} x {height} pixels in {bytes} bytes")))
    }

    /// The slots whose episodes its last step ended.
    fn ended<'a>(&self, results: &'a Results) -> impl Iterator<Item = u32> + use<'a> {
        let (first, ended) = (self.assignment.rows.start, results.ended());
        ended[ended.partition_point(|&row| row < first)..].iter().map(move |row| (row - first) as u32)
    }

    fn check(&self, results: &mut Lent, stepped: bool) -> Result<()> {
        let results = results.as_mut().expect("`put` hands the results back");
        results.finish(stepped, self.assignment.first).map_err(|problem| self.simulator.blame(&problem))?;
        self.ended(results).find(|slot| self.next.idle.binary_search(slot).is_ok()).map_or(Ok(()), |slot| {
            let number = self.assignment.first + self.assignment.rows.start + slot as usize;
            Err(self.simulator.blame(&format!("environment {number} ended an episode while idle")))
        })
    }

    /// Ends a call in the journal. After a failure, marks the member as broken, writes the log, and names it in the
    /// error.
    fn conclude<T>(&mut self, outcome: Result<T>, results: Option<&Results>) -> Result<T> {
        let results = results.filter(|_| outcome.is_ok());
        let ended = results.map(|results| self.ended(results)).into_iter().flatten();
        self.journal.end(ended.map(|slot| &self.starts[slot as usize]), results);
        outcome.map_err(|error| {
            self.broken = true;
            let Some(path) = self.journal.fail(&error.message).map(|path| shown_path(&path)) else {
                return error;
            };
            let earlier = error.help.as_ref().map(|help| format!("{help}; ")).unwrap_or_default();
            Error {
                help: Some(format!("{earlier}`sandlot replay {}` makes the calls again", shell_path(&path))),
                ..error
            }
        })
    }
}
