//! Steps some environments with the recorded acting program.

use std::ops::Range;
use std::sync::Arc;

use sandlot_sandbox::{Environments, Error, Recording, Result, Sandbox};
use sandlot_tensor::random::Key;
use sandlot_tensor::{Device, Dtype, Engine, Pass, Table, Team, Workload};

use crate::checkpoint::Arrays;
use crate::episodes::Tally;
use crate::job::World;

/// Rows are independent and randomness is keyed by environment, so how a job is split among actors changes no bit.
pub(crate) struct Actor {
    recording: Arc<Recording>,
    pub environments: Environments,
    pub tally: Tally,
    engine: Engine,
    noise: Key,
    /// What is known before the next step.
    now: Table,
    /// For each part of the action that is bytes, which the program writes as integers.
    narrowed: Vec<Option<Vec<u8>>>,
    /// Whether it has failed for the acting program's fault, which is most often the weights'.
    pub misacted: bool,
}

impl Actor {
    /// An actor for the environments with these numbers. It needs weights, and a reset or a restore.
    pub fn new(
        sandbox: &Sandbox,
        world: &World,
        recording: &Arc<Recording>,
        key: Key,
        numbers: Range<usize>,
        exploring: bool,
    ) -> Result<Self> {
        let (graph, count) = (&recording.graph, numbers.len());
        let workload = Workload { programs: &[recording.acting], time: 1, batch: count, exploring, valid: None };
        let engine = Engine::new(&Device::Cpu(Team::new(1)), graph, workload)
            .map_err(|error| Error::from(error).during(&recording.title))?;
        if engine.pools_rows() {
            let message =
                "its acting program reduces over the batch, which would depend on how environments are shared out";
            return Err(Error::new(message).during(&recording.title));
        }
        Ok(Self {
            recording: recording.clone(),
            environments: Environments::open(sandbox, &world.choice, &world.spec, key.named("episodes"), numbers)?,
            tally: Tally::new(count),
            engine,
            misacted: false,
            noise: key.named("actions"),
            now: Table::new(
                recording.columns.before_step().into_iter().map(|column| (column, graph.column_spec(column))),
                1,
                count,
            ),
            narrowed: world.spec.action.iter().map(|part| (part.space.dtype() == Dtype::U8).then(Vec::new)).collect(),
        })
    }

    /// The parts of the learner's state that acting depends on.
    pub fn reads(&self) -> &[Range<usize>] {
        self.engine.state_read()
    }

    /// Takes weights, statistics and live options from the learner's state, as they are after `step` steps.
    pub fn receive(&mut self, state: &[f32], step: u64) -> Result<()> {
        for index in 0..self.reads().len() {
            let range = self.reads()[index].clone();
            self.engine.write(range.start, &state[range])?;
        }
        self.environments.advance(step)
    }

    /// Begins the episodes with these numbers.
    pub fn reset(&mut self, episodes: &[u64]) -> Result<()> {
        self.environments.reset(episodes)?;
        self.tally = Tally::new(episodes.len());
        self.observe(0..episodes.len());
        Ok(())
    }

    /// Takes a step in each environment, and stores it at a time of a fragment. `step` must never repeat.
    pub fn step(&mut self, step: u64, mut store: Option<(&mut Table, usize)>) -> Result<()> {
        let first = self.environments.numbers().start;
        self.engine.table_mut().paste(&self.now, 0);
        self.engine
            .run(self.recording.acting, Pass { key: self.noise.at(step), shuffle: false, first_row: first as u32 })?;
        if let Err(problem) = self.check_actions() {
            self.misacted = true;
            let help = "the network's output may not be finite; `DIR@best` or `DIR@STEP` names an earlier checkpoint";
            return Err(Error::new(problem).during(&self.recording.title).help(help));
        }

        let (Recording { columns, .. }, chosen) = (&*self.recording, self.engine.table());
        if let Some((fragment, time)) = &mut store {
            let outputs =
                chosen.columns().filter(|&(column, _)| !self.now.has(column)).map(|(column, _)| (column, chosen));
            for (column, table) in self.now.columns().map(|(column, _)| (column, &self.now)).chain(outputs) {
                fragment.put(column, *time, 0, table.values(column));
            }
        }
        self.environments
            .step(|part| self.narrowed[part].as_deref().unwrap_or_else(|| chosen.values(columns.action[part])))?;

        let results = self.environments.results();
        self.tally.add(results, step, first);
        if let Some((fragment, time)) = store {
            fragment.put(columns.reward, time, 0, results.reward_bytes());
            fragment.put(columns.terminated, time, 0, results.terminated());
            fragment.put(columns.truncated, time, 0, results.truncated());
            for (part, &column) in columns.next.iter().enumerate() {
                if let Some(rows) =
                    fragment.values_mut(column).chunks_exact_mut(results.observation(part).len()).nth(time)
                {
                    results.next_observation(part, rows);
                }
            }
            for (part, column) in columns.next_mask.iter().enumerate() {
                if let (&Some(column), Some(mask)) = (column, results.mask(part))
                    && fragment.has(column)
                {
                    results.next_mask(part, &mut fragment.values_mut(column)[time * mask.len()..][..mask.len()]);
                }
            }
        }
        self.now.put(columns.last_reward, 0, 0, results.reward_bytes());
        columns.states.iter().for_each(|&(state, carry)| self.now.put(state, 0, 0, chosen.values(carry)));
        self.observe(0..0);
        Ok(())
    }

