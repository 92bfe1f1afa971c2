//! Runs a graph's programs over a table, on either back end.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use crate::backend::{Backend, Minibatch, Pass, PhasedBackend};
use crate::compile::{Plan, Setting};
use crate::cpu::{CpuBackend, Team};
use crate::error::{Error, Result, invalid, require, within};
use crate::gpu::{Gpu, GpuBackend, StagedColumns};
use crate::graph::{Graph, Program, Shows};
use crate::parallel::{Collective, Command, DataParallel};
use crate::shape::Size;
use crate::staged::{DeviceCopy, Staged};
use crate::table::{Column, Table, TableMut};

/// The most rows in a table. Both back ends hold row numbers in 32 bits.
const MAX_ROWS: usize = 1 << 30;

/// Where programs run.
#[derive(Clone)]
pub enum Device {
    /// On the CPU, using the threads of this team.
    Cpu(Arc<Team>),
    /// On a wgpu device.
    Gpu(Arc<Gpu>),
    /// On several wgpu devices, each of which takes a shard of every minibatch. They compute the same update as one
    /// device.
    Gpus(Vec<Arc<Gpu>>),
}

/// What an engine is built for.
#[derive(Debug, Clone, Copy)]
pub struct Workload<'a> {
    /// The programs that the engine can run.
    pub programs: &'a [Program],
    /// The number of steps for each environment in the engine's table.
    pub time: usize,
    /// The number of environments in the engine's table.
    pub batch: usize,
    /// The value of [`Graph::exploring`].
    pub exploring: bool,
    /// The column that is 1 in real rows and 0 in padding, if there can be padding.
    pub valid: Option<Column>,
}

/// How a program's table is cut into minibatches, and which plans run them.
struct Compiled {
    /// The number of sequences in the table, or of steps if the program has no time axis.
    units: usize,
    /// The number of units in a full minibatch.
    size: usize,
    /// The index of the plan for a full minibatch.
    full: usize,
    /// The index of the plan for a smaller last minibatch. It equals `full` if there is none.
    rest: usize,
}

/// Compiled programs, with their table and their state. Once built, an engine allocates no buffer and compiles nothing.
///
/// Set the state with [`Engine::write`]. Then, for each batch, fill [`Engine::table_mut`], call [`Engine::upload`] and
/// [`Engine::run`], and fetch the results with [`Engine::download`] or [`Engine::read`].
pub struct Engine {
    backend: Box<dyn Backend>,
    gpus: Vec<Arc<Gpu>>,
    collective: Option<Arc<dyn Collective>>,
    table: Table,
    programs: BTreeMap<Program, Compiled>,
    inputs: Vec<Column>,
    outputs: Vec<Column>,
    state_len: usize,
    state_read: Vec<Range<usize>>,
    pools_rows: bool,
    /// Set after [`Graph::watch_numerics`]: the offset in the state where a failed check's number is stored, and the
    /// names of each plan's checks.
    numerics: Option<(usize, Vec<CheckNames>)>,
    /// The name of each program that shows tensors, and what it shows.
    shows: BTreeMap<Program, (String, Shows)>,
}

/// A program's name, and a description of each value that it checks for being finite, last first.
type CheckNames = (String, Vec<String>);

impl Engine {
    /// Compiles the workload's programs. The state and the table start as zeros.
    pub fn new(device: &Device, graph: &Graph, workload: Workload) -> Result<Self> {
        Self::joined(device, graph, workload, None)
    }

