//! Draws windows of consecutive steps from the experience store, uniformly or by priority, for off-policy algorithms.
//!
//! A window may run on past an episode's end, which its flags show. A gap in the record is marked as a truncation.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use sandlot_contract::{Error, ReplayPlan, Result};
use sandlot_sandbox::{Experience, Recording};
use sandlot_tensor::random::Key;
use sandlot_tensor::{Column, Engine, Resident, Table};

use super::block::Sequences;
use super::priorities::SumTree;
use super::schema::{Layout, Schema};
use super::store::{BLOCK_BYTES, Store, Window, check_memory};
use crate::checkpoint::Checkpoint;
use crate::data_set::Rows;
use crate::job::Job;

/// The most steps in a block, of all its lanes together.
const BLOCK_STEPS: usize = 16_384;
/// The fewest steps in a block's lane, for each frame of a stack. A lane starts with a whole stack, which must stay a
/// small share of it.
const MIN_LANE_STACKS: usize = 32;
/// Is added to every TD error, so that every window can still be drawn.
const MIN_PRIORITY: f64 = 1e-6;

/// One trainee's replay buffer. In a game, a window holds all the agents that the trainee plays in one environment.
pub struct Replay {
    plan: ReplayPlan,
    pub(super) store: Store,
    pub(super) envs: usize,
    /// The rows that each environment has in a table.
    width: usize,
    /// The priority of each window, at its [`Replay::slot`]. Absent if draws are uniform.
    priorities: Option<SumTree>,
    /// The greatest priority so far, which new windows get.
    top_priority: f64,
    chance: Column,
    start: Column,
    /// The columns of a batch, each with the stored column that it is filled from. They differ for a team's columns,
    /// which have the rows of all a window's agents side by side.
    outputs: Vec<(Column, Column)>,
    /// The prefix of its arrays in a checkpoint.
    prefix: String,
    /// The windows of the last batch.
    drawn: Vec<Window>,
    /// The program that keeps the steps on the learner's GPU, if the rollouts are played there. Batches are then drawn
    /// on that device, and the store gets the steps only when [`Replay::fetch`] is called.
    pub(super) resident: Option<Arc<Mutex<Resident>>>,
    /// The newest times, which only the device has.
    pub(super) unfetched: usize,
    /// A table without rows that has the stored columns.
    pub(super) blank: Table,
}

impl Replay {
    /// An empty buffer for the columns that the learner reads. A buffer that could not fit when full is refused.
    pub fn new(job: &Job, recording: &Recording, plan: ReplayPlan, read: &[Column]) -> Result<Self> {
        let (envs, depth) = (job.settings.run.envs, plan.capacity / job.settings.run.envs);
        if depth < plan.window {
            let message = format!(
                "a replay of {} steps holds no window of {} for each of {envs} environments",
                plan.capacity, plan.window
            );
            return Err(Error::new(message).during(&recording.title).key("algorithm"));
        }
        let trainee = job.trainees.iter().position(|trainee| trainee.prefix == recording.prefix);
        let width = trainee.map_or(1, |trainee| job.width(trainee));
        let teams = Vec::from_iter(recording.columns.team.iter().copied().filter(|(team, _)| read.contains(team)));
        let read =
            if recording.sees_teams() { Vec::from_iter(teams.iter().map(|&(_, own)| own)) } else { read.to_vec() };
        let layout = Layout::new(recording, &stored_columns(recording, &read), width);
        let outputs = if recording.sees_teams() { teams } else { layout.columns().map(|own| (own, own)).collect() };
        let frames = layout.framed.iter().map(|part| part.stacking.frames).max().unwrap_or(1);
        let block_len =
            ((BLOCK_STEPS / width).min(BLOCK_BYTES / layout.step_bytes()) / envs).max(MIN_LANE_STACKS * frames);
        // The oldest block is partly stale, and a checkpoint may hold a copy of the newest.
        let held = (depth as u64).saturating_add(2 * block_len as u64).saturating_mul(envs as u64);
        let prioritised = plan.priority_exponent > 0.0;
        let bytes = held.saturating_mul(layout.step_bytes() as u64 + if prioritised { 32 } else { 0 });
        check_memory(job, &recording.title, plan.capacity, bytes)
            .map_err(|error| error.help("make the replay or `run.envs` smaller"))?;
        let stored = layout.columns().chain([recording.columns.start]);
        let blank = Table::new(stored.map(|column| (column, recording.graph.column_spec(column))), 0, 0);
        let schema = Schema { layouts: vec![layout], envs, fragment_signature: None };
        Ok(Self {
            plan,
            store: Store::new(Arc::new(schema), depth, block_len),
            envs,
            width,
            priorities: prioritised.then(|| SumTree::new(depth * envs)),
            top_priority: 1.0,
            chance: recording.columns.chance,
            start: recording.columns.start,
            outputs,
            prefix: recording.prefix.clone(),
            drawn: Vec::new(),
            resident: None,
            unfetched: 0,
            blank,
        })
    }

