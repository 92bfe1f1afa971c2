//! Some of a job's environments, in as many instances of the plugin as it needs.

use std::ops::Range;
use std::sync::Arc;

use sandlot_tensor::random::Key;
use wasmtime::Store;

use crate::bindings::guest::environment::{self, Failure, Start};
use crate::bindings::guest::environment_state;
use crate::choice::{Choice, Follower};
use crate::error::{Error, Result};
use crate::instance::{Host, Instance, exported};
use crate::results::{Preprocessor, Results};
use crate::runtime::Sandbox;
use crate::space::Part;
use crate::spec::Spec;

impl Spec {
    /// Asks an environment for its spec.
    pub fn of(sandbox: &Sandbox, choice: &Choice) -> Result<Arc<Self>> {
        let mut instance = choice.instantiate(sandbox, Key::new(0))?;
        let guest = exported!(&mut instance, choice.plugin, environment)?;
        let json = instance.ask(|store| guest.call_spec(store, &choice.options_json()))?;
        Ok(Arc::new(Self::parse(&json).map_err(|problem| instance.blame(&problem))?))
    }
}

/// One instance.
struct Member {
    instance: Instance,
    guest: environment::Guest,
    state: Option<environment_state::Guest>,
    live: Follower,
    rows: Range<usize>,
    actions: Vec<Vec<u8>>,
    /// The starts that it has not been told of yet.
    upcoming: Vec<Start>,
    idle: Vec<u32>,
}

/// An episode's seed depends on the key, the environment's number in the job, and the episode's number in it.
struct Seeds {
    key: Key,
    first: usize,
    /// For each environment, the number of its running episode.
    episodes: Vec<u64>,
}

impl Seeds {
    fn start(&self, rows: &Range<usize>, row: usize, ahead: u64) -> Start {
        let seed = self.key.at((self.first + row) as u64).at(self.episodes[row].wrapping_add(ahead)).bits();
        Start { slot: (row - rows.start) as u32, seed, task: None }
    }

    fn starts(&self, rows: &Range<usize>, ahead: u64) -> Vec<Start> {
        rows.clone().map(|row| self.start(rows, row, ahead)).collect()
    }
}

/// Environments that step together. Each row is one of them.
pub struct Environments {
    spec: Arc<Spec>,
    members: Vec<Member>,
    seeds: Seeds,
    /// Absent only while a member has it.
    results: Option<Box<Results>>,
    preprocessor: Option<Preprocessor>,
    /// The rows that sit out every step until the next reset.
    resting: Vec<bool>,
    /// For each part of each group's action, its bytes in one environment.
    action_bytes: Vec<usize>,
}

impl Environments {
    /// Opens the environments with these numbers in the job. [`Environments::reset`] or [`Environments::load`] comes next.
    pub fn open(sandbox: &Sandbox, choice: &Choice, spec: &Arc<Spec>, key: Key, numbers: Range<usize>) -> Result<Self> {
        let count = numbers.len();
        let groups = spec.groups();
        let bytes = |parts: fn(&Spec) -> &[Part]| -> Vec<usize> {
            let of_groups = groups
                .iter()
                .flat_map(|group| parts(&group.spec).iter().map(|part| part.row_bytes() * group.teams.len()));
            of_groups.collect()
        };
        let action_bytes = bytes(|spec| &spec.action);
        let row_bytes: usize = bytes(|spec| &spec.observation).iter().chain(&action_bytes).sum();
        if row_bytes.saturating_mul(count) > sandbox.limits.graph().bytes {
            let message = format!("one step of {count} environments takes more than {} MiB", sandbox.limits.tensor_mb);
            return Err(Error::new(message)
                .during(choice.plugin.title())
                .help("use fewer, or raise `limits.tensor_mb`"));
        }
        let (size, options) = (spec.max_slots.unwrap_or(count).clamp(1, count.max(1)), choice.options_json());
        let open = |start: usize| {
            let rows = start..count.min(start + size);
            let mut instance = choice.instantiate(sandbox, key.named("wasi").at((numbers.start + start) as u64))?;
            let (plugin, live) = (&choice.plugin, Follower::new(&mut instance, choice)?);
            let guest = exported!(&mut instance, plugin, environment)?;
            let state =
                plugin.exports("environment-state").then(|| exported!(&mut instance, plugin, environment_state));
            instance.ask(|store| guest.call_open(store, &options, rows.len() as u32))?;
            let actions = vec![Vec::new(); action_bytes.len()];
            Ok(Member {
                instance,
                guest,
                state: state.transpose()?,
                live,
                rows,
                actions,
                upcoming: Vec::new(),
                idle: Vec::new(),
            })
        };
        Ok(Self {
            spec: spec.clone(),
            members: (0..count).step_by(size).map(open).collect::<Result<_>>()?,
            seeds: Seeds { key, first: numbers.start, episodes: vec![0; count] },
            results: Some(Box::new(Results::new(spec.source.as_ref().map_or(spec, |(_, raw)| raw).clone(), count))),
            preprocessor: Preprocessor::new(spec, count),
            resting: vec![false; count],
            action_bytes,
        })
    }