    /// Compiles the workload's programs for an engine that shares every minibatch with the other engines of
    /// `collective`. Without a collective, this is [`Engine::new`].
    pub fn joined(
        device: &Device,
        graph: &Graph,
        workload: Workload,
        collective: Option<Arc<dyn Collective>>,
    ) -> Result<Self> {
        let Workload { time, batch, exploring, valid, .. } = workload;
        let rows = time.saturating_mul(batch);
        require!(rows > 0, "engine", "the table has no rows");
        within(rows, MAX_ROWS, || "the number of steps in a batch".into())?;
        let (mut wanted, mut programs, mut shows) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        let (mut inputs, mut outputs) = (BTreeSet::from_iter(valid), BTreeSet::new());
        for &program in workload.programs {
            let effects = graph.effects(program)?;
            let (length, count) = effects.view.minibatch(time, batch);
            require!(
                time % length == 0,
                "program",
                "`{}` takes sequences of {length} steps, which do not divide {time}",
                effects.name
            );
            let units = rows / length;
            let (size, full) = (count.min(units), wanted.len());
            for batch in [size, units % size].into_iter().filter(|&batch| batch > 0) {
                let size = Size { time: length, batch };
                wanted.push((program, Setting { size, whole: size, exploring, valid, shows: true }));
            }
            programs.insert(program, Compiled { units, size, full, rest: wanted.len() - 1 });
            inputs.extend(graph.reads(program)?);
            outputs.extend(graph.writes(program)?);
            if !effects.shows.tensors.is_empty() {
                shows.insert(program, (effects.name.clone(), effects.shows.clone()));
            }
        }
        let plans = wanted.iter().map(|&(program, setting)| Plan::new(graph, program, setting));
        let plans = plans.collect::<Result<Vec<_>>>()?;
        for &Compiled { units, size, full, .. } in programs.values() {
            let operations = (plans[full].operations() * units as f64 / size as f64) as usize;
            within(operations, graph.limits.operations, || {
                format!("the arithmetic in one run of `{}`", plans[full].name)
            })?;
        }
        let watched = |offset| (offset, plans.iter().map(|plan| (plan.name.clone(), plan.checks.clone())).collect());
        let numerics = graph.numerics.map(watched);
        let digests = || shows.values().flat_map(|(_, shows)| shows.columns());
        let stored = BTreeSet::from_iter(inputs.union(&outputs).copied().chain(digests()));
        let columns = || stored.iter().map(|&column| (column, graph.column_spec(column)));
        let bytes = columns().map(|(_, spec)| spec.row_bytes()).sum::<usize>().saturating_mul(rows);
        within(bytes, graph.limits.bytes, || format!("the size in bytes of a batch of {rows} steps"))?;
        let table = Table::new(columns(), time, batch);
        let state_read = merge_ranges(
            plans.iter().flat_map(|plan| &plan.buffers).filter_map(|b| b.state.map(|at| at..at + b.width)),
        );
        let pools_rows = plans.iter().any(|plan| plan.pools_rows);
        let gpus = match device {
            Device::Cpu(_) => Vec::new(),
            Device::Gpu(gpu) => vec![gpu.clone()],
            Device::Gpus(gpus) => gpus.clone(),
        };
        let open = |index: usize, plans: Vec<Plan>| -> Result<Box<dyn PhasedBackend>> {
            if let Device::Cpu(team) = device {
                return Ok(Box::new(CpuBackend::new(team.clone(), graph, plans, &table)?));
            }
            let gpu = gpus.get(index).ok_or_else(|| invalid("engine", "there is no device".into()))?;
            Ok(Box::new(GpuBackend::new(gpu.clone(), graph, &plans, &table, gpus.len() > 1 || collective.is_some())?))
        };
        let backend: Box<dyn Backend> = match (gpus.len().max(1), collective.clone()) {
            (1, None) => open(0, plans)?,
            members => Box::new(DataParallel::new(graph, &wanted, &plans, members, open)?),
        };
        let inputs = inputs.difference(&outputs).copied().collect();
        Ok(Self {
            backend,
            gpus,
            collective,
            table,
            programs,
            inputs,
            outputs: Vec::from_iter(outputs),
            state_len: graph.state_len(),
            state_read,
            pools_rows,
            numerics,
            shows,
        })
    }