    /// The columns that fragments must have to be added.
    pub fn columns(&self) -> Vec<Column> {
        self.store.schema.layouts[0].columns().filter(|&column| column != self.start).chain([self.start]).collect()
    }

    /// The number of times that each environment's steps are kept for.
    pub(crate) fn depth(&self) -> usize {
        self.store.depth
    }

    /// The number of steps that each environment has added so far.
    pub(crate) fn steps_taken(&self) -> usize {
        self.store.times().end + self.unfetched
    }

    /// The times that batches are drawn from.
    pub(super) fn recent(&self) -> Range<usize> {
        self.store.times().start.max(self.steps_taken().saturating_sub(self.store.depth))..self.steps_taken()
    }

    /// The times at which a whole window starts.
    fn drawable(&self) -> Range<usize> {
        let recent = self.recent();
        recent.start..(recent.end + 1).saturating_sub(self.plan.window)
    }

    /// A window's place among the priorities. A new window takes the place of the one `depth` times before it.
    fn slot(&self, Window { time, env }: Window) -> usize {
        time % self.store.depth * self.envs + env
    }

    /// Appends fragments that together have every environment. Each comes with the number of its first row among all
    /// the trainee's rows, which outside games is the number of its first environment.
    pub fn add(&mut self, fragments: &[(&Table, usize)]) {
        // An environment that restarted between two fragments has left its last episode open.
        for &(table, first) in fragments {
            let starts = table.values::<u8>(self.start)[..table.batch()].iter().zip(first..);
            starts.filter(|(start, _)| **start == 1).for_each(|(_, lane)| self.store.cut(lane..lane + 1));
        }
        for time in 0..fragments.first().map_or(0, |(table, _)| table.time()) {
            let whole =
                |&(table, first_lane)| Sequences { trainee: 0, table, rows: 0..Table::batch(table), first_lane };
            self.store.push(fragments.iter().map(whole), time);
            self.prioritize_newest();
        }
    }

    /// Gives priorities to what a new step has changed. It starts no whole window yet, but it completes an earlier one.
    pub(super) fn prioritize_newest(&mut self) {
        self.set_priorities(self.steps_taken() - 1, |_| 0.0);
        if let Some(newest) = self.drawable().next_back() {
            let top = self.top_priority;
            self.set_priorities(newest, |_| top);
        }
    }

    /// Adds all the steps of a data set. Each environment's record gets an equal stretch of them, and the last stretch
    /// is padded by repeating the data set's first steps.
    pub(crate) fn fill(&mut self, rows: &Rows, recording: &Recording) -> Result<()> {
        let (steps, each) = (rows.len(), rows.len().div_ceil(self.envs));
        if each > self.store.depth {
            let message = format!("a replay of {} steps cannot hold the data set's {steps}", self.plan.capacity);
            let help = format!("make the replay hold at least {}, which is a multiple of `run.envs`", each * self.envs);
            return Err(Error::new(message).during(&recording.title).key("algorithm").help(help));
        }
        let columns = self.columns().into_iter().map(|column| (column, recording.graph.column_spec(column)));
        let mut table = Table::new(columns, 1, self.envs);
        for time in 0..each {
            (0..self.envs).for_each(|env| rows.copy((env * each + time) % steps, (&mut table).into(), env));
            self.add(&[(&table, 0)]);
        }
        self.cut();
        Ok(())
    }

