//! A tensor environment behind the calls of `wit/environment.wit`, so that all that steps a component can step it.

use std::sync::Arc;

use sandlot_contract::{Error, Moment, Result, Results, Schedule, Spec};
use sandlot_sandbox::{Choice, Picture, Sandbox, Start, TensorEnvironment};
use sandlot_tensor::{Column, Dtype, GraphLimits, Table, TableMut, Tensor};

use super::endless::EndlessColumns;
use super::programs::{Draft, ShownColumn, TERMINATED, TRUNCATED};
use super::stepper::{Stepper, UNKEYED, deliver_into};

/// A live option of the environment.
struct LiveOption {
    name: String,
    schedule: Schedule,
    /// The value that the programs have now.
    value: f64,
}

/// The slots of a tensor environment. Its methods are those of a component's instance, and deliver the same columns.
pub(crate) struct TensorSlots {
    rules: TensorEnvironment,
    spec: Arc<Spec>,
    limits: GraphLimits,
    stepper: Stepper,
    /// The column of each part of the action, group after group.
    actions: Vec<Column>,
    /// How each slot's next episode begins.
    upcoming: Vec<Start>,
    live: Vec<LiveOption>,
    /// The names of the reward and the two flags: of each group, and then of a game's whole episodes.
    outcome_names: Vec<[String; 3]>,
    metric_names: Vec<String>,
    scratch: Scratch,
}

/// Lists that each step fills anew.
#[derive(Default)]
struct Scratch {
    /// The rows of one group, or the slots, whose episodes have ended.
    ended: Vec<usize>,
    starts: Vec<Start>,
    /// The rows of the idle slots, from before the step.
    idle_rows: Vec<u8>,
    bytes: Vec<u8>,
    final_rows: Vec<u8>,
}

impl TensorSlots {
    /// Records and compiles the programs for `count` slots. `spec` is the plugin's own, which may show the state too.
    pub fn open(sandbox: &Sandbox, choice: &Choice, spec: &Arc<Spec>, count: usize) -> Result<Self> {
        let (mut rules, limits) = (TensorEnvironment::open(sandbox, choice)?, sandbox.limits.graph());
        if !rules.spec.has_spaces_of(&spec.without_state()) || rules.spec.metrics != spec.metrics {
            return Err(rules.blame("it gives different specs for the same options"));
        }
        let mut step = Draft::new(limits, "step")?;
        let (actions, of_agents) = step.read_actions(spec)?;
        let stepper = Stepper::new(&mut rules, spec, limits, (step, &of_agents), count)?;
        let groups = spec.groups().into_iter().filter(|_| spec.is_game()).map(|group| format!("{}/", group.name));
        let names = |prefix: String| ["reward", "terminated", "truncated"].map(|name| format!("{prefix}{name}"));
        let live =
            |(name, schedule): (&str, Schedule)| LiveOption { name: name.into(), value: schedule.at(0), schedule };
        Ok(Self {
            rules,
            spec: spec.clone(),
            limits,
            stepper,
            actions,
            upcoming: (0..count as u32).map(|slot| Start { slot, seed: 0, task: None }).collect(),
            live: choice.schedules().map(live).collect(),
            outcome_names: groups.chain([String::new()]).map(names).collect(),
            metric_names: spec.metrics.iter().map(|name| format!("metric.{name}")).collect(),
            scratch: Scratch::default(),
        })
    }

    pub fn reset(&mut self, results: &mut Results, starts: &[Start]) -> Result<()> {
        self.stepper.begin(starts)?;
        self.show(results).map_err(|problem| self.blame(&problem))
    }

    pub fn step(&mut self, results: &mut Results, actions: &[Vec<u8>], upcoming: &[Start], idle: &[u32]) -> Result<()> {
        upcoming.iter().for_each(|&start| self.upcoming[start.slot as usize] = start);
        for (&column, bytes) in self.actions.iter().zip(actions) {
            self.stepper.engine().table_mut().values::<u8>(column).copy_from_slice(bytes);
        }
        match idle {
            [] => self.stepper.step(UNKEYED)?,
            _ => self.step_around(idle)?,
        }
        self.deliver_outcomes(results).map_err(|problem| self.blame(&problem))?;
        let Scratch { ended, starts, .. } = &mut self.scratch;
        starts.clear();
        starts.extend(ended.iter().map(|&slot| self.upcoming[slot]));
        self.stepper.begin(starts)?;
        self.show(results).map_err(|problem| self.blame(&problem))
    }

