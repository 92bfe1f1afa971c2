//! A tensor environment's compiled programs, with the states of its episodes in their columns.

use std::sync::Arc;

use sandlot_contract::{Error, Result, Spec};
use sandlot_sandbox::{Start, TensorEnvironment};
use sandlot_tensor::random::Key;
use sandlot_tensor::{Column, Device, Engine, GraphLimits, Pass, Program, Table, Team, Tensor, Workload};

use super::programs::{Draft, ResetColumns, StepColumns};

/// For programs whose random numbers are all keyed by their rows' own seeds.
pub(super) const UNKEYED: Pass = Pass { key: Key([0, 0]), shuffle: false, first_row: 0 };

/// The fewest and the most rows in the program that begins episodes. Between them, it has one for 16 environments.
const RESET_ROWS: [usize; 2] = [16, 256];

/// One program on an engine of its own.
struct Compiled {
    engine: Engine,
    program: Program,
    /// The config key of each live option that the graph has, and the place of its value in the engine's state.
    live: Vec<(String, usize)>,
}

impl Compiled {
    fn new(Draft { graph, program, live }: Draft, rows: usize, rules: &TensorEnvironment) -> Result<Self> {
        let workload = Workload { programs: &[program], time: 1, batch: rows, exploring: true, valid: None };
        let engine = Engine::new(&Device::Cpu(Team::new(1)), &graph, workload);
        let mut engine = engine.map_err(|error| Error::from(error).during(rules.title()))?;
        if engine.pools_rows() {
            let error = rules.blame("it reduces over the batch, so that one environment would depend on the others");
            return Err(error.help("`sum` and `mean` go over all environments; use `sum_along` or `mean_along`"));
        }
        graph.given_values().try_for_each(|(offset, values)| engine.write(offset, values))?;
        let live = live.into_iter().map(|own| Ok((own.schedule.key, graph.info(own.variable)?.range.start)));
        Ok(Self { engine, program, live: live.collect::<Result<_>>()? })
    }

    fn run(&mut self, pass: Pass) -> Result<()> {
        self.engine.upload()?;
        self.engine.run(self.program, pass)?;
        Ok(self.engine.download()?)
    }
}

/// Steps the episodes of a tensor environment, a row for each, without entering the sandbox.
///
/// One program takes a step in every row. Another, with fewer rows, begins the episodes that follow those which have
/// ended, so that a costly reset is paid for only where it is needed.
pub struct Stepper {
    /// The columns of [`Stepper::table`].
    pub columns: StepColumns,
    stepping: Compiled,
    resetting: Compiled,
    reset_columns: ResetColumns,
    /// Each column that a reset fills, and the column of the step's table that its rows go to.
    handed_over: Vec<[Column; 2]>,
}

impl Stepper {
    /// Adds a step with these actions to a program, and compiles it for `count` environments.
    pub(super) fn new(
        rules: &mut TensorEnvironment,
        spec: &Arc<Spec>,
        limits: GraphLimits,
        (mut step, actions): (Draft, &[Vec<Tensor>]),
        count: usize,
    ) -> Result<Self> {
        let mut reset = Draft::new(limits, "reset")?;
        let (reset_columns, columns) = (reset.record_reset(rules, spec)?, step.record_step(rules, spec, actions)?);
        let sources = reset_columns.seed.iter().chain(&reset_columns.state);
        let sources = sources.chain(reset_columns.shown.iter().map(|shown| &shown.column));
        let handed_over = sources.zip(kept(&columns)).map(|(&source, target)| [source, target]).collect();
        let [least, most] = RESET_ROWS;
        let reset_rows = (count / least).next_multiple_of(least).clamp(least, most).min(count);
        Ok(Self {
            stepping: Compiled::new(step, count, rules)?,
            resetting: Compiled::new(reset, reset_rows, rules)?,
            columns,
            reset_columns,
            handed_over,
        })
    }

    /// The table of the program that steps, with a row for each environment.
    pub fn table(&self) -> &Table {
        self.stepping.engine.table()
    }