    /// Sets the priority of each environment's window that starts at `time`.
    fn set_priorities(&mut self, time: usize, priority: impl Fn(usize) -> f64) {
        let first = self.slot(Window { time, env: 0 });
        if let Some(tree) = &mut self.priorities {
            (0..self.envs).for_each(|env| tree.set(first + env, priority(env)));
        }
    }

    /// Marks every open episode as truncated. Call it when the environments restart.
    pub fn cut(&mut self) {
        self.store.cut(0..self.envs * self.width);
    }

    /// Overwrites a stored column in the windows of the last batch, such as recurrent states that the learner has
    /// refreshed. `rows` is laid out as that column of the batch. Steps that have since been evicted are skipped.
    ///
    /// Observations, `terminated`, `truncated` and columns that are not stored are refused.
    pub fn write_back(&mut self, column: Column, rows: &[u8]) -> Result<()> {
        self.store.write(0, column, &self.drawn, self.plan.window, rows)
    }

    /// Chooses the windows of a batch, and fills `chances` with how much likelier each was than under a uniform draw.
    fn draw(&mut self, key: Key, chances: &mut [f32]) {
        let (times, envs, batch) = (self.drawable(), self.envs, self.plan.batch);
        let (count, depth) = (times.len() * envs, self.store.depth);
        let rows = (chances.len() / (batch * self.plan.window)).max(1);
        self.drawn.clear();
        for index in 0..batch {
            let share = (key.at(index as u64).bits() >> 11) as f64 / (1u64 << 53) as f64;
            let (offset, chance) = match &self.priorities {
                None => (((share * count as f64) as usize).min(count - 1), 1.0),
                Some(tree) => {
                    // The draw is stratified: each window comes from its own equal share of the total priority.
                    let slot = tree.find((index as f64 + share) / batch as f64);
                    let offset = (slot + (depth - times.start % depth) * envs) % (depth * envs);
                    (offset, tree.get(slot) / tree.total() * count as f64)
                }
            };
            self.drawn.push(Window { time: times.start + offset / envs, env: offset % envs });
            chances.chunks_mut(rows).skip(index).step_by(batch).for_each(|rows| rows.fill(chance as f32));
        }
    }

    fn array_name(&self, name: &str) -> String {
        format!("{}replay.{name}", self.prefix)
    }

    /// Puts the steps and their priorities into a checkpoint.
    pub(crate) fn save(&self, checkpoint: &mut Checkpoint) {
        let (name, first) = (|name| self.array_name(name), checkpoint.attachments.len());
        checkpoint.attachments.extend(self.store.attachments());
        if !self.prefix.is_empty() {
            checkpoint.state.append(&name("files"), &[first as u64, checkpoint.attachments.len() as u64]);
        }
        checkpoint.state.append(&name("start"), &[self.store.times().start as u64]);
        if let Some(tree) = &self.priorities {
            let slots = self.drawable().flat_map(|time| (0..self.envs).map(move |env| self.slot(Window { time, env })));
            checkpoint.state.append(&name("priority"), &Vec::from_iter(slots.map(|slot| tree.get(slot))));
            checkpoint.state.append(&name("top_priority"), &[self.top_priority]);
        }
    }