    /// Takes a step, and then puts the idle slots back as they were, with no reward and no ending.
    fn step_around(&mut self, idle: &[u32]) -> Result<()> {
        let count = self.upcoming.len();
        let slots = || idle.iter().map(|&slot| slot as usize).filter(|&slot| slot < count);
        let (stepper, before) = (&mut self.stepper, &mut self.scratch.idle_rows);
        before.clear();
        for column in stepper.kept() {
            slots().for_each(|slot| before.extend_from_slice(stepper.table().row(column, slot)));
        }
        stepper.step(UNKEYED)?;
        let (mut before, outcomes) = (&before[..], [&stepper.columns.rewards[..], &stepper.columns.endings].concat());
        for column in stepper.kept().chain(outcomes) {
            let rows = stepper.engine().table_mut().values::<u8>(column);
            let size = rows.len() / count;
            for slot in slots() {
                let row = &mut rows[slot * size..][..size];
                match before.split_off(..size) {
                    Some(old) => row.copy_from_slice(old),
                    None => row.fill(0),
                }
            }
        }
        Ok(())
    }

    /// Delivers the rewards, and the flags, final observations and metrics of all that has ended. It leaves the slots
    /// whose episodes have ended in the scratch.
    fn deliver_outcomes(&mut self, results: &mut Results) -> std::result::Result<(), String> {
        let (table, columns) = (self.stepper.table(), &self.stepper.columns);
        let Scratch { ended, bytes, final_rows, .. } = &mut self.scratch;
        for (group, (&column, [reward, terminated, truncated])) in
            columns.endings.iter().zip(&self.outcome_names).enumerate()
        {
            if let Some(&rewards) = columns.rewards.get(group) {
                results.put(reward, table.values(rewards))?;
            }
            let endings = table.values::<i32>(column);
            find_ended(endings, ended);
            if ended.is_empty() {
                continue;
            }
            for (name, bit) in [(terminated, TERMINATED), (truncated, TRUNCATED)] {
                bytes.clear();
                bytes.resize(endings.len(), 0);
                ended.iter().for_each(|&row| bytes[row] = (endings[row] & bit != 0).into());
                results.put(name, bytes)?;
            }
            for shown in columns.shown.iter().filter(|shown| shown.group == group) {
                let Some(name) = &shown.final_name else { continue };
                pick(table.values(shown.column), endings.len(), ended, final_rows);
                results.put(name, delivered(shown, final_rows, bytes)?)?;
            }
        }
        for (name, &column) in self.metric_names.iter().zip(&columns.metrics).filter(|_| !ended.is_empty()) {
            pick(table.values(column), table.batch(), ended, final_rows);
            results.put(name, final_rows)?;
        }
        Ok(())
    }

    /// Delivers what all agents see.
    fn show(&mut self, results: &mut Results) -> std::result::Result<(), String> {
        let (table, bytes) = (self.stepper.table(), &mut self.scratch.bytes);
        for shown in &self.stepper.columns.shown {
            results.put(&shown.name, delivered(shown, table.values(shown.column), bytes)?)?;
        }
        Ok(())
    }

    /// The live options whose values change at this moment of the run. The caller must [`TensorSlots::set`] each.
    pub fn changes(&self, moment: &Moment) -> Vec<(String, f64)> {
        let values = self.live.iter().map(|option| (option, option.schedule.value(moment)));
        values
            .filter(|(option, value)| option.value != *value)
            .map(|(option, value)| (option.name.clone(), value))
            .collect()
    }

    pub fn set(&mut self, name: &str, value: f64) -> Result<()> {
        let Some(option) = self.live.iter_mut().find(|option| option.name == name) else { return Ok(()) };
        option.value = value;
        self.stepper.set(&option.schedule.key, value)
    }

    pub fn save(&self) -> Vec<Vec<u8>> {
        pack_rows(self.stepper.table(), &Vec::from_iter(self.stepper.saved()))
    }

    pub fn load(&mut self, states: &[Vec<u8>]) -> Result<()> {
        let row_bytes = |table: &Table, column| table.row(column, 0).len();
        let size: usize = self.stepper.saved().map(|column| row_bytes(self.stepper.table(), column)).sum();
        if states.len() != self.upcoming.len() || states.iter().any(|state| state.len() != size) {
            return Err(self.blame("the saved states do not have the size of its own"));
        }
        let columns = Vec::from_iter(self.stepper.saved());
        unpack_rows(self.stepper.engine().table_mut(), &columns, states);
        Ok(())
    }

