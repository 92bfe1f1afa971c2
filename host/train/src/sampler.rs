//! Shares a job's environments among actors, which collect a rollout side by side.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use sandlot_sandbox::{Recording, Result};
use sandlot_tensor::{Column, Table, Team};

use crate::actor::Actor;
use crate::checkpoint::Arrays;
use crate::episodes::Episode;
use crate::job::Job;

struct Share {
    actor: Actor,
    fragment: Table,
    /// The time at which the last rollout failed, and why.
    failure: Option<(usize, sandlot_sandbox::Error)>,
}

/// The actors of one process.
pub struct Sampler {
    team: Arc<Team>,
    shares: Vec<Mutex<Share>>,
    envs: usize,
}

impl Sampler {
    /// One actor for each of the team's threads, storing these columns for `time` steps.
    pub fn new(
        job: &Job,
        recording: &Arc<Recording>,
        team: Arc<Team>,
        columns: &[Column],
        time: usize,
    ) -> Result<Self> {
        let envs = job.settings.run.envs;
        let row_bytes: usize = columns.iter().map(|&column| recording.graph.column_spec(column).row_bytes()).sum();
        if row_bytes.saturating_mul(time).saturating_mul(envs) > job.sandbox.limits.graph().bytes {
            let message = format!("a rollout of {time} steps in {envs} environments is past `limits.tensor_mb`");
            return Err(sandlot_sandbox::Error::new(message).during(&recording.title));
        }
        let actors = team.threads().min(envs);
        let share = |index: usize| {
            let numbers = index * envs / actors..(index + 1) * envs / actors;
            let fragment = Table::new(
                columns.iter().map(|&column| (column, recording.graph.column_spec(column))),
                time,
                numbers.len(),
            );
            let actor = Actor::new(&job.sandbox, &job.env, recording, job.key("train"), numbers, true)?;
            Ok(Mutex::new(Share { actor, fragment, failure: None }))
        };
        Ok(Self { shares: (0..actors).map(share).collect::<Result<_>>()?, team, envs })
    }

    pub(crate) fn team(&self) -> Arc<Team> {
        self.team.clone()
    }

    fn actors(&mut self) -> impl Iterator<Item = &mut Actor> {
        self.shares.iter_mut().map(|share| &mut share.get_mut().actor)
    }

    /// The parts of the learner's state that acting depends on.
    pub(crate) fn reads(&mut self) -> Vec<Range<usize>> {
        self.actors().flat_map(|actor| actor.reads().to_vec()).collect()
    }

    /// Begins the episode with this number in every environment, after `step` steps of the run.
    pub fn reset(&mut self, episode: u64, step: u64) -> Result<()> {
        self.actors().try_for_each(|actor| {
            actor.environments.advance(step)?;
            actor.reset(&vec![episode; actor.environments.numbers().len()])
        })
    }

    /// Fills the fragments, acting on the learner's `state`. `step` counts the run's steps before them.
    pub fn collect(&mut self, state: &[f32], step: u64) -> Result<()> {
        self.team.each(self.shares.len(), &|index, _| {
            let Share { actor, fragment, failure } = &mut *self.shares[index].lock();
            *failure = actor.receive(state, step).err().map(|error| (0, error)).or_else(|| {
                (0..fragment.time()).find_map(|time| {
                    let step = step + (time * self.envs) as u64;
                    let error = actor.step(step, Some((fragment, time))).err()?;
                    Some((time, error.during(format_args!("at step {}", step + self.envs as u64))))
                })
            });
        });
        let failures = self.shares.iter_mut().filter_map(|share| share.get_mut().failure.take());
        failures.min_by_key(|&(time, _)| time).map_or(Ok(()), |(_, error)| Err(error))
    }

    /// See [`Actor::misacted`].
    pub(crate) fn misacted(&mut self) -> bool {
        self.actors().any(|actor| actor.misacted)
    }

    /// Each fragment of the last rollout, with the number of its first environment.
    pub fn fragments(&mut self) -> impl Iterator<Item = (&Table, usize)> {
        self.shares
            .iter_mut()
            .map(Mutex::get_mut)
            .map(|share| (&share.fragment, share.actor.environments.numbers().start))
    }

    /// The episodes that have ended since the last call, in order.
    pub(crate) fn take_episodes(&mut self) -> Vec<Episode> {
        let mut episodes: Vec<_> = self.actors().flat_map(|actor| actor.tally.ended.drain(..)).collect();
        episodes.sort_by_key(|episode| episode.place);
        episodes
    }

    /// See [`Actor::save`].
    pub(crate) fn save(&mut self, arrays: &mut Arrays, whole: bool) -> Result<()> {
        self.actors().try_for_each(|actor| actor.save(arrays, whole))
    }

    /// Goes on in mid-episode, if the arrays allow it.
    pub(crate) fn restore(&mut self, arrays: &Arrays, step: u64) -> Result<bool> {
        let envs = self.envs;
        self.actors().try_fold(true, |whole, actor| {
            actor.environments.advance(step)?;
            Ok(whole && actor.restore(arrays, envs)?)
        })
    }
}