    /// The host's copy of the table. Columns that programs write are up to date only after [`Engine::download`].
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The host's copy of the table, for writing. Programs are sure to see changes only after [`Engine::upload`].
    pub fn table_mut(&mut self) -> TableMut<'_> {
        TableMut(&mut self.table)
    }

    /// The columns that the programs read but none writes.
    pub fn inputs(&self) -> &[Column] {
        &self.inputs
    }

    /// The number of values in the state.
    pub(crate) fn state_len(&self) -> usize {
        self.state_len
    }

    /// The parts of the state that the programs read.
    pub fn state_read(&self) -> &[Range<usize>] {
        &self.state_read
    }

    /// Whether any program reduces over the batch, so that its rows depend on each other.
    pub fn pools_rows(&self) -> bool {
        self.pools_rows
    }

    /// The back end and the table, if the engine runs on a single GPU and shares its minibatches with no other.
    pub(crate) fn on_one_gpu(&mut self) -> Result<(&mut GpuBackend, &Table)> {
        let backend: &mut dyn Any = &mut *self.backend;
        let backend =
            backend.downcast_mut().ok_or_else(|| invalid("engine", "it does not run on one GPU alone".into()))?;
        Ok((backend, &self.table))
    }

    /// Sends the input columns to the device.
    pub fn upload(&mut self) -> Result<()> {
        self.announce(Command::Upload(&self.table, &self.inputs))?;
        self.backend.upload(&self.table, &self.inputs)
    }

    /// Allocates a second set of input columns, which another thread can fill and upload while this engine works.
    pub fn stage(&self) -> Result<Staged> {
        let inputs = self.table.columns().filter(|(column, _)| self.inputs.contains(column));
        let table = Table::new(inputs, self.table.time(), self.table.batch());
        let copy = |gpu| Ok(Box::new(StagedColumns::new(gpu, &table)?) as Box<dyn DeviceCopy>);
        Ok(Staged { copies: self.gpus.iter().map(copy).collect::<Result<_>>()?, table })
    }

    /// Replaces the input columns with a batch that came from this engine's [`Engine::stage`] and has been through
    /// [`Staged::upload`]. The staged batch may be refilled as soon as this returns.
    pub fn load(&mut self, staged: &Staged) -> Result<()> {
        self.announce(Command::Upload(&staged.table, &self.inputs))?;
        self.backend.load(staged, &mut self.table)
    }

    /// Starts the queued programs and the transfer of their output columns, without waiting. The next call must be
    /// [`Engine::download`].
    pub fn prefetch(&mut self) -> Result<()> {
        self.backend.prefetch(&self.table, &self.outputs)
    }

    /// Copies both the input and the output columns from the device into the host's table.
    pub fn download_all(&mut self) -> Result<()> {
        self.backend.download(&mut self.table, &[&self.inputs[..], &self.outputs].concat())
    }

    /// Copies the columns that programs write from the device into the host's table.
    pub fn download(&mut self) -> Result<()> {
        self.backend.download(&mut self.table, &self.outputs)
    }

    /// Runs a program once for each of its minibatches.
    pub fn run(&mut self, program: Program, pass: Pass) -> Result<()> {
        let &Compiled { units, size, full, rest } = self.compiled(program)?;
        self.announce(Command::Run(program, pass))?;
        let (noise, order) = (pass.key.at(0), pass.shuffle.then(|| pass.key.at(1)));
        for first in (0..units).step_by(size) {
            let minibatch = Minibatch {
                noise,
                order,
                first_unit: first as u32,
                shard: 0,
                units: units as u32,
                first_row: pass.first_row,
            };
            self.backend.run(if first + size <= units { full } else { rest }, minibatch, &mut self.table)?;
        }
        let checked = self.check_numerics(full);
        if let Some((name, shows)) = self.shows.get(&program)
            && let Some(run) = shows.count_run(matches!(checked, Err(Error::NotFinite { .. })))
        {
            self.backend.download(&mut self.table, &Vec::from_iter(shows.columns()))?;
            shows.print(name, run, &self.table);
        }
        checked
    }

    /// Fails if numerics are watched, and a plan that has just run met a value that is not finite.
    fn check_numerics(&mut self, plan: usize) -> Result<()> {
        let Some((offset, plans)) = &self.numerics else { return Ok(()) };
        let (mut found, (program, checks)) = (Vec::new(), &plans[plan]);
        self.backend.read(std::slice::from_ref(&(*offset..offset + 1)), &mut found)?;
        let first = (found[0] as usize).checked_sub(1).and_then(|index| checks.get(index));
        first.map_or(Ok(()), |node| Err(Error::NotFinite { program: program.clone(), node: node.clone() }))
    }

    /// The number of kernels that one minibatch of a program launches.
    pub fn dispatches(&self, program: Program) -> Result<usize> {
        Ok(self.backend.dispatches(self.compiled(program)?.full))
    }

    /// Replaces `values` with these ranges of the state, one after another. Waits for the device once.
    pub fn read(&mut self, ranges: &[Range<usize>], values: &mut Vec<f32>) -> Result<()> {
        self.prepare_read(ranges, values)?;
        self.backend.read(ranges, values)
    }

    /// Reads ranges of the state one call late, so as not to wait for the programs that have just been run.
    ///
    /// If the result is true, the ranges have only been requested: `values` holds what the previous call requested, or
    /// nothing if that has been given out already. If it is false, `values` holds the current values, as after
    /// [`Engine::read`].
    pub fn read_behind(&mut self, ranges: &[Range<usize>], values: &mut Vec<f32>) -> Result<bool> {
        self.prepare_read(ranges, values)?;
        self.backend.read_behind(ranges, values)
    }

    /// Replaces `values` with what the last [`Engine::read_behind`] requested, waiting if need be. They are left empty
    /// if no request is outstanding.
    pub fn catch_up(&mut self, values: &mut Vec<f32>) -> Result<()> {
        values.clear();
        self.backend.catch_up(values)
    }

    fn prepare_read(&self, ranges: &[Range<usize>], values: &mut Vec<f32>) -> Result<()> {
        let inside = ranges.iter().all(|range| range.start <= range.end && range.end <= self.state_len);
        require!(inside, "read", "past the end of the state");
        values.clear();
        Ok(())
    }

    /// The whole state.
    pub fn state(&mut self) -> Result<Vec<f32>> {
        let mut values = Vec::new();
        self.read(std::slice::from_ref(&(0..self.state_len)), &mut values)?;
        Ok(values)
    }

    /// Overwrites the state from `offset` on, after the programs that have been run so far.
    pub fn write(&mut self, offset: usize, values: &[f32]) -> Result<()> {
        require!(offset.saturating_add(values.len()) <= self.state_len, "write", "past the end of the state");
        self.announce(Command::Write(offset, values))?;
        self.backend.write(offset, values)
    }

    /// Tells the other engines of the collective, if there is one, to repeat a command.
    fn announce(&self, command: Command) -> Result<()> {
        self.collective.as_ref().map_or(Ok(()), |collective| collective.announce(command))
    }

    fn compiled(&self, program: Program) -> Result<&Compiled> {
        self.programs
            .get(&program)
            .ok_or_else(|| invalid("run", format!("{} is no program that can be run here", program.0)))
    }
}

/// Sorts ranges of the state, and joins those that touch.
pub fn merge_ranges(ranges: impl Iterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let mut ranges: Vec<_> = ranges.collect();
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        last.end = if touches { last.end.max(next.end) } else { last.end };
        touches
    });
    ranges
}
