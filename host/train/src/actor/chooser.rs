//! Runs a recorded acting program for some agents.

use std::ops::Range;
use std::sync::Arc;

use sandlot_contract::{Error, Result};
use sandlot_sandbox::Recording;
use sandlot_tensor::random::Key;
use sandlot_tensor::{Column, Device, Dtype, Engine, Pass, Table, Workload};

use crate::weights::{Received, Snapshot, Weights};

/// Which agents a chooser acts for: `width` rows in each of some environments.
#[derive(Debug, Clone)]
pub(super) struct Rows {
    pub trainee: usize,
    /// Whether these agents are played by a past version of the trainee, as opponents in self-play.
    pub past: bool,
    pub environments: Range<usize>,
    pub width: usize,
}

/// Chooses the actions of all the agents that one trainee, or its past version, plays in an actor's environments.
pub(super) struct Chooser {
    pub recording: Arc<Recording>,
    pub rows: Rows,
    /// The acting program's inputs for each row's next step. In a game it also holds each row's last outputs, and the
    /// rewards earned since.
    pub now: Table,
    /// The columns that the acting program writes.
    pub outputs: Vec<Column>,
    /// Whether the acting program has given a value that is not finite, or an invalid action. The weights are the usual
    /// cause.
    pub acting_failed: bool,
    /// The environment number that keys the randomness of the first row.
    pub first_number: usize,
    /// The reason that no agent of a game may wait while others act, if there is one.
    pub needs_simultaneous_moves: Option<&'static str>,
    /// The root of the actions' randomness.
    pub noise: Key,
    engine: Engine,
    received: Received,
    /// For each part of the action whose type is `u8`, the chosen values as bytes. The program writes them as `i32`.
    narrowed: Vec<Option<Vec<u8>>>,
}

impl Chooser {
    pub fn new(device: &Device, recording: &Arc<Recording>, rows: Rows, noise: Key, exploring: bool) -> Result<Self> {
        let Recording { graph, columns, spec, title, .. } = &**recording;
        let count = rows.environments.len() * rows.width;
        let workload = Workload { programs: &[recording.acting], time: 1, batch: count, exploring, valid: None };
        let engine = Engine::new(device, graph, workload).map_err(|error| Error::from(error).during(title))?;
        if engine.pools_rows() {
            let message =
                "its acting program reduces over the batch, which would depend on how environments are shared out";
            return Err(Error::new(message).during(title));
        }
        let outputs: Vec<_> = graph.writes(recording.acting)?.collect();
        let held = outputs.iter().copied().chain([columns.reward]).filter(|_| spec.in_game);
        let known = columns.before_step().into_iter().chain(held).map(|column| (column, graph.column_spec(column)));
        let mut now = Table::new(known, 1, count);
        columns.mask.iter().flatten().for_each(|&mask| now.values_mut::<u8>(mask).fill(1));
        let narrowed = spec.action.iter().map(|part| (part.space.dtype() == Dtype::U8).then(Vec::new)).collect();
        Ok(Self {
            recording: recording.clone(),
            first_number: rows.environments.start,
            rows,
            now,
            outputs,
            acting_failed: false,
            needs_simultaneous_moves: recording.needs_simultaneous_moves(),
            engine,
            received: Received::default(),
            noise,
            narrowed,
        })
    }

    /// The parts of the learner's state that acting depends on.
    pub fn reads(&self) -> &[Range<usize>] {
        self.engine.state_read()
    }

    /// The weights that this chooser plays with.
    pub fn snapshot<'a>(&self, weights: &'a Weights) -> Result<&'a Snapshot> {
        let snapshot = if self.rows.past { &weights.past } else { &weights.current }.get(self.rows.trainee);
        snapshot.ok_or_else(|| Error::new("the weights of a policy are missing"))
    }

    /// Copies this chooser's weights into its engine, as far as they have changed.
    pub fn receive(&mut self, weights: &Weights) -> Result<()> {
        self.received.write(self.snapshot(weights)?, &mut self.engine)
    }

    /// How the acting program is run at a step, which keys its random numbers.
    pub fn pass(&self, step: u64) -> Pass {
        Pass { key: self.noise.at(step), shuffle: false, first_row: (self.first_number * self.rows.width) as u32 }
    }

    /// Starts the acting program for every row. On a GPU it returns before the program is done: see
    /// [`Chooser::finish`].
    pub fn begin(&mut self, step: u64) -> Result<()> {
        self.engine.table_mut().paste(&self.now, 0);
        self.engine.upload()?;
        let ran = self.engine.run(self.recording.acting, self.pass(step));
        self.acting_failed |= matches!(ran, Err(sandlot_tensor::Error::NotFinite { .. }));
        ran.map_err(|error| Error::from(error).during(&self.recording.title))?;
        Ok(self.engine.prefetch()?)
    }

    /// Waits for the actions that [`Chooser::begin`] has started to choose.
    pub fn finish(&mut self) -> Result<()> {
        self.engine.download()?;
        for (bytes, &column) in self.narrowed.iter_mut().zip(&self.recording.columns.action) {
            let Some(bytes) = bytes else { continue };
            bytes.clear();
            bytes.extend(self.engine.table().values::<i32>(column).iter().map(|&value| value as u8));
        }
        Ok(())
    }

    /// The table that holds the program's `outputs` for every row.
    pub fn chosen(&self) -> &Table {
        self.engine.table()
    }

    /// A part of every row's action, as environments take it.
    pub fn action(&self, part: usize) -> &[u8] {
        self.narrowed[part].as_deref().unwrap_or_else(|| self.chosen().values(self.recording.columns.action[part]))
    }

    /// Copies a row's `outputs` into `now`, where later choices leave them alone.
    pub fn hold(&mut self, row: usize) {
        self.outputs.iter().for_each(|&column| self.now.put(column, 0, row, self.engine.table().row(column, row)));
    }

    /// Copies each row's `carry.*` outputs into its `state.*` inputs, for the next step.
    pub fn carry(&mut self) {
        for &(state, carry) in &self.recording.columns.states {
            self.now.put(state, 0, 0, self.engine.table().values(carry));
        }
    }

    /// Checks the actions of some rows, so that no environment is given one that is not finite, is outside its space,
    /// or is masked.
    pub fn check(&mut self, rows: Range<usize>) -> Result<()> {
        let Recording { spec, columns, title, .. } = &*self.recording;
        let within = |size: usize| rows.start * size..rows.end * size;
        for (index, part) in spec.action.iter().enumerate() {
            let no_byte = self.narrowed[index].as_ref().and_then(|_| {
                let values = &self.chosen().values::<i32>(columns.action[index])[within(part.width())];
                Some((
                    values.iter().position(|&value| u8::try_from(value).is_err())? / part.width(),
                    "is no byte".into(),
                ))
            });
            let masks = columns.mask[index].map_or(&[][..], |mask| &self.now.values(mask)[within(part.mask_width())]);
            let fault = no_byte.or_else(|| part.first_misstep(&self.action(index)[within(part.row_bytes())], masks));
            if let Some((row, problem)) = fault {
                self.acting_failed = true;
                let number = self.rows.environments.start + (rows.start + row) / self.rows.width;
                let help = "the network's output may not be finite, which `--debug-numerics` traces; `DIR@best` or `DIR@STEP` names an earlier checkpoint";
                let error = Error::new(format!("in environment {number}, the action `{}` {problem}", part.name));
                return Err(error.during(title).help(help));
            }
        }
        Ok(())
    }
}
