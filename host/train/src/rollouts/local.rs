//! Shares a job's environments among this process's threads, which collect fragments side by side.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::TryRecvError;
use parking_lot::{Mutex, MutexGuard};
use sandlot_contract::{Error, Moment, Result, Spec};
use sandlot_tensor::{Device, Team};

use super::rounds::Rounds;
use super::{Actors, Stream};
use crate::actor::{Actor, Setup};
use crate::checkpoint::Arrays;
use crate::episodes::Episode;
use crate::fragments::{Fragments, Wanted};
use crate::job::Job;
use crate::phases::Phase;
use crate::weights::Weights;

/// A tensor environment's step and a network take about as long for this many rows as for one, so they are not divided
/// among threads.
const FEW_ROWS: usize = 4;

/// One thread's actors. For components on a GPU there are two, so that one's environments step while the other's actions
/// are chosen.
struct Share {
    actors: Vec<Actor>,
    /// Whether a step has failed, which leaves the environments unfit to be saved.
    failed: bool,
}

/// The actors of this process.
pub struct LocalActors {
    shares: Vec<(Mutex<Share>, Mutex<Vec<Fragments>>)>,
    /// How rounds of whole episodes are played, if the algorithm asks for those.
    rounds: Option<Rounds>,
    spec: Arc<Spec>,
    /// Whether each share has servers, and so mostly waits.
    served: bool,
    time: usize,
    envs: usize,
}

impl LocalActors {
    /// Makes the actors for all a job's environments, divided among at most `threads` threads, or one thread for each
    /// server, or on a GPU for each half of the servers. They choose actions on `device`.
    pub fn new(job: &Job, wanted: &Wanted, threads: usize, device: &Device) -> Result<Self> {
        Self::of_part(job, wanted, threads, device, 0..job.settings.run.envs)
    }

    /// Like [`LocalActors::new`], but for only some of the job's environments.
    pub(crate) fn of_part(
        job: &Job,
        wanted: &Wanted,
        threads: usize,
        device: &Device,
        part: Range<usize>,
    ) -> Result<Self> {
        let (envs, time) = (job.settings.run.envs, wanted.time);
        let (world, setup) = (&job.env, Setup::training(job, wanted.recordings));
        let split = |all: Range<usize>, parts: usize| {
            let parts = parts.min(all.len());
            (0..parts).map(move |part| all.start + part * all.len() / parts..all.start + (part + 1) * all.len() / parts)
        };
        let rounds = Rounds::new(job, wanted, part.clone())?;
        let (part, threads) = match world.servers {
            // One episode at a time, so that none waits behind a slow one.
            Some(servers) if rounds.is_some() => (part.start..part.start + servers.min(part.len()), servers),
            Some(servers) => {
                (part.clone(), servers.max(part.len().div_ceil(world.spec.max_slots.unwrap_or(usize::MAX))))
            }
            None if world.is_tensor_alone() && job.settings.pipeline.is_none() => {
                (part.clone(), threads.min(part.len().div_ceil(FEW_ROWS)))
            }
            None => (part, threads),
        };
        let on_gpu = !matches!(device, Device::Cpu(_)) && rounds.is_none();
        // Servers work while their actor waits. So on a GPU two threads each choose the actions of half of them at once.
        let shares: Vec<_> = if on_gpu && world.servers.is_some() {
            let servers = threads.min(part.len());
            let first = |server: usize| part.start + server * part.len() / servers;
            split(0..servers, 2).map(|own| (first(own.start)..first(own.end), own.len())).collect()
        } else {
            split(part, threads).map(|numbers| (numbers, 1)).collect()
        };
        let halves = if on_gpu && world.servers.is_none() { 2 } else { 1 };
        // Watching the numerics would also check values that an environment computes and then does not select.
        let fuses = matches!(device, Device::Cpu(_)) && rounds.is_none() && !job.sandbox.debug_numerics;
        let share = |(numbers, members): (Range<usize>, usize)| {
            let (mut actors, mut fragments) = (Vec::new(), Vec::new());
            for numbers in split(numbers, halves) {
                fragments.push(wanted.rollout(job, numbers.clone())?);
                let mut actor = Actor::new(&job.sandbox, &setup, device, numbers, envs, members)?;
                if fuses {
                    actor.fuse()?;
                }
                actors.push(actor);
            }
            Ok((Mutex::new(Share { actors, failed: false }), Mutex::new(fragments)))
        };
        Ok(Self {
            shares: shares.into_iter().map(share).collect::<Result<_>>()?,
            rounds,
            spec: world.spec.clone(),
            served: world.servers.is_some(),
            time,
            envs,
        })
    }

