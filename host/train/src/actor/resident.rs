//! Collects rollouts of a tensor environment on the learner's GPU, where they stay.
//!
//! One program chooses the actions, takes the step, checks it, and begins new episodes. It plays the same episodes with
//! the same random numbers as an [`Actor`] does, and borrows an actor's open episodes to start from. The host hears only
//! of each step's rewards, endings and metrics, one rollout late.

use sandlot_contract::{Error, Moment, Result};
use sandlot_envs::Environments;
use sandlot_envs::tensor::{Draft, EndlessColumns, TERMINATED, TRUNCATED};
use sandlot_sandbox::{LiveVariable, Recording};
use sandlot_tensor::random::Key;
use sandlot_tensor::{
    Binary, Column, Dtype, Engine, Graph, KeySeries, Pass, Program, Resident, Table, Tensor, UpdateSize, Wiring,
};

use super::Actor;
use super::faults::Faults;
use super::fused::acting_draft;
use crate::episodes::{Episode, Tally};
use crate::job::Job;

/// What the host knows of the episodes that are played on the device.
pub(crate) struct ResidentActor {
    columns: EndlessColumns,
    /// The column that has each row's ending, plus [`FAULT`] times the code of its fault.
    outcome: Column,
    /// What is wrong with a step, by the code of its fault.
    problems: Vec<String>,
    /// What errors call the environment.
    title: String,
    /// The first fault that has been reported. The learner has seen that step, so nothing is saved after it.
    fault: Option<Error>,
    /// The offset in the state of each live option of the algorithm and the environment.
    live: Vec<(usize, LiveVariable)>,
    noise: Key,
    tally: Tally,
    episodes: Vec<u64>,
    /// The run's step at the start of the rollout whose report is on its way.
    unreported: u64,
}

/// A step with long loops pays for a dispatch in each round, and resets every row where the CPU resets only those that
/// have ended. So a step may run more than `FEW_KERNELS` on a device only with so many rows for each.
const ROWS_PER_KERNEL: usize = 4;
const FEW_KERNELS: usize = 256;
/// The unit of a fault's code in an outcome, above the bits of an ending.
const FAULT: i32 = (TERMINATED | TRUNCATED) + 1;

/// Refuses a step that runs too many kernels for its number of rows.
fn check_pays(step: &UpdateSize, rows: usize) -> Result<()> {
    match step.kernels() + 1.0 {
        kernels if kernels <= FEW_KERNELS.max(rows / ROWS_PER_KERNEL) as f64 => Ok(()),
        kernels => {
            Err(Error::new(format!("a step runs {kernels} kernels, which does not pay for {rows} environments")))
        }
    }
}

impl ResidentActor {
    /// Compiles an actor's program and environments for the learner's device. Each rollout has `steps` steps, and the
    /// `wanted` columns are kept for the last `depth` steps.
    pub fn new(
        actor: &mut Actor,
        title: &str,
        learner: &mut Engine,
        wanted: &[Column],
        [steps, depth]: [usize; 2],
    ) -> Result<(Self, Resident)> {
        let (chooser, rows) = (&actor.choosers[0], actor.environments.numbers().len());
        let recording = &*chooser.recording;
        let (mut draft, action) = acting_draft(recording)?;
        let columns = actor.environments.record_endless(&mut draft, action.clone())?;
        let Draft { mut graph, program, live } = draft;

        let mut writer = Writer { graph: &mut graph, program, recording, env: &columns };
        let (outcome, problems) = writer.outcome(&action)?;
        let kept = wanted.iter().map(|&column| Ok([writer.stored(column)?, column])).collect::<Result<_>>()?;
        let carried = [columns.carried.clone(), writer.carried()?].concat();
        let root = actor.environments.key();
        let keys = KeySeries { root, operands: columns.upcoming, advance: columns.step.endings[0] };
        let reported = [&[outcome, columns.step.rewards[0]], &columns.step.metrics[..]].concat();
        let wiring = Wiring { carried, kept, depth, reported, steps, keys };

        check_pays(&UpdateSize::of_step(&graph, program, rows)?, rows)?;
        let resident = Resident::new(learner, &graph, program, rows, wiring)?;
        let live = live.into_iter().map(|own| Ok((graph.info(own.variable)?.range.start, own)));
        let own = Self {
            live: live.collect::<Result<_>>()?,
            columns,
            outcome,
            problems,
            title: title.into(),
            fault: None,
            noise: chooser.noise,
            tally: Tally::new(rows),
            episodes: Vec::new(),
            unreported: 0,
        };
        Ok((own, resident))
    }