    /// The engine of the program that steps, whose other columns and variables the caller fills.
    pub fn engine(&mut self) -> &mut Engine {
        &mut self.stepping.engine
    }

    /// Takes a step in every row. A row whose episode ends stays at that end, until [`Stepper::begin`] names it.
    pub fn step(&mut self, pass: Pass) -> Result<()> {
        self.stepping.run(pass)?;
        for (&now, &next) in self.columns.state.iter().zip(&self.columns.next_state) {
            self.stepping.engine.table_mut().swap(now, next);
        }
        Ok(())
    }

    /// Begins an episode in each of these rows, and shows its first observations.
    pub fn begin(&mut self, starts: &[Start]) -> Result<()> {
        let Self { resetting, reset_columns: ResetColumns { seed, task, .. }, stepping, .. } = self;
        for starts in starts.chunks(resetting.engine.table().batch()) {
            for (row, start) in starts.iter().enumerate() {
                for (&column, value) in seed.iter().zip(Key::new(start.seed).operands()) {
                    resetting.engine.table_mut().values(column)[row] = value;
                }
                resetting.engine.table_mut().values(*task)[row] = start.task.unwrap_or(0);
            }
            resetting.run(UNKEYED)?;
            let begun = resetting.engine.table();
            for &[source, target] in &self.handed_over {
                let (source, target) = (begun.words(source), stepping.engine.table_mut().values::<u32>(target));
                let width = source.len() / begun.batch();
                for (row, start) in source.chunks_exact(width).zip(starts) {
                    let place = &mut target[start.slot as usize * width..][..width];
                    // Most rows are a few words, for which a call of `memcpy` would cost more than the copy.
                    match (place, row) {
                        ([place], [value]) => *place = *value,
                        (place, row) => place.copy_from_slice(row),
                    }
                }
            }
        }
        Ok(())
    }

    /// The columns that hold all there is to an episode: its seed, and the fields of its state.
    pub(super) fn saved(&self) -> impl Iterator<Item = Column> + use<> {
        Vec::from_iter(self.columns.seed.iter().chain(&self.columns.state).copied()).into_iter()
    }

    /// The columns that last from step to step: those that are saved, and what the agents are shown.
    pub(super) fn kept(&self) -> impl Iterator<Item = Column> + use<> {
        Vec::from_iter(kept(&self.columns)).into_iter()
    }

    /// Takes over the episodes of another stepper, which has as many rows of the same environment.
    pub(super) fn copy_episodes(&mut self, other: &Self) {
        for (target, source) in kept(&self.columns).zip(kept(&other.columns)) {
            self.stepping.engine.table_mut().values::<u32>(target).copy_from_slice(other.table().words(source));
        }
    }

    /// Gives a value to the live option with this config key.
    pub(super) fn set(&mut self, key: &str, value: f64) -> Result<()> {
        for Compiled { engine, live, .. } in [&mut self.stepping, &mut self.resetting] {
            if let Some(&(_, place)) = live.iter().find(|(own, _)| own == key) {
                engine.write(place, &[value as f32])?;
            }
        }
        Ok(())
    }
}

fn kept(columns: &StepColumns) -> impl Iterator<Item = Column> {
    columns.seed.iter().chain(&columns.state).copied().chain(columns.shown.iter().map(|shown| shown.column))
}

/// Copies a column that a program has written into one of the type that it stands for, where bytes were written as
/// `i32`. Returns false if one of those is no byte.
pub fn deliver_into(target: &mut [u8], written: &[u8]) -> bool {
    if target.len() == written.len() {
        target.copy_from_slice(written);
        return true;
    }
    let mut all_bits = 0u32;
    for (byte, &word) in target.iter_mut().zip(written.as_chunks().0) {
        let value = u32::from_le_bytes(word);
        (*byte, all_bits) = (value as u8, all_bits | value);
    }
    all_bits <= u32::from(u8::MAX)
}