    /// The environments' numbers in the job.
    pub fn numbers(&self) -> Range<usize> {
        self.seeds.first..self.seeds.first + self.seeds.episodes.len()
    }

    /// For each environment, the number of its running episode.
    pub fn episodes(&self) -> &[u64] {
        &self.seeds.episodes
    }

    /// The outcome of the last reset or step.
    pub fn results(&self) -> &Results {
        self.preprocessor.as_ref().map_or_else(|| delivered(&self.results), Preprocessor::results)
    }

    /// Makes a row sit out every step until the next reset. Its results mean nothing meanwhile.
    pub fn rest(&mut self, row: usize) {
        self.resting[row] = true;
    }

    /// Brings live options to their values after this many steps of the run.
    pub fn advance(&mut self, step: u64) -> Result<()> {
        self.members.iter_mut().try_for_each(|member| member.live.advance(&mut member.instance, step))
    }

    /// Begins the episodes with these numbers.
    pub fn reset(&mut self, episodes: &[u64]) -> Result<()> {
        self.seeds.episodes.copy_from_slice(episodes);
        for Member { instance, guest, rows, upcoming, .. } in &mut self.members {
            let starts = self.seeds.starts(rows, 0);
            deliver(instance, &mut self.results, rows, false, self.seeds.first, |store| {
                guest.call_reset(store, &starts)
            })?;
            *upcoming = self.seeds.starts(rows, 1);
        }
        self.resting.fill(false);
        self.preprocessor.iter_mut().for_each(|preprocessor| preprocessor.reset(delivered(&self.results)));
        Ok(())
    }