    /// Fills an empty buffer from a checkpoint, and warns of the files that it cannot use.
    pub(crate) fn restore(&mut self, checkpoint: &Checkpoint) {
        let Checkpoint { progress, state, attached, .. } = checkpoint;
        let start = state
            .rows::<u64>(&self.array_name("start"), 1, 0..1)
            .map_or(0, |start| start[0].min(progress.step) as usize);
        // Where several policies are trained, each has a range of the files.
        let files = state.rows::<u64>(&self.array_name("files"), 2, 0..2);
        let attached =
            files.map_or(Some(&attached[..]), |own| attached.get(own[0] as usize..own[1] as usize)).unwrap_or_default();
        let whole = self.store.restore(start, attached.iter().map(|file| file.read()), |_, _| false);

        // Once a file is lost, the saved priorities no longer line up with the steps.
        let usable = |name| {
            state
                .get::<f64>(&self.array_name(name))
                .filter(|all| whole && all.iter().all(|p| (f64::MIN_POSITIVE..1e100).contains(p)))
        };
        let top = usable("top_priority").and_then(|top| top.first().copied()).unwrap_or(1.0);
        let saved = usable("priority").unwrap_or_default();
        let mut newest_first = saved.rchunks_exact(self.envs);
        self.top_priority = top;
        for time in self.drawable().rev() {
            let row = newest_first.next();
            self.set_priorities(time, |env| row.map_or(top, |row| row[env]));
        }
    }
}

/// The columns to store for a learner that reads `read`: the two flags first, and both `obs` and `next` of each part
/// of the observation that has either read. `chance` is left out, since each draw computes it.
fn stored_columns(Recording { columns, .. }: &Recording, read: &[Column]) -> Vec<Column> {
    let flags = [columns.terminated, columns.truncated];
    let others = read.iter().copied().filter(|column| !flags.contains(column) && *column != columns.chance);
    let parts = columns.observation.iter().zip(&columns.next).map(|(&obs, &next)| [obs, next]);
    let parts = parts.filter(|both| both.iter().any(|column| read.contains(column)));
    flags.into_iter().chain(others).chain(parts.flatten()).collect()
}

/// A replay buffer that the trainer adds to between updates, and that the algorithm draws from within them.
#[derive(Clone)]
pub struct SharedReplay(Arc<Mutex<Replay>>);

impl SharedReplay {
    /// Wraps a buffer so that it can be shared.
    pub fn new(replay: Replay) -> Self {
        Self(Arc::new(Mutex::new(replay)))
    }

    /// Waits for sole access to the buffer.
    pub fn lock(&self) -> MutexGuard<'_, Replay> {
        self.0.lock()
    }
}

impl Experience for SharedReplay {
    fn sample(&mut self, key: Key, engine: &mut Engine) -> sandlot_tensor::Result<bool> {
        let replay = &mut *self.0.lock();
        let warmup = replay.plan.warmup.div_ceil(replay.envs).min(replay.store.depth);
        if replay.drawable().is_empty() || replay.recent().len() < warmup {
            return Ok(false);
        }
        replay.draw(key, engine.table_mut().values(replay.chance));
        if let Some(resident) = &replay.resident {
            let windows = replay.drawn.iter().map(|window| (window.time, window.env));
            return resident.lock().draw(engine, windows, &[replay.chance]).map(|()| true);
        }
        for &(column, stored) in &replay.outputs {
            replay.store.read(0, stored, &replay.drawn, engine.table_mut().values(column));
        }
        engine.upload().map(|()| true)
    }

    fn prioritize(&mut self, errors: &[f32]) {
        let replay = &mut *self.0.lock();
        let (times, rows) = (replay.drawable(), (errors.len() / replay.plan.batch).max(1));
        for (&window, errors) in replay.drawn.iter().zip(errors.chunks(rows)) {
            let slot = replay.slot(window);
            let Some(tree) = &mut replay.priorities else { return };
            if times.contains(&window.time) && errors.iter().all(|error| error.is_finite()) {
                // In a game, a window is as urgent as the agent with the greatest error.
                let error = errors.iter().map(|error| error.abs()).fold(0.0, f32::max);
                let priority = (f64::from(error) + MIN_PRIORITY).powf(replay.plan.priority_exponent);
                replay.top_priority = replay.top_priority.max(priority);
                tree.set(slot, priority);
            }
        }
    }
}
