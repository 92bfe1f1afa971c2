//! Runs a program step after step on a GPU, with its results fed back and kept there.

use std::ops::Range;

use crate::backend::{Backend, Pass, PhasedBackend};
use crate::engine::{Device, Engine, Workload};
use crate::error::{Result, require};
use crate::gpu::{Ring, Wiring};
use crate::graph::{Graph, Program};
use crate::table::{Column, Table, TableMut};

/// A program that stays on the GPU of another engine, its *consumer*. It takes its variables from the consumer's state,
/// and fills the consumer's table with windows of the steps that it has taken. Only reports come back to the host.
///
/// Fill [`Resident::table_mut`] and call [`Resident::begin`]. Then call [`Resident::advance`] and [`Resident::draw`] as
/// often as needed. Every method that takes an engine must be given the consumer.
pub struct Resident {
    /// The program's own engine, whose table has one step of every row.
    engine: Engine,
    program: Program,
    ring: Ring,
    wiring: Wiring,
    /// The ranges of the consumer's state that the program reads.
    shared: Vec<Range<usize>>,
    /// The words of the report that has been requested, as far as they have arrived.
    arriving: Vec<u32>,
    report: Table,
}

impl Resident {
    /// Compiles a program for this many rows. `graph` must be the consumer's, or a copy that has since been added to.
    pub fn new(consumer: &mut Engine, graph: &Graph, program: Program, rows: usize, wiring: Wiring) -> Result<Self> {
        let shows = !graph.effects(program)?.shows.tensors.is_empty();
        require!(!shows, "debug", "a program that stays on a GPU cannot print its tensors");
        let shared_len = consumer.state_len();
        let (backend, batch) = consumer.on_one_gpu()?;
        let workload = Workload { programs: &[program], time: 1, batch: rows, exploring: true, valid: None };
        let mut engine = Engine::new(&Device::Gpu(backend.gpu().clone()), graph, workload)?;
        let ring = Ring::new(engine.on_one_gpu()?, (backend, batch), &wiring, |column| graph.column_spec(column))?;
        graph.given_values().try_for_each(|(offset, values)| engine.write(offset, values))?;
        let shared = engine.state_read().iter().map(|range| range.start..range.end.min(shared_len));
        let shared = shared.filter(|range| !range.is_empty()).collect();
        let reported = wiring.reported.iter().map(|&column| (column, graph.column_spec(column)));
        let report = Table::new(reported, wiring.steps, rows);
        Ok(Self { engine, program, ring, wiring, shared, arriving: Vec::new(), report })
    }

    /// The host's copy of the program's columns. It is current only after [`Resident::download`].
    pub fn table(&self) -> &Table {
        self.engine.table()
    }

    /// The host's copy of the program's columns, for filling in the inputs of the first step.
    pub fn table_mut(&mut self) -> TableMut<'_> {
        self.engine.table_mut()
    }

    /// Sends the inputs to the device. `keys` has the number of each row's first key in its series.
    pub fn begin(&mut self, consumer: &mut Engine, keys: &[u64]) -> Result<()> {
        let series = self.wiring.keys;
        for (row, &number) in keys.iter().enumerate() {
            for (column, value) in series.operands.into_iter().zip(series.root.at(row as u64).at(number).operands()) {
                self.engine.table_mut().values(column)[row] = value;
            }
        }
        self.engine.upload()?;
        self.ring.set_counts(self.engine.on_one_gpu()?.0, keys)?;
        // The first steps must see what has been written to the consumer's state.
        consumer.on_one_gpu()?.0.flush()
    }

    /// Starts the steps of one report, without waiting for them, and gives the report before it unless
    /// [`Resident::catch_up`] has given that already.
    ///
    /// The steps see the consumer's state as it was at its last read-back, apart from the values in `overrides`, each
    /// of which comes with its offset. `steps` gives the number and the pass of each step.
    pub fn advance(
        &mut self,
        consumer: &mut Engine,
        overrides: impl Iterator<Item = (usize, f32)>,
        steps: impl Fn(usize) -> (usize, Pass),
    ) -> Result<Option<&Table>> {
        let backend = self.engine.on_one_gpu()?.0;
        backend.copy_state(consumer.on_one_gpu()?.0, &self.shared);
        for (offset, value) in overrides {
            backend.write(offset, &[value])?;
        }
        for index in 0..self.wiring.steps {
            let (number, pass) = steps(index);
            self.engine.run(self.program, pass)?;
            self.ring.keep(self.engine.on_one_gpu()?.0, [number % self.wiring.depth, index])?;
        }
        let has_report = self.catch_up()?.is_some();
        self.ring.request_report(self.engine.on_one_gpu()?.0, &mut |words| self.arriving.extend_from_slice(words))?;
        Ok(has_report.then_some(&self.report))
    }

    /// Waits for the report of the last [`Resident::advance`], unless it has been given already.
    pub fn catch_up(&mut self) -> Result<Option<&Table>> {
        self.ring.receive_report(self.engine.on_one_gpu()?.0, &mut |words| self.arriving.extend_from_slice(words))?;
        if self.arriving.is_empty() {
            return Ok(None);
        }
        let mut words = self.arriving.drain(..);
        for &column in &self.wiring.reported {
            self.report.values_mut(column).iter_mut().zip(&mut words).for_each(|(value, word)| *value = word);
        }
        Ok(Some(&self.report))
    }

    /// Fills the consumer's table on the device, with a window for each of its sequences. A window is given as the number
    /// of its first step, and its row. The columns in `sent` are taken from the host's copy of that table instead.
    pub fn draw(
        &self,
        consumer: &mut Engine,
        windows: impl Iterator<Item = (usize, usize)>,
        sent: &[Column],
    ) -> Result<()> {
        let (backend, batch) = consumer.on_one_gpu()?;
        let windows = Vec::from_iter(windows.map(|(step, row)| [(step % self.wiring.depth) as u32, row as u32]));
        require!(windows.len() == batch.batch(), "draw", "{} windows do not fill the table", windows.len());
        sent.iter().filter(|&&column| batch.has(column)).try_for_each(|&column| backend.send_column(batch, column))?;
        self.ring.draw(backend, &windows)
    }

    /// Waits for the device, and brings [`Resident::table`] up to date. No report may be outstanding.
    pub fn download(&mut self) -> Result<()> {
        self.engine.download_all()
    }

    /// Cuts a range of step numbers into runs of at most `most` steps, each of which can be read or written at once.
    pub fn runs(&self, mut steps: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let depth = self.wiring.depth;
        std::iter::from_fn(move || {
            let run = steps.start..steps.end.min(steps.start + most.min(depth - steps.start % depth));
            steps.start = run.end;
            (!run.is_empty()).then_some(run)
        })
    }

    /// Fills a table that has the kept columns with one of the [runs](Resident::runs) of steps, which starts at `first`.
    /// No report may be outstanding.
    pub fn read_steps(&mut self, first: usize, table: &mut Table) -> Result<()> {
        self.ring.read(self.engine.on_one_gpu()?.0, first % self.wiring.depth, table)
    }

    /// Replaces one of the [runs](Resident::runs) of kept steps, which starts at `first`, with those of a table.
    pub fn write_steps(&mut self, first: usize, table: &Table) -> Result<()> {
        self.ring.write(self.engine.on_one_gpu()?.0, first % self.wiring.depth, table)
    }
}
