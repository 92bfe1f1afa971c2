//! The learner: an engine that an algorithm steers, and the host's copy of the parts of its state that others read.

use std::ops::Range;
use std::sync::Arc;

use sandlot_contract::{Data, Error, Moment, Result};
use sandlot_sandbox::{Algorithm, Recording, Steering};
use sandlot_tensor::{
    Collective, Column, Device, Engine, FAULT_STREAK, Role, Staged, Table, UpdateSize, VariableInfo, Workload,
    merge_ranges,
};

use crate::actor::ResidentActor;
use crate::checkpoint::Arrays;
use crate::data_set::Rows;
use crate::experience::{Replay, SharedReplay};
use crate::job::Job;
use crate::weights::{Snapshot, Snapshots};

/// Each metric's name, with the sum and the count of its values.
pub(crate) type MetricSums = Vec<(String, (f64, f64))>;

/// Trains one trainee: holds its instance of the algorithm, its engine, and its replay buffer if it has one.
pub(crate) struct Learner {
    pub recording: Arc<Recording>,
    pub algorithm: Algorithm,
    /// The engine and the replay buffer. They are absent only while the algorithm has them, during an update.
    steering: Option<Box<Steering>>,
    /// The host's copy of the device's state, which is current only within `watched` and `acted_on`.
    mirror: Vec<f32>,
    /// The parts of the state that are read back after each update.
    watched: Vec<Range<usize>>,
    /// The weights that are read back only by [`Learner::fetch_weights`], since the actors have them on the device.
    unwatched: Vec<Range<usize>>,
    /// The variables that the acting program reads.
    acted_on: Snapshots,
    buffer: Vec<f32>,
    /// Whether the last update's results are still on their way from the device, so that `mirror` is one update old.
    pub behind: bool,
    pub replay: Option<SharedReplay>,
}

/// Calls `take` with the workload of all of a trainee's programs but the one that acts.
fn with_workload<T>(
    job: &Job,
    trainee: usize,
    recording: &Recording,
    take: impl FnOnce(Workload) -> sandlot_tensor::Result<T>,
) -> Result<T> {
    let (time, batch) = recording.data.table(job.settings.run.envs);
    let programs: Vec<_> = recording.graph.programs().filter(|&program| program != recording.acting).collect();
    // A team's agents lie side by side in one row, so its algorithm tells padding from steps by itself.
    let (batch, valid) = match recording.sees_teams() {
        true => (batch, None),
        false => (batch * job.width(trainee), recording.columns.valid),
    };
    let workload = Workload { programs: &programs, time, batch, exploring: true, valid };
    take(workload).map_err(|error| Error::from(error).during(&recording.title))
}

/// Compiles all of a trainee's programs but the one that acts.
pub(crate) fn engine(
    job: &Job,
    trainee: usize,
    recording: &Recording,
    device: &Device,
    collective: Option<Arc<dyn Collective>>,
) -> Result<Engine> {
    with_workload(job, trainee, recording, |workload| Engine::joined(device, &recording.graph, workload, collective))
}

/// Records a job's graphs, to find the size of an update of all its trainees before a device is chosen.
pub fn update_size(job: &Job) -> Result<UpdateSize> {
    let mut size = UpdateSize::default();
    for trainee in 0..job.trainees.len() {
        let (_, recording) = job.record(trainee)?;
        with_workload(job, trainee, &recording, |workload| size.add(&recording.graph, workload))?;
        if job.may_stay_on_device(recording.data) {
            ResidentActor::add_rollout(job, &recording, &mut size)?;
        }
    }
    Ok(size)
}

impl Learner {
    /// Records a trainee's graph, and compiles its programs. [`Learner::set_state`] must be called before any update.
    pub fn new(job: &Job, trainee: usize, device: &Device, collective: Option<Arc<dyn Collective>>) -> Result<Self> {
        let (algorithm, recording) = job.record(trainee)?;
        let (graph, engine) = (&recording.graph, engine(job, trainee, &recording, device, collective)?);
        let replay = match recording.data {
            Data::Replay(plan) => Some(SharedReplay::new(Replay::new(job, &recording, plan, engine.inputs())?)),
            Data::Rollout { .. } | Data::Fragments(_) | Data::Episodes(_) | Data::Recorded { .. } => None,
        };
        let mut steering = Steering::new(engine, graph.clone(), job.key(&format!("{}learner", recording.prefix)));
        steering.experience = replay.clone().map(|replay| Box::new(replay) as _);
        let watched =
            graph.metrics().iter().map(|metric| &metric.range).chain(graph.health().map(|health| &health.range));
        let (watched, mirror) = (watched.cloned().collect(), vec![0.0; graph.state_len()]);
        Ok(Self {
            recording,
            algorithm,
            steering: Some(steering),
            mirror,
            watched,
            unwatched: Vec::new(),
            acted_on: Snapshots::default(),
            buffer: Vec::new(),
            behind: false,
            replay,
        })
    }