    /// Takes a step. `actions` gives the column of each part, group after group, which must have been checked against its space.
    pub fn step<'a>(&mut self, actions: impl Fn(usize) -> &'a [u8]) -> Result<()> {
        for Member { rows, actions: own, .. } in &mut self.members {
            for (index, (bytes, column)) in self.action_bytes.iter().zip(&mut *own).enumerate() {
                column.clear();
                column.extend_from_slice(&actions(index)[rows.start * bytes..rows.end * bytes]);
            }
        }
        let repeats = self.spec.source.as_ref().map_or(1, |(preprocess, _)| preprocess.action_repeat);
        for repeat in 0..repeats {
            self.step_members()?;
            if let Some(preprocessor) = &mut self.preprocessor {
                preprocessor.absorb(delivered(&self.results), repeat + 1 == repeats);
            }
        }
        Ok(())
    }

    /// One step of the plugin itself. An episode that has ended waits for the other repeats of its action to pass.
    fn step_members(&mut self) -> Result<()> {
        let is_idle =
            |row: usize| self.resting[row] || self.preprocessor.as_ref().is_some_and(|waiting| waiting.has_ended(row));
        for Member { instance, guest, rows, actions, upcoming, idle, .. } in &mut self.members {
            idle.clear();
            idle.extend(rows.clone().filter(|&row| is_idle(row)).map(|row| (row - rows.start) as u32));
            let results = deliver(instance, &mut self.results, rows, true, self.seeds.first, |store| {
                guest.call_step(store, actions, upcoming, idle)
            })?;
            upcoming.clear();
            let ended = results.ended();
            for &row in &ended[ended.partition_point(|&row| row < rows.start)..] {
                if is_idle(row) {
                    return Err(
                        instance.blame(&format!("environment {} ended an episode while idle", self.seeds.first + row))
                    );
                }
                self.seeds.episodes[row] = self.seeds.episodes[row].wrapping_add(1);
                upcoming.push(self.seeds.start(rows, row, 1));
            }
        }
        Ok(())
    }

    /// Each environment's state, if the plugin can save it.
    pub fn save(&mut self) -> Result<Option<Vec<Vec<u8>>>> {
        let mut all = Vec::new();
        for Member { instance, state, rows, .. } in &mut self.members {
            let Some(state) = state else { return Ok(None) };
            let states = instance.ask(|store| state.call_save(store))?;
            if states.len() != rows.len() {
                return Err(instance.blame(&format!("it saved {} states for {} slots", states.len(), rows.len())));
            }
            all.extend(states);
        }
        self.preprocessor.iter().for_each(|preprocessor| preprocessor.save(&mut all));
        for column in self.results.iter_mut().flat_map(|results| results.shown()) {
            let rows = column.chunks_exact(column.len() / all.len());
            all.iter_mut().zip(rows).for_each(|(state, row)| state.extend(row));
        }
        Ok(Some(all))
    }

    /// Goes on with the episodes that have these numbers and states. [`Environments::results`] is stale until a step,
    /// but for what a game's agents are shown.
    pub fn load(&mut self, episodes: &[u64], states: &[Vec<u8>]) -> Result<()> {
        let mut states = states.to_vec();
        let shown: Vec<_> = self.results.iter_mut().flat_map(|results| results.shown()).collect();
        for column in shown.into_iter().rev() {
            let size = column.len() / states.len();
            for (state, row) in states.iter_mut().zip(column.chunks_exact_mut(size)) {
                let start =
                    state.len().checked_sub(size).ok_or_else(|| Error::new("the checkpoint has no observations"))?;
                row.copy_from_slice(&state.split_off(start));
            }
        }
        self.preprocessor.as_mut().map_or(Ok(()), |preprocessor| preprocessor.load(&mut states))?;
        self.seeds.episodes.copy_from_slice(episodes);
        for Member { instance, state, rows, upcoming, .. } in &mut self.members {
            let state = state.as_ref().ok_or_else(|| instance.blame("it cannot load a state"))?;
            instance.ask(|store| state.call_load(store, &states[rows.clone()]))?;
            *upcoming = self.seeds.starts(rows, 1);
        }
        Ok(())
    }
}

fn delivered(results: &Option<Box<Results>>) -> &Results {
    results.as_ref().expect("every call takes the results back")
}

/// Lends the results to an instance for one call, and checks what it delivered.
fn deliver<'a>(
    instance: &mut Instance,
    results: &'a mut Option<Box<Results>>,
    rows: &Range<usize>,
    stepped: bool,
    first: usize,
    call: impl FnOnce(&mut Store<Host>) -> wasmtime::Result<std::result::Result<(), Failure>>,
) -> Result<&'a Results> {
    results.iter_mut().for_each(|results| results.begin(rows.clone()));
    std::mem::swap(results, &mut instance.host().results);
    let outcome = instance.ask(call);
    std::mem::swap(results, &mut instance.host().results);
    outcome?;
    let results = results.as_mut().expect("`put` hands the results back");
    results.finish(stepped, first).map_err(|problem| instance.blame(&problem))?;
    Ok(results)
}