    /// Adds a job's rollout to the size of an update, unless it would be played on the CPU wherever the learner is.
    pub fn add_rollout(job: &Job, recording: &Recording, size: &mut UpdateSize) -> Result<()> {
        let mut environments = Environments::open(&job.sandbox, &job.env, job.key("size"), 0..1)?;
        let [(mut endless, action), (mut plain, same_action)] = [acting_draft(recording)?, acting_draft(recording)?];
        environments.record_endless(&mut endless, action)?;
        environments.record_step(&mut plain, same_action)?;
        let rows = job.settings.run.envs;
        let [on_gpu, on_cpu] = [endless, plain].map(|draft| UpdateSize::of_step(&draft.graph, draft.program, rows));
        let (on_gpu, on_cpu) = (on_gpu?, on_cpu?);
        if check_pays(&on_gpu, rows).is_ok() {
            size.add_rollout(recording.data.steps(), &on_gpu, &on_cpu);
        }
        Ok(())
    }

    /// Takes an actor's open episodes to the device.
    pub fn borrow(&mut self, actor: &mut Actor, resident: &mut Resident, learner: &mut Engine) -> Result<()> {
        let states = actor.environments.save()?.ok_or_else(|| Error::new("the open episodes cannot be read"))?;
        self.columns.load(resident.table_mut(), &states);
        resident.table_mut().paste(&actor.choosers[0].now, 0);
        actor.environments.episodes().clone_into(&mut self.episodes);
        self.tally.totals.copy_from_slice(&actor.tally.totals);
        self.tally.lengths.copy_from_slice(&actor.tally.lengths);
        Ok(resident.begin(learner, &Vec::from_iter(self.episodes.iter().map(|episode| episode.wrapping_add(1))))?)
    }

    /// Brings an actor to where the device's episodes are, so that it can save them. No report may be outstanding.
    pub fn copy_back(&self, actor: &mut Actor, resident: &mut Resident) -> Result<()> {
        resident.download()?;
        actor.choosers[0].now.paste(resident.table(), 0);
        actor.tally.totals.copy_from_slice(&self.tally.totals);
        actor.tally.lengths.copy_from_slice(&self.tally.lengths);
        actor.environments.load(&self.episodes, &self.columns.save(resident.table()))
    }

    /// Starts a rollout at a moment of the run. `taken` is the number of steps that each environment has had kept so
    /// far. Returns the episodes that ended in the rollout before, unless [`ResidentActor::catch_up`] has given those.
    pub fn collect(
        &mut self,
        (resident, learner): (&mut Resident, &mut Engine),
        moment: &Moment,
        step: u64,
        taken: usize,
    ) -> Result<Vec<Episode>> {
        let live = self.live.iter().map(|(offset, own)| (*offset, own.schedule.value(moment) as f32));
        let (noise, rows) = (self.noise, self.episodes.len());
        let pass = |time: usize| Pass { key: noise.at(step + (time * rows) as u64), shuffle: false, first_row: 0 };
        let report = resident.advance(learner, live, |time| (taken + time, pass(time)))?;
        let ended = self.read(report);
        self.unreported = step;
        ended
    }

    /// Waits for the last rollout, and returns the episodes that ended in it, unless they have been given already.
    pub fn catch_up(&mut self, resident: &mut Resident) -> Result<Vec<Episode>> {
        self.read(resident.catch_up()?)
    }

    /// Counts a report's steps. It fails if they or any earlier ones have a fault.
    fn read(&mut self, report: Option<&Table>) -> Result<Vec<Episode>> {
        let mut ended = Vec::new();
        let Some(report) = report.filter(|_| self.fault.is_none()) else {
            return self.fault.clone().map_or(Ok(ended), Err);
        };
        let rows = report.batch();
        let rewards = report.values::<f32>(self.columns.step.rewards[0]).chunks_exact(rows);
        for (time, (outcomes, rewards)) in
            report.values::<i32>(self.outcome).chunks_exact(rows).zip(rewards).enumerate()
        {
            let step = self.unreported + (time * rows) as u64;
            self.tally.add_rewards(rewards.iter().copied());
            for (row, &outcome) in outcomes.iter().enumerate().filter(|(_, outcome)| **outcome != 0) {
                if let Some(problem) = self.problems.get((outcome / FAULT - 1) as usize) {
                    let error = Error::new(format!("in environment {row}, {problem}"))
                        .during(&self.title)
                        .during(format_args!("at step {}", step + rows as u64))
                        .help("with `run.actor_device = \"cpu\"` the error names the value, and comes with a log of calls");
                    return Err(self.fault.insert(error).clone());
                }
                let metric = |&column: &Column| report.values::<f32>(column)[time * rows + row];
                let (total, length) = self.tally.take(row);
                let metrics = self.columns.step.metrics.iter().map(metric).collect();
                ended.push(Episode { place: (step, row), total, length, metrics });
                self.episodes[row] = self.episodes[row].wrapping_add(1);
            }
        }
        Ok(ended)
    }
}

/// Adds to a program that acts and steps all that an [`Actor`] would do on the host.
struct Writer<'a> {
    graph: &'a mut Graph,
    program: Program,
    recording: &'a Recording,
    env: &'a EndlessColumns,
}