    fn steering(&mut self) -> &mut Steering {
        self.steering.as_mut().expect("an update hands the steering back")
    }

    pub fn engine(&mut self) -> &mut Engine {
        &mut self.steering().engine
    }

    /// Has the algorithm's calls of `sample` draw from a data set.
    pub fn draw_from(&mut self, rows: Rows) {
        self.steering().experience = Some(Box::new(rows));
    }

    /// The columns that actors must store, or that a data set must give.
    pub fn wants(&mut self) -> Vec<Column> {
        let stored = self.replay.as_ref().map(|replay| replay.lock().columns());
        stored.unwrap_or_else(|| self.steering().engine.inputs().to_vec())
    }

    /// Sets the ranges of the state that acting reads, so that those which programs change are read back after each
    /// update. If the actors play `on_device`, only single numbers are, which the run logs.
    pub fn watch(&mut self, ranges: impl Iterator<Item = Range<usize>>, on_device: bool) {
        let Recording { graph, live, .. } = &*self.recording;
        let assigned = merge_ranges(graph.assigned());
        let options = live.iter().filter_map(|live| Some(graph.info(live.variable).ok()?.range.clone()));
        self.acted_on = Snapshots::new(&merge_ranges(ranges), &Vec::from_iter(options.chain(assigned.clone())));
        let changing = self.acted_on.ranges().filter(|part| assigned.iter().any(|range| range.contains(&part.start)));
        let changing = Vec::from_iter(changing.cloned());
        let scalars = Vec::from_iter(self.scalar_parameters().map(|info| info.range.clone()));
        let (each_update, on_request) = if on_device { (scalars, changing) } else { (changing, Vec::new()) };
        self.watched = merge_ranges(self.watched.iter().cloned().chain(each_update));
        self.unwatched = on_request;
    }

    /// Brings [`Learner::snapshot`] up to date with weights that are not read back after each update.
    pub fn fetch_weights(&mut self) -> Result<()> {
        if let Some(steering) = self.steering.as_mut().filter(|_| !self.unwatched.is_empty()) {
            steering.engine.read(&self.unwatched, &mut self.buffer)?;
            take_in(&self.buffer, &self.unwatched, &mut self.mirror, &mut self.acted_on);
        }
        Ok(())
    }

    /// The parts of the state that acting reads, as the last update left them.
    pub fn snapshot(&self) -> Snapshot {
        self.acted_on.take(&self.mirror)
    }

    /// Each parameter that acting reads, and that is a single number.
    fn scalar_parameters(&self) -> impl Iterator<Item = &VariableInfo> {
        let all =
            self.recording.graph.variables().iter().filter(|info| info.role == Role::Parameter && info.dims.is_empty());
        all.filter(|info| self.acted_on.ranges().any(|range| range.contains(&info.range.start)))
    }

    /// The name and the value of each parameter that acting reads, and that is a single number.
    pub fn scalars(&self) -> impl Iterator<Item = (String, f32)> {
        self.scalar_parameters().map(|info| (self.recording.prefix.clone() + &info.name, self.mirror[info.range.start]))
    }

    pub fn stage(&mut self) -> Result<Staged> {
        Ok(self.steering().engine.stage()?)
    }

    pub fn load_staged(&mut self, staged: &Staged) -> Result<()> {
        Ok(self.steering().engine.load(staged)?)
    }

    /// The values of all the variables. This waits for the device.
    pub fn state(&mut self) -> Result<Vec<f32>> {
        Ok(self.steering().engine.state()?)
    }

    /// Replaces the values of all the variables. An optimiser that had failed, by skipping too many steps, may try
    /// again.
    pub fn set_state(&mut self, mut state: Vec<f32>) -> Result<()> {
        for health in self.recording.graph.health() {
            state[health.range.end - 1] %= FAULT_STREAK;
        }
        self.steering().engine.write(0, &state)?;
        self.acted_on.outdate(0..state.len());
        self.mirror = state;
        Ok(())
    }

    /// Brings live options to their values at a moment of the run.
    pub fn advance(&mut self, moment: &Moment) -> Result<()> {
        let recording = self.recording.clone();
        for live in &recording.live {
            let (place, value) = (recording.graph.info(live.variable)?.range.start, live.schedule.value(moment) as f32);
            if std::mem::replace(&mut self.mirror[place], value) != value {
                self.steering().engine.write(place, &[value])?;
                self.acted_on.outdate(place..place + 1);
            }
        }
        self.algorithm.advance(moment)
    }

