//! One instance of an environment plugin. Every call into it is checked, and goes into its journal.

use std::ops::Range;
use std::sync::Arc;

use sandlot_tensor::random::Key;
use wasmtime::Store;

use super::journal::{Journal, Kind};
use super::log::Header;
use crate::bindings::guest::environment::{self, Failure, Start};
use crate::bindings::guest::environment_state;
use crate::choice::{Choice, Follower};
use crate::error::{Error, Result};
use crate::instance::{Host, Instance, exported};
use crate::results::Results;
use crate::sandbox::Sandbox;
use crate::spec::Spec;

/// Results, which are absent only while a member has them.
pub(super) type Lent = Option<Box<Results>>;

pub(super) struct Member {
    /// Its slots' rows in the results.
    pub rows: Range<usize>,
    /// The arguments of its next step.
    pub actions: Vec<Vec<u8>>,
    pub upcoming: Vec<Start>,
    pub idle: Vec<u32>,
    /// Whether a call has failed, after which it is not called again.
    pub broken: bool,
    instance: Instance,
    guest: environment::Guest,
    state: Option<environment_state::Guest>,
    live: Follower,
    /// The number in the job of the results' first row.
    first: usize,
    /// The seed of each slot's next episode.
    next_seeds: Vec<u64>,
    journal: Journal,
}

impl Member {
    /// `room` is the bytes that its journal may take.
    pub fn open(
        sandbox: &Sandbox,
        choice: &Choice,
        spec: &Arc<Spec>,
        key: Key,
        rows: Range<usize>,
        first: usize,
        room: usize,
    ) -> Result<Self> {
        let mut instance = choice.instantiate(sandbox, key)?;
        let (plugin, live) = (&choice.plugin, Follower::new(&mut instance, choice)?);
        let guest = exported!(&mut instance, plugin, environment)?;
        let state = plugin.exports("environment-state").then(|| exported!(&mut instance, plugin, environment_state));
        instance.ask(|store| guest.call_open(store, &choice.options_json(), rows.len() as u32))?;
        let header = Header::new(sandbox, choice, key, first + rows.start..first + rows.end);
        let (actions, upcoming, idle, broken) = Default::default();
        Ok(Self {
            journal: Journal::new(sandbox.logs.clone(), header, spec.clone(), room),
            next_seeds: vec![0; rows.len()],
            state: state.transpose()?,
            rows,
            actions,
            upcoming,
            idle,
            broken,
            instance,
            guest,
            live,
            first,
        })
    }

    /// Brings live options to their values after this many steps of the run.
    pub fn advance(&mut self, step: u64) -> Result<()> {
        self.live.changes(step).into_iter().try_for_each(|(name, value)| self.set(&name, value))
    }

    pub fn set(&mut self, name: &str, value: f64) -> Result<()> {
        self.journal.set(name, value);
        let outcome = self.live.set(&mut self.instance, name, value);
        self.conclude(outcome, None)
    }

    pub fn reset(&mut self, results: &mut Lent, starts: &[Start]) -> Result<()> {
        self.journal.begin(Kind::Reset, starts, &[], &[]);
        let guest = &self.guest;
        let outcome = deliver(&mut self.instance, results, &self.rows, |store| guest.call_reset(store, starts));
        let outcome = outcome.and_then(|()| self.check(results, false));
        self.conclude(outcome, results.as_deref())
    }

    pub fn step(&mut self, results: &mut Lent) -> Result<()> {
        let Self { instance, guest, rows, actions, upcoming, idle, journal, next_seeds, .. } = self;
        journal.begin(Kind::Step, upcoming, idle, actions);
        let outcome = deliver(instance, results, rows, |store| guest.call_step(store, actions, upcoming, idle));
        upcoming.drain(..).for_each(|start| next_seeds[start.slot as usize] = start.seed);
        let outcome = outcome.and_then(|()| self.check(results, true));
        self.conclude(outcome, results.as_deref())
    }

    /// Each slot's state, if the plugin can save it.
    pub fn save(&mut self) -> Result<Option<Vec<Vec<u8>>>> {
        let Some(state) = &self.state else { return Ok(None) };
        self.journal.begin(Kind::Save, &[], &[], &[]);
        let outcome = self.instance.ask(|store| state.call_save(store)).and_then(|states| match states.len() {
            0 => Ok(None),
            count if count == self.rows.len() => Ok(Some(states)),
            count => Err(self.instance.blame(&format!("it saved {count} states for {} slots", self.rows.len()))),
        });
        self.conclude(outcome, None)
    }

    pub fn load(&mut self, states: &[Vec<u8>]) -> Result<()> {
        let state = self.state.as_ref().ok_or_else(|| self.instance.blame("it cannot load a state"))?;
        self.journal.begin(Kind::Load, &[], &[], states);
        let outcome = self.instance.ask(|store| state.call_load(store, states));
        self.conclude(outcome, None)
    }

    /// The slots whose episodes its last step ended.
    pub fn ended<'a>(&self, results: &'a Results) -> impl Iterator<Item = u32> + use<'a> {
        let (first, ended) = (self.rows.start, results.ended());
        ended[ended.partition_point(|&row| row < first)..].iter().map(move |row| (row - first) as u32)
    }

    fn check(&self, results: &mut Lent, stepped: bool) -> Result<()> {
        let results = results.as_mut().expect("`put` hands the results back");
        results.finish(stepped, self.first).map_err(|problem| self.instance.blame(&problem))?;
        self.ended(results).find(|slot| self.idle.binary_search(slot).is_ok()).map_or(Ok(()), |slot| {
            let number = self.first + self.rows.start + slot as usize;
            Err(self.instance.blame(&format!("environment {number} ended an episode while idle")))
        })
    }

    fn conclude<T>(&mut self, outcome: Result<T>, results: Option<&Results>) -> Result<T> {
        let results = results.filter(|_| outcome.is_ok());
        let ended = results.map(|results| self.ended(results)).into_iter().flatten();
        self.journal.end(ended.map(|slot| (slot, self.next_seeds[slot as usize])), results);
        outcome.map_err(|error| {
            self.broken = true;
            let Some(path) = self.journal.fail(&error.message) else { return error };
            let earlier = error.help.as_ref().map(|help| format!("{help}; ")).unwrap_or_default();
            Error { help: Some(format!("{earlier}`sandlot replay {}` makes the calls again", path.display())), ..error }
        })
    }
}

/// Lends the results to an instance for one call.
fn deliver(
    instance: &mut Instance,
    results: &mut Lent,
    rows: &Range<usize>,
    call: impl FnOnce(&mut Store<Host>) -> wasmtime::Result<std::result::Result<(), Failure>>,
) -> Result<()> {
    results.iter_mut().for_each(|results| results.begin(rows.clone()));
    std::mem::swap(results, &mut instance.host().results);
    let outcome = instance.ask(call);
    std::mem::swap(results, &mut instance.host().results);
    outcome
}
