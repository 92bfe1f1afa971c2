//! The source for a tensor environment on the learner's GPU: the rollouts, the replay and the batch never leave it.

use std::sync::Arc;

use parking_lot::Mutex;
use sandlot_contract::{Result, Spec};
use sandlot_tensor::{Device, Resident, Team};

use super::{Loaded, Source};
use crate::actor::ResidentActor;
use crate::checkpoint::Checkpoint;
use crate::episodes::Episodes;
use crate::fragments::Wanted;
use crate::job::Job;
use crate::learner::Learner;
use crate::learners::Learners;
use crate::phases::{Clocks, Phase};
use crate::progress::Progress;
use crate::rollouts::LocalActors;

/// Records one rollout with the newest weights for each update, as [`Lockstep`](super::Lockstep) collects one. It waits
/// for none of them, and so hears of a rollout's episodes only while the next one runs.
pub(crate) struct OnDevice {
    /// One actor on the host, which begins the first episodes, and saves and restores the open ones.
    pub actors: Arc<LocalActors>,
    actor: ResidentActor,
    /// Shared with the replay buffer, if there is one.
    resident: Arc<Mutex<Resident>>,
    /// Whether the device has the open episodes.
    is_started: bool,
    spec: Arc<Spec>,
    envs: usize,
    steps: usize,
    episodes: Episodes,
}

impl OnDevice {
    /// Compiles the rollouts of a job that [may stay on its device](Job::may_stay_on_device). Gives `None` if something
    /// stands between the environment and its agent.
    pub fn new(job: &Job, wanted: &Wanted, learner: &mut Learner) -> Result<Option<Self>> {
        let actors = Arc::new(LocalActors::new(job, wanted, 1, &Device::Cpu(Team::new(1)))?);
        if !actors.with_only(|actor| actor.environments.can_fuse()) {
            return Ok(None);
        }
        // The steps that a replay draws from must outlast the next rollout.
        let steps = wanted.time;
        let depth = steps + learner.replay.as_ref().map_or(0, |replay| replay.lock().depth());
        let (actor, resident) = actors.with_only(|actor| {
            ResidentActor::new(actor, &job.env.choice.title(), learner.engine(), &wanted.columns[0], [steps, depth])
        })?;
        let resident = Arc::new(Mutex::new(resident));
        if let Some(replay) = &learner.replay {
            replay.lock().keep_on_device(resident.clone());
        }
        let (spec, envs) = (job.env.spec.clone(), job.settings.run.envs);
        Ok(Some(Self { actors, actor, resident, is_started: false, spec, envs, steps, episodes: Episodes::default() }))
    }

    /// Has the replay buffer, if there is one, fetch the steps that only the device has.
    fn fetch_replay(&mut self, learner: &Learner) -> Result<()> {
        self.catch_up()?;
        learner.replay.as_ref().map_or(Ok(()), |replay| replay.lock().fetch())
    }
}

impl Source for OnDevice {
    fn start(&mut self, learners: &mut Learners, progress: &Progress) -> Result<Arc<Clocks>> {
        learners.advance(progress)?;
        let learner = &mut learners.all[0];
        if let Some(replay) = &learner.replay {
            replay.lock().send()?;
        }
        self.actors.with_only(|actor| self.actor.borrow(actor, &mut self.resident.lock(), learner.engine()))?;
        self.is_started = true;
        Ok(Arc::new(Clocks::new(1, 1)))
    }

    fn receive(&mut self, learners: &mut Learners, progress: &Progress, clocks: &Clocks) -> Result<()> {
        learners.advance(progress)?;
        let learner = &mut learners.all[0];
        if learner.replay.as_ref().is_some_and(|replay| replay.lock().must_fetch()) {
            self.fetch_replay(learner)?;
        }
        let taken = learner.replay.as_ref().map_or(0, |replay| replay.lock().steps_taken());
        let ended = clocks.time(Phase::Rollout, progress.step, || {
            self.actor.collect((&mut self.resident.lock(), learner.engine()), &progress.moment(), progress.step, taken)
        })?;
        self.episodes.add_all(ended, &self.spec.corpus);
        Ok(())
    }

    fn load(&mut self, learners: &mut Learners, progress: &Progress, _: &Clocks) -> Result<(Loaded, u64)> {
        let learner = &mut learners.all[0];
        match &learner.replay {
            Some(replay) => replay.lock().add_on_device(self.steps),
            None => self.resident.lock().draw(learner.engine(), (0..self.envs).map(|env| (0, env)), &[])?,
        }
        Ok((Loaded::Fresh, progress.step + (self.steps * self.envs) as u64))
    }

    fn take_episodes(&mut self) -> Episodes {
        std::mem::take(&mut self.episodes)
    }

    fn is_ahead(&self) -> bool {
        true
    }

    fn is_on_device(&self) -> bool {
        true
    }

    fn catch_up(&mut self) -> Result<()> {
        let ended = self.actor.catch_up(&mut self.resident.lock())?;
        self.episodes.add_all(ended, &self.spec.corpus);
        Ok(())
    }

    fn restore(&mut self, _: &Checkpoint) {
        self.is_started = false;
    }

    fn bring_to_host(&mut self, learners: &Learners) -> Result<()> {
        if !self.is_started {
            return Ok(());
        }
        self.fetch_replay(&learners.all[0])?;
        self.actors.with_only(|actor| self.actor.copy_back(actor, &mut self.resident.lock()))
    }
}
