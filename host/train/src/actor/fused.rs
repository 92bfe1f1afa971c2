//! Collects whole rollouts of a tensor environment with one program, which both acts and steps.
//!
//! The program's outputs become its next inputs within its own table, so no step passes through the environment's
//! results. It stores the same bits as stepping through [`solo`](super::solo) does. It reports no fault itself: where
//! it finds one it changes nothing, and the actor takes the same steps the usual way, which gives the usual error.

use sandlot_contract::{Part, Result};
use sandlot_envs::Environments;
use sandlot_envs::tensor::{Draft, Stepper, TERMINATED, TRUNCATED, deliver_into, find_ended};
use sandlot_sandbox::{Recording, Start};
use sandlot_tensor::{Binary, Column, Dtype, Graph, Table, Tensor, Unary};

use super::chooser::Chooser;
use super::solo;
use crate::episodes::{Episode, Tally};
use crate::weights::{Received, Weights};

/// An acting program that has been compiled together with the step of its environments.
pub(super) struct Fused {
    stepper: Stepper,
    received: Received,
    /// For each part of the observation and each mask: the column that a step writes, the one that acting reads, and
    /// the one in which a fragment has it as what the step led to.
    fed: Vec<[Column; 3]>,
    /// The columns that are stored as they are: the acting program's inputs and outputs.
    stored: Vec<Column>,
    /// The running rollout's own copy of the actor's tally, and of each row's episode number.
    tally: Tally,
    episodes: Vec<u64>,
    ended: Vec<usize>,
    starts: Vec<Start>,
    action_bytes: Vec<u8>,
}

impl Fused {
    /// Compiles a chooser's program with the step of its environments, if those allow it.
    pub fn new(chooser: &Chooser, environments: &mut Environments) -> Result<Option<Self>> {
        if !environments.can_fuse() {
            return Ok(None);
        }
        let ((draft, action), columns) = (acting_draft(&chooser.recording)?, &chooser.recording.columns);
        let stepper = environments.fuse(draft, action)?;

        let masks = columns.mask.iter().flatten().zip(columns.next_mask.iter().flatten());
        let targets = columns.observation.iter().zip(&columns.next).chain(masks);
        let fed = stepper.columns.shown.iter().zip(targets).map(|(shown, (&now, &next))| [shown.column, now, next]);
        Ok(Some(Self {
            fed: fed.collect(),
            stepper,
            received: Received::default(),
            stored: [columns.before_step(), chooser.outputs.clone()].concat(),
            tally: Tally::new(chooser.now.batch()),
            episodes: Vec::new(),
            ended: Vec::new(),
            starts: Vec::new(),
            action_bytes: Vec::new(),
        }))
    }

    /// Fills a fragment, whose step at each time is the run's step `step(time)`. Returns false, with the environments,
    /// the chooser and the tally as they were, if a step has given a value that is not allowed.
    pub fn collect(
        &mut self,
        (chooser, environments, tally): (&mut Chooser, &mut Environments, &mut Tally),
        weights: &Weights,
        fragment: &mut Table,
        step: &dyn Fn(usize) -> u64,
    ) -> Result<bool> {
        self.received.write(chooser.snapshot(weights)?, self.stepper.engine())?;
        environments.lend(&mut self.stepper)?;
        self.stepper.engine().table_mut().paste(&chooser.now, 0);
        self.tally.totals.copy_from_slice(&tally.totals);
        self.tally.lengths.copy_from_slice(&tally.lengths);
        self.tally.ended.clear();
        environments.episodes().clone_into(&mut self.episodes);
        for time in 0..fragment.time() {
            if !self.step(chooser, environments, (fragment, time), step(time))? {
                return Ok(false);
            }
        }
        environments.take_back(&self.stepper, &self.episodes);
        chooser.now.paste(self.stepper.table(), 0);
        std::mem::swap(&mut tally.totals, &mut self.tally.totals);
        std::mem::swap(&mut tally.lengths, &mut self.tally.lengths);
        tally.ended.append(&mut self.tally.ended);
        Ok(true)
    }

    /// Takes and stores one step. Returns whether all its values are allowed.
    fn step(
        &mut self,
        chooser: &Chooser,
        environments: &Environments,
        (fragment, time): (&mut Table, usize),
        step: u64,
    ) -> Result<bool> {
        let recording = &*chooser.recording;
        self.stepper.step(chooser.pass(step))?;
        let table = self.stepper.table();
        self.stored.iter().for_each(|&column| fragment.put(column, time, 0, table.values(column)));
        if !(self.outcome_is_allowed(recording) && self.feed(recording)) {
            return Ok(false);
        }
        let earlier = self.tally.ended.len();
        self.store_outcome(recording, fragment, time);
        self.count(step, environments.numbers().start);
        solo::mark_valid(chooser, fragment, time, &self.tally.ended[earlier..]);
        self.carry(recording);
        if !self.ended.is_empty() {
            self.starts.clear();
            for &row in &self.ended {
                self.episodes[row] = self.episodes[row].wrapping_add(1);
                self.starts.push(environments.start(row, self.episodes[row]));
            }
            self.stepper.begin(&self.starts)?;
            if !self.feed(recording) {
                return Ok(false);
            }
        }
        let table = self.stepper.table();
        let mut masks = recording.spec.masked().zip(recording.columns.mask.iter().flatten());
        Ok(masks.all(|(part, &mask)| {
            !table.values(mask).chunks_exact(part.mask_width()).any(|row| part.allows_nothing(row))
        }))
    }