    /// Adds fragments to the replay buffer if there is one. Otherwise joins them into the batch, each from the row that
    /// comes with it, and uploads the batch.
    pub fn load<'a>(&mut self, fragments: impl Iterator<Item = (&'a Table, usize)>) -> Result<()> {
        if let Some(replay) = &self.replay {
            replay.lock().add(&fragments.collect::<Vec<_>>());
            return Ok(());
        }
        let engine = &mut self.steering().engine;
        fragments.for_each(|(fragment, first)| engine.table_mut().paste(fragment, first));
        Ok(engine.upload()?)
    }

    /// Has the algorithm learn from the batch, and starts to read the watched variables back in one transfer.
    /// [`Learner::catch_up`] waits for them.
    pub fn update(&mut self, steps: u64, updates: u64) -> Result<()> {
        let steering = self.steering.take().expect("an update hands the steering back");

        let (steering, outcome) = self.algorithm.update(steering, steps, updates);
        let Steering { engine, overwritten, .. } = &mut **self.steering.insert(steering);
        outcome?;
        for (start, values) in std::mem::take(overwritten) {
            if !self.watched.iter().any(|range| range.contains(&start)) {
                self.mirror[start..][..values.len()].copy_from_slice(&values);
                self.acted_on.outdate(start..start + values.len());
            }
        }
        self.behind = engine.read_behind(&self.watched, &mut self.buffer)?;
        take_in(&self.buffer, &self.watched, &mut self.mirror, &mut self.acted_on);
        Ok(())
    }

    /// Waits for the last update's watched variables, if they are still on their way from the device.
    pub fn catch_up(&mut self) -> Result<()> {
        if let Some(steering) = self.steering.as_mut().filter(|_| self.behind) {
            steering.engine.catch_up(&mut self.buffer)?;
            self.behind = false;
            take_in(&self.buffer, &self.watched, &mut self.mirror, &mut self.acted_on);
        }
        Ok(())
    }

    /// The name of an optimiser that has skipped too many steps in a row.
    pub fn failed_optimizer(&self) -> Option<&str> {
        let mut all = self.recording.graph.health();
        all.find(|health| self.mirror[health.range.end - 1] >= FAULT_STREAK).map(|health| &*health.name)
    }

    /// Whether an optimiser has skipped its latest step.
    pub fn skipped_last_step(&self) -> bool {
        self.recording.graph.health().any(|health| self.mirror[health.range.end - 1] > 0.0)
    }

    /// The optimiser steps that were skipped in the whole run, for values that were not finite.
    pub fn skipped(&self) -> u64 {
        self.recording.graph.health().map(|health| self.mirror[health.range.start] as u64).sum()
    }

    /// The sum and the count of each of the algorithm's metrics, since they were last cleared.
    pub fn metric_sums(&mut self) -> MetricSums {
        let logged = self.steering().logged.clone();
        self.recorded_sums().into_iter().chain(logged).collect()
    }

    /// The sums of the metrics that programs report, as they were last read back.
    pub fn recorded_sums(&self) -> MetricSums {
        let sums = |at: usize| (self.mirror[at].into(), self.mirror[at + 1].into());
        self.recording.graph.metrics().iter().map(|own| (own.name.clone(), sums(own.range.start))).collect()
    }

    /// Has the next update start new sums of the metrics, though those of the last one are still on their way from the
    /// device. Returns the sums that the algorithm has logged itself.
    pub fn restart_metric_sums(&mut self) -> Result<MetricSums> {
        for metric in self.recording.graph.clone().metrics() {
            self.engine().write(metric.range.start, &[0.0; 2])?;
        }
        Ok(std::mem::take(&mut self.steering().logged).into_iter().collect())
    }

    /// Replaces the metrics' sums by those that [`Learner::metric_sums`] gave. An empty list clears them.
    pub fn set_metric_sums(&mut self, mut sums: MetricSums) -> Result<()> {
        for metric in self.recording.graph.clone().metrics() {
            let place = sums.iter().position(|(name, _)| *name == metric.name);
            let (sum, count) = place.map_or((0.0, 0.0), |place| sums.remove(place).1);
            let values = [sum as f32, count as f32];
            self.mirror[metric.range.start..][..2].copy_from_slice(&values);
            self.steering().engine.write(metric.range.start, &values)?;
        }
        self.steering().logged = sums.into_iter().collect();
        Ok(())
    }

    /// Every column of the batch, as `[time, environment, ...]`.
    pub fn batch(&mut self) -> Result<Arrays> {
        let engine = &mut self.steering().engine;
        engine.download_all()?;
        Ok(Arrays::of_table(engine.table()))
    }
}

/// Copies the `values` that have been read back from some ranges of the state into the host's `mirror` of it.
fn take_in(mut values: &[f32], ranges: &[Range<usize>], mirror: &mut [f32], acted_on: &mut Snapshots) {
    for range in ranges {
        let old = &mut mirror[range.clone()];
        let differs = |new: &&[f32]| bytemuck::cast_slice::<f32, u8>(new) != bytemuck::cast_slice::<f32, u8>(old);
        if let Some(new) = values.split_off(..range.len()).filter(differs) {
            old.copy_from_slice(new);
            acted_on.outdate(range.clone());
        }
    }
}