    /// The number of shares that the actors are divided into, each of which can keep one thread busy.
    pub fn shares(&self) -> usize {
        self.shares.len()
    }

    /// Calls `work` on the only actor of those that were made for one thread and the CPU.
    pub(crate) fn with_only<T>(&self, work: impl FnOnce(&mut Actor) -> T) -> T {
        work(&mut self.shares[0].0.lock().actors[0])
    }

    /// Calls `work` on each actor, with whether its last step failed, and waits for any that is collecting. It does
    /// nothing with whole episodes, where no actor keeps one open.
    fn each_actor(&self, mut work: impl FnMut(&mut Actor, bool) -> Result<()>) -> Result<()> {
        self.shares.iter().filter(|_| self.rounds.is_none()).try_for_each(|(share, _)| {
            let Share { actors, failed } = &mut *share.lock();
            actors.iter_mut().try_for_each(|actor| work(actor, *failed))
        })
    }

    /// Begins the episode with this number in every environment, at a moment of the run.
    pub fn reset(&self, episode: u64, moment: &Moment) -> Result<()> {
        self.each_actor(|actor, _| actor.environments.wake())?;
        self.each_actor(|actor, _| {
            actor.advance(moment).and_then(|()| actor.reset(episode).or_else(|error| actor.restart(error)))
        })
    }

    /// Collects one fragment of every environment, after `step` steps of the run. Returns the episodes that ended.
    pub fn collect(&self, team: &Team, weights: &Weights, step: u64) -> Result<Vec<Episode>> {
        self.collect_part(team, weights, step, self.envs)
    }

    /// Collects one fragment of each of this process's environments. The first time step is the run's step `step`, and
    /// each further one is `stride` steps later. Returns the episodes that ended.
    pub fn collect_part(&self, team: &Team, weights: &Weights, step: u64, stride: usize) -> Result<Vec<Episode>> {
        let outcomes = Mutex::new((Vec::new(), Vec::new()));
        let round = self.rounds.as_ref().map(|rounds| (rounds, rounds.queue(step, &self.spec.corpus.training)));
        let work = |share| {
            let outcome = match &round {
                Some((rounds, queue)) => {
                    let (mut all, mut share) = (self.fragments(share), self.shares[share].0.lock());
                    rounds.play(&mut share.actors[0], queue, weights, step, &mut all).map_err(|error| (0, error))
                }
                None => self.run(share, weights, step, stride),
            };
            match outcome {
                Ok(ended) => outcomes.lock().0.extend(ended),
                Err((time, error)) => outcomes.lock().1.push(((time, share), error)),
            }
        };
        if self.served {
            side_by_side("actor", self.shares.len(), &work);
        } else {
            team.each(self.shares.len(), &|share, _| work(share));
        }
        let (ended, failures) = outcomes.into_inner();
        failures.into_iter().min_by_key(|&(place, _)| place).map_or(Ok(ended), |(_, error)| Err(error))
    }

    /// Fills one share's fragments. The first time step is the run's step `first`, and each further one is `stride`
    /// steps later. Returns the episodes that ended, or a failure with the time step at which it came.
    fn run(
        &self,
        share: usize,
        weights: &Weights,
        first: u64,
        stride: usize,
    ) -> std::result::Result<Vec<Episode>, (usize, Error)> {
        let (mut all, mut share) = (self.fragments(share), self.shares[share].0.lock());
        let step = |time: usize| first.wrapping_add((time as u64).wrapping_mul(stride as u64));
        share.failed = true;
        all.iter_mut().for_each(|fragments| fragments.version = weights.version);
        let is_collected = match (&mut share.actors[..], &mut all[0].tables[..]) {
            ([actor], [fragment]) => actor.collect_fused(weights, fragment, &step).map_err(|error| (0, error))?,
            _ => false,
        };
        if !is_collected {
            self.step_by_step(&mut share.actors, &mut all, weights, &step)?;
        }
        share.failed = false;
        let ended = share.actors.iter_mut().flat_map(|actor| actor.tally.ended.drain(..)).collect();
        // A checkpoint may be waiting, which a busy actor would otherwise starve.
        MutexGuard::unlock_fair(share);
        Ok(ended)
    }