impl Writer<'_> {
    fn written(&self, column: Column) -> Result<Tensor> {
        Ok(self.graph.written(self.program, column)?)
    }

    fn read(&mut self, column: Column) -> Result<Tensor> {
        Ok(self.graph.read(self.program, &self.graph.column_spec(column).name.clone())?)
    }

    /// Has the program write a new column, whose values fit the column `like`.
    fn write(&mut self, purpose: &str, like: Column, x: Tensor) -> Result<Column> {
        let spec = self.graph.column_spec(like);
        let (name, dims) = (format!("{purpose}#{}", self.graph.columns().count()), spec.dims.clone());
        self.graph.declare(&name, if spec.dtype == Dtype::F32 { Dtype::F32 } else { Dtype::I32 }, &dims)?;
        let x = self.graph.reshape(x, &dims)?;
        Ok(self.graph.write(self.program, &name, x)?)
    }

    /// Whether each row's ending has one of these bits.
    fn has_ended(&mut self, bits: i32) -> Result<Tensor> {
        let ending = self.written(self.env.step.endings[0])?;
        let (ending, bits) = (self.graph.reshape(ending, &[])?, self.graph.scalar(bits as f32)?);
        let (found, zero) = (self.graph.binary(Binary::BitAnd, ending, bits)?, self.graph.scalar(0.0)?);
        Ok(self.graph.binary(Binary::Less, zero, found)?)
    }

    /// The written column that has a step's values of a column of the learner's batch.
    fn stored(&mut self, column: Column) -> Result<Column> {
        let columns = &self.recording.columns;
        let mut led_to = columns.next.iter().chain(columns.next_mask.iter().flatten()).zip(&self.env.step.shown);
        if let Some((_, shown)) = led_to.find(|(own, _)| **own == column) {
            return Ok(shown.column);
        }
        let x = match column {
            _ if self.written(column).is_ok() => return Ok(column),
            _ if column == columns.reward => return Ok(self.env.step.rewards[0]),
            _ if column == columns.terminated => self.has_ended(TERMINATED)?,
            _ if column == columns.truncated => self.has_ended(TRUNCATED)?,
            // An input is overwritten for the next step while this one is stored, so a copy is stored in its place.
            _ => self.read(column)?,
        };
        self.write("stored", column, x)
    }

    /// For each of the acting program's inputs: the written column that has it for the next step, and the input.
    fn carried(&mut self) -> Result<Vec<[Column; 2]>> {
        let (columns, has_ended) = (&self.recording.columns, self.has_ended(TERMINATED | TRUNCATED)?);
        let inputs = columns.observation.iter().chain(columns.mask.iter().flatten());
        let mut carried =
            Vec::from_iter(self.env.shown.iter().zip(inputs).map(|(shown, &input)| [shown.column, input]));
        carried.push([self.write("carried", columns.start, has_ended)?, columns.start]);
        for &(input, output) in columns.states.iter().chain([&(columns.last_reward, self.env.step.rewards[0])]) {
            let (zero, kept) = (self.graph.scalar(0.0)?, self.written(output)?);
            let x = self.graph.select(has_ended, zero, kept)?;
            carried.push([self.write("carried", input, x)?, input]);
        }
        Ok(carried)
    }

    /// Records the checks of a step with these parts of the action. Returns the column of outcomes, and the problem
    /// that each fault's code stands for.
    fn outcome(&mut self, action: &[Tensor]) -> Result<(Column, Vec<String>)> {
        let (Recording { spec, columns, .. }, mut faults) = (self.recording, Faults::default());
        for (index, part) in spec.action.iter().enumerate() {
            faults.within(self.graph, action[index], part, "action")?;
            if let Some(mask) = columns.mask[index].map(|mask| self.read(mask)).transpose()? {
                faults.obeys(self.graph, action[index], mask, part)?;
            }
        }
        let reward = self.written(self.env.step.rewards[0])?;
        faults.finite(self.graph, reward, "the reward")?;
        for (part, shown) in
            [&self.env.step.shown, &self.env.shown].into_iter().flat_map(|all| spec.observation.iter().zip(all))
        {
            let x = self.written(shown.column)?;
            faults.within(self.graph, x, part, "observation")?;
        }
        for (part, shown) in spec.masked().zip(&self.env.shown[spec.observation.len()..]) {
            let mask = self.written(shown.column)?;
            faults.allows_something(self.graph, mask, part)?;
        }
        let (code, problems) = faults.finish(self.graph)?;
        let (ending, unit) = (self.env.step.endings[0], self.graph.scalar(FAULT as f32)?);
        let (fault, bits) = (self.graph.binary(Binary::Mul, code, unit)?, self.written(ending)?);
        let outcome = self.graph.binary(Binary::Add, fault, bits)?;
        Ok((self.write("outcome", ending, outcome)?, problems))
    }
}