    /// Takes in the environments' observations, and clears the past of rows that were reset or whose episode ended.
    fn observe(&mut self, reset: Range<usize>) {
        let (columns, results, now) = (&self.recording.columns, self.environments.results(), &mut self.now);
        columns
            .observation
            .iter()
            .enumerate()
            .for_each(|(part, &column)| now.put(column, 0, 0, results.observation(part)));
        for (part, column) in columns.mask.iter().enumerate() {
            if let (&Some(column), Some(mask)) = (column, results.mask(part)) {
                now.put(column, 0, 0, mask);
            }
        }
        now.values_mut::<u8>(columns.start).fill(0);
        for row in reset.chain(results.ended().iter().copied()) {
            now.values_mut::<u8>(columns.start)[row] = 1;
            for column in columns.states.iter().map(|&(state, _)| state).chain([columns.last_reward]) {
                let width = self.recording.graph.column_spec(column).width();
                now.values_mut::<f32>(column)[row * width..][..width].fill(0.0);
            }
        }
    }

    /// An environment is never given an action that is not finite, is outside its space, or is masked.
    fn check_actions(&mut self) -> std::result::Result<(), String> {
        let Recording { spec, columns, .. } = &*self.recording;
        for (index, part) in spec.action.iter().enumerate() {
            let (table, column) = (self.engine.table(), columns.action[index]);
            let mut fault = None;
            if let Some(bytes) = &mut self.narrowed[index] {
                bytes.clear();
                bytes.extend(table.values::<i32>(column).iter().map_while(|&value| u8::try_from(value).ok()));
                fault = (bytes.len() < table.batch() * part.width())
                    .then(|| (bytes.len() / part.width(), "is no byte".into()));
            }
            let rows = self.narrowed[index].as_deref().unwrap_or_else(|| table.values(column));
            let forbidden =
                || Some((part.first_forbidden(rows, self.now.values(columns.mask[index]?))?, "is masked".into()));
            if let Some((row, problem)) = fault.or_else(|| part.first_fault(rows)).or_else(forbidden) {
                let number = self.environments.numbers().start + row;
                return Err(format!("in environment {number}, the action `{}` {problem}", part.name));
            }
        }
        Ok(())
    }

    /// Appends its environments' rows to a checkpoint's arrays. Unless `whole`, they will restart on resuming.
    pub fn save(&mut self, arrays: &mut Arrays, whole: bool) -> Result<()> {
        arrays.append("env.episode", self.environments.episodes());
        let Some(states) = whole.then(|| self.environments.save()).transpose()?.flatten() else { return Ok(()) };
        arrays.append("env.return", &self.tally.totals);
        arrays.append("env.length", &self.tally.lengths);
        for state in states {
            arrays.append("env.state_length", &[state.len() as u64]);
            arrays.append("env.state", &state);
        }
        for (column, spec) in self.now.columns() {
            arrays.append(&format!("env.column.{}", spec.name), self.now.values::<u8>(column));
        }
        Ok(())
    }

    /// Takes its rows from the arrays of a job with `envs` environments. False, with nothing changed, if they do not fit.
    pub fn restore(&mut self, arrays: &Arrays, envs: usize) -> Result<bool> {
        let rows = self.environments.numbers();
        let saved = || {
            let column = |(column, spec): (_, &sandlot_tensor::ColumnSpec)| {
                let all = arrays
                    .get::<u8>(&format!("env.column.{}", spec.name))
                    .filter(|all| all.len() == envs * spec.row_bytes())?;
                Some((column, all[rows.start * spec.row_bytes()..rows.end * spec.row_bytes()].to_vec()))
            };
            let columns: Vec<_> = self.now.columns().map(column).collect::<Option<_>>()?;
            let (all, lengths) =
                (arrays.get::<u8>("env.state")?, arrays.rows::<u64>("env.state_length", envs, 0..rows.end)?);
            let mut rest = &all[..];
            let states: Vec<_> = lengths
                .iter()
                .map(|&len| Some(rest.split_off(..usize::try_from(len).ok()?)?.to_vec()))
                .collect::<Option<_>>()?;
            let tally = Tally {
                totals: arrays.rows("env.return", envs, rows.clone())?,
                lengths: arrays.rows("env.length", envs, rows.clone())?,
                ended: Vec::new(),
            };
            Some((arrays.rows::<u64>("env.episode", envs, rows.clone())?, states, tally, columns))
        };
        let Some((episodes, states, tally, columns)) = saved() else { return Ok(false) };
        self.environments.load(&episodes, &states[rows.start..])?;
        self.tally = tally;
        columns.into_iter().for_each(|(column, bytes)| self.now.put(column, 0, 0, &bytes));
        Ok(true)
    }
}