    pub fn render(&mut self, slot: u32) -> Result<Picture> {
        let field = |&column: &Column| bytemuck::pod_collect_to_vec(self.stepper.table().row(column, slot as usize));
        let state = self.stepper.columns.state.iter().map(field).collect();
        self.rules.render(state)
    }

    pub fn blame(&self, problem: &str) -> Error {
        self.rules.blame(problem)
    }

    /// Compiles the step of these slots into another program, which gives the parts of the only agent's action.
    pub fn fuse(&mut self, program: Draft, action: Vec<Tensor>) -> Result<Stepper> {
        Stepper::new(&mut self.rules, &self.spec, self.limits, (program, &[action]), self.upcoming.len())
    }

    /// Records the step of these slots into another program.
    pub fn record_step(&mut self, program: &mut Draft, action: Vec<Tensor>) -> Result<()> {
        program.record_step(&mut self.rules, &self.spec, &[action]).map(drop)
    }

    /// Records the step of these slots, and the reset that follows an episode's end, into another program.
    pub fn record_endless(&mut self, program: &mut Draft, action: Vec<Tensor>) -> Result<EndlessColumns> {
        EndlessColumns::record(program, &mut self.rules, &self.spec, action)
    }

    /// Gives the episodes and the live options' values to a stepper from [`TensorSlots::fuse`].
    pub fn lend(&self, fused: &mut Stepper) -> Result<()> {
        fused.copy_episodes(&self.stepper);
        self.live.iter().try_for_each(|option| fused.set(&option.schedule.key, option.value))
    }

    /// Goes on from where a stepper has brought the episodes that it was lent.
    pub fn take_back(&mut self, fused: &Stepper) {
        self.stepper.copy_episodes(fused);
    }
}

/// For each row of a table, its bytes in these columns, one column after another.
pub(super) fn pack_rows(table: &Table, columns: &[Column]) -> Vec<Vec<u8>> {
    (0..table.batch()).map(|row| Vec::from_iter(columns.iter().map(|&own| table.row(own, row))).concat()).collect()
}

/// Fills these columns of a table with what [`pack_rows`] gave for them.
pub(super) fn unpack_rows(mut table: TableMut, columns: &[Column], states: &[Vec<u8>]) {
    let mut start = 0;
    for &column in columns {
        let values = table.reborrow().values::<u8>(column);
        let size = values.len() / states.len();
        values.chunks_exact_mut(size).zip(states).for_each(|(row, state)| row.copy_from_slice(&state[start..][..size]));
        start += size;
    }
}

/// Replaces `ended` with the rows whose endings are not zero.
pub fn find_ended(endings: &[i32], ended: &mut Vec<usize>) {
    ended.clear();
    // Few episodes end in a step, so whole runs of rows are passed over with one vector comparison.
    for (run, first) in endings.chunks(u16::BITS as usize).zip((0..).step_by(u16::BITS as usize)) {
        let mut bits = run.iter().zip(0..).fold(0u16, |bits, (&ending, row)| bits | u16::from(ending != 0) << row);
        while bits != 0 {
            ended.push(first + bits.trailing_zeros() as usize);
            bits &= bits - 1;
        }
    }
}

/// Replaces `picked` with some of a column's `count` rows.
fn pick(column: &[u8], count: usize, rows: &[usize], picked: &mut Vec<u8>) {
    let size = column.len() / count;
    picked.clear();
    rows.iter().for_each(|&row| picked.extend_from_slice(&column[row * size..][..size]));
}

/// Some rows of a column in the type in which it is delivered. `bytes` holds them if they must be converted.
fn delivered<'a>(shown: &ShownColumn, rows: &'a [u8], bytes: &'a mut Vec<u8>) -> std::result::Result<&'a [u8], String> {
    if shown.dtype != Dtype::U8 {
        return Ok(rows);
    }
    bytes.resize(rows.len() / size_of::<i32>(), 0);
    match deliver_into(bytes, rows) {
        true => Ok(bytes),
        false => Err(format!("`{}` has a value outside 0..255, and its space holds bytes", shown.name)),
    }
}