    /// Whether the actions were within their spaces and their masks, and the rewards are finite.
    fn outcome_is_allowed(&mut self, Recording { spec, columns, .. }: &Recording) -> bool {
        let (table, bytes) = (self.stepper.table(), &mut self.action_bytes);
        let rewards = table.values::<f32>(self.stepper.columns.rewards[0]);
        let mut parts = spec.action.iter().zip(&columns.action).zip(&columns.mask);
        rewards.iter().fold(true, |all, reward| all & reward.is_finite())
            && parts.all(|((part, &action), mask)| {
                bytes.resize(part.row_bytes() * table.batch(), 0);
                let masks = mask.map_or(&[][..], |mask| table.values(mask));
                deliver_into(bytes, table.values(action)) && part.first_misstep(bytes, masks).is_none()
            })
    }

    /// Makes what the agents are shown the acting program's inputs. Returns whether the observations are allowed.
    fn feed(&mut self, Recording { spec, columns, .. }: &Recording) -> bool {
        let engine = self.stepper.engine();
        let fit = self.fed.iter().all(|&[written, input, _]| {
            let (written, input) = engine.table_mut().pair(written, input);
            deliver_into(input, written)
        });
        let mut parts = spec.observation.iter().zip(&columns.observation);
        fit && parts.all(|(part, &column)| part.first_fault(engine.table().values(column)).is_none())
    }

    /// Stores what the step has led to, and finds the rows whose episodes it has ended.
    fn store_outcome(&mut self, Recording { columns, .. }: &Recording, fragment: &mut Table, time: usize) {
        let (table, own) = (self.stepper.table(), &self.stepper.columns);
        self.fed.iter().for_each(|&[_, input, next]| fragment.put(next, time, 0, table.values(input)));
        fragment.put(columns.reward, time, 0, table.values(own.rewards[0]));
        let endings = table.values::<i32>(own.endings[0]);
        for (column, bit) in [(columns.terminated, TERMINATED), (columns.truncated, TRUNCATED)] {
            let flags = fragment.values_mut::<u8>(column).get_mut(time * endings.len()..).unwrap_or_default();
            flags.iter_mut().zip(endings).for_each(|(flag, ending)| *flag = (ending & bit != 0).into());
        }
        find_ended(endings, &mut self.ended);
    }

    /// Adds the step to the tally. `first` is the number of the first environment.
    fn count(&mut self, step: u64, first: usize) {
        let (table, own) = (self.stepper.table(), &self.stepper.columns);
        self.tally.add_rewards(table.values::<f32>(own.rewards[0]).iter().copied());
        for &row in &self.ended {
            let metrics = own.metrics.iter().map(|&column| table.values::<f32>(column)[row]).collect();
            let (total, length) = self.tally.take(row);
            self.tally.ended.push(Episode { place: (step, first + row), total, length, metrics });
        }
    }

    /// Hands the agents' recurrent states and their rewards on to the next step, except where an episode has ended.
    fn carry(&mut self, Recording { columns, .. }: &Recording) {
        let rewards = (columns.last_reward, self.stepper.columns.rewards[0]);
        let engine = self.stepper.engine();
        let count = engine.table().batch();
        for &(input, output) in columns.states.iter().chain([&rewards]) {
            engine.table_mut().swap(input, output);
            let rows = engine.table_mut().values::<f32>(input);
            for &row in &self.ended {
                let width = rows.len() / count;
                rows[row * width..][..width].fill(0.0);
            }
        }
        let starts = engine.table_mut().values::<u8>(columns.start);
        starts.fill(0);
        self.ended.iter().for_each(|&row| starts[row] = 1);
    }
}

/// A copy of an acting program that an environment's step can be added to, and each part of the action that it chooses.
pub(super) fn acting_draft(recording: &Recording) -> Result<(Draft, Vec<Tensor>)> {
    let Recording { graph, acting, columns, live, spec, .. } = recording;
    let mut graph = Graph::clone(graph);
    // The table must also have the inputs that only the learner reads.
    for column in columns.before_step() {
        graph.read(*acting, &graph.column_spec(column).name.clone())?;
    }
    let chosen = |(part, &column): (&Part, &Column)| {
        let x = graph.written(*acting, column)?;
        if part.space.dtype() == Dtype::F32 { Ok(x) } else { as_integer(&mut graph, x) }
    };
    let action = spec.action.iter().zip(&columns.action).map(chosen).collect::<sandlot_tensor::Result<_>>()?;
    Ok((Draft { graph, program: *acting, live: live.clone() }, action))
}

/// A value rounded towards zero, as it is when a program writes it to a column of integers.
fn as_integer(graph: &mut Graph, x: Tensor) -> sandlot_tensor::Result<Tensor> {
    let (size, zero) = (graph.unary(Unary::Abs, x)?, graph.scalar(0.0)?);
    let (whole, is_negative) = (graph.unary(Unary::Floor, size)?, graph.binary(Binary::Less, x, zero)?);
    let negated = graph.binary(Binary::Sub, zero, whole)?;
    graph.select(is_negative, negated, whole)
}