    /// Fills some actors' fragments, taking turns among the actors. The step at each time is the run's step `step(time)`.
    fn step_by_step(
        &self,
        actors: &mut [Actor],
        all: &mut [Fragments],
        weights: &Weights,
        step: &dyn Fn(usize) -> u64,
    ) -> std::result::Result<(), (usize, Error)> {
        for actor in actors.iter_mut() {
            actor.receive(weights).and_then(|()| actor.begin(step(0))).map_err(|error| (0, error))?;
        }
        for time in 0..self.time {
            for (actor, fragments) in actors.iter_mut().zip(&mut *all) {
                let stepped = actor.finish_or_restart(step(time), &mut fragments.tables, time);
                let begun =
                    stepped.and_then(|()| if time + 1 < self.time { actor.begin(step(time + 1)) } else { Ok(()) });
                begun.map_err(|error| (time, error.during(format_args!("at step {}", step(time + 1)))))?;
            }
        }
        Ok(())
    }

    /// The fragments that a share has last collected.
    pub fn fragments(&self, share: usize) -> MutexGuard<'_, Vec<Fragments>> {
        self.shares[share].1.lock()
    }
}

impl Actors for LocalActors {
    fn shares(&self) -> usize {
        self.shares()
    }

    fn reads(&self, trainee: usize) -> Vec<Range<usize>> {
        self.shares[0].0.lock().actors[0].reads(trainee).collect()
    }

    fn collect(&self, team: &Team, weights: &Weights, step: u64) -> Result<Vec<Episode>> {
        self.collect(team, weights, step)
    }

    fn fragments(&self, share: usize) -> MutexGuard<'_, Vec<Fragments>> {
        self.fragments(share)
    }

    fn stream(&self, share: usize, stream: &Stream) -> Result<()> {
        let stride: usize = self.fragments(share).iter().map(|own| own.environments.len()).sum();
        while stream.open.try_recv() != Err(TryRecvError::Disconnected) {
            let first = stream.claimed.fetch_add((stride * self.time) as u64, Relaxed);
            if first >= stream.limit {
                break;
            }
            let weights = (stream.weights)();
            let ended = stream.clocks.time(Phase::Rollout, first, || self.run(share, &weights, first, stride));
            (stream.deliver)(&self.fragments(share), ended.map_err(|(_, error)| error)?);
        }
        Ok(())
    }

    fn reset(&self, episode: u64, moment: &Moment) -> Result<()> {
        self.reset(episode, moment)
    }

    fn save(&self, arrays: &mut Arrays, mut whole: bool, _: u64) -> Result<()> {
        // Episodes are restored all or not at all. So after one refusal no other instance is asked, to explain it again.
        self.each_actor(|actor, failed| actor.save(arrays, whole && !failed).map(|saved| whole = saved))
    }

    fn restore(&self, arrays: &Arrays, moment: &Moment) -> Result<bool> {
        let mut whole = true;
        let loaded = self.each_actor(|actor, _| {
            actor.environments.advance(moment)?;
            actor.restore_wrappers(arrays, self.envs)?;
            whole = whole && actor.restore(arrays, self.envs)?;
            Ok(())
        });
        let Err(error) = loaded else { return Ok(whole) };
        tracing::warn!("{}", error.during("cannot load the open episodes"));
        // An instance that has trapped cannot be called again.
        self.each_actor(|actor, _| actor.environments.start_afresh()).map(|()| false)
    }

    fn acting_failed(&self) -> bool {
        self.shares.iter().any(|(share, _)| share.lock().actors.iter().any(Actor::acting_failed))
    }

    fn while_closed(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let mut shares = Vec::from_iter(self.shares.iter().map(|(share, _)| share.lock()));
        let mut actors = Vec::from_iter(shares.iter_mut().flat_map(|share| &mut share.actors));
        let last = actors.iter().flat_map(|actor| actor.environments.episodes()).max();
        let episode = last.map_or(0, |last| last.wrapping_add(1));
        actors.iter_mut().try_for_each(|actor| actor.environments.reopen(episode))?;
        work()?;
        for actor in actors.into_iter().filter(|_| self.rounds.is_none()) {
            actor.reset(episode).or_else(|error| actor.restart(error))?;
        }
        Ok(())
    }
}

/// Runs `work` for each index below `count`, each on a thread of its own, for work that mostly waits. The caller's
/// thread takes index 0, and any whose thread cannot be started.
pub(crate) fn side_by_side(name: &str, count: usize, work: &(dyn Fn(usize) + Sync)) {
    std::thread::scope(|scope| {
        let spawn = |&index: &usize| {
            std::thread::Builder::new()
                .name(format!("{name}-{index}"))
                .spawn_scoped(scope, move || work(index))
                .is_err()
        };
        let unstarted = Vec::from_iter((1..count).filter(spawn));
        [0].into_iter().chain(unstarted).for_each(work);
    });
}
