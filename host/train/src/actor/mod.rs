//! Steps some environments with the recorded acting programs, and with scripted policies.

mod chooser;
mod faults;
mod fused;
mod game;
mod resident;
mod seats;
mod solo;
mod wave;

use std::ops::Range;
use std::sync::{Arc, Once};

use sandlot_contract::{Error, Moment, Result};
use sandlot_envs::{Environments, World};
use sandlot_sandbox::{Recording, Sandbox};
use sandlot_tensor::random::Key;
use sandlot_tensor::{Device, Table, Team};

use self::chooser::{Chooser, Rows};
use self::fused::Fused;
use self::game::Game;
pub(crate) use self::resident::ResidentActor;
pub(crate) use self::wave::Wave;
use crate::checkpoint::Arrays;
use crate::episodes::Tally;
use crate::job::Job;
use crate::lineup::Lineup;
use crate::weights::Weights;

/// A callback that saves or restores one array of an actor's state, given its name in a checkpoint and its bytes.
type Visit<'a> = dyn FnMut(String, &mut [u8]) + 'a;

/// What the actors of one set of environments have in common.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    /// The environment that they act in.
    pub world: &'a World,
    /// Which policy plays each agent.
    pub lineup: &'a Lineup,
    /// The recorded graph of each trainee.
    pub recordings: &'a [Arc<Recording>],
    /// The root of the actors' randomness.
    pub key: Key,
    /// Whether the actors explore, rather than act greedily.
    pub exploring: bool,
}

impl<'a> Setup<'a> {
    /// The setup of the actors that collect a job's training steps.
    pub(crate) fn training(job: &'a Job, recordings: &'a [Arc<Recording>]) -> Self {
        Self { world: &job.env, lineup: &job.lineup, recordings, key: job.key("train"), exploring: true }
    }

    /// Compiles the acting programs for some of `envs` environments.
    fn choosers(&self, device: &Device, numbers: Range<usize>, envs: usize) -> Result<Vec<Chooser>> {
        let &Self { lineup, recordings, key, exploring, .. } = self;
        let mut choosers = Vec::new();
        for (trainee, recording) in recordings.iter().enumerate() {
            for past in [false, true] {
                let rows =
                    Rows { trainee, past, environments: numbers.clone(), width: lineup.width(envs, trainee, past) };
                let noise = key.named(&format!("{}{}actions", recording.prefix, if past { "past " } else { "" }));
                choosers.extend(
                    (rows.width > 0).then(|| Chooser::new(device, recording, rows, noise, exploring)).transpose()?,
                );
            }
        }
        Ok(choosers)
    }

    /// For each trainee, the parts of its state that acting depends on. No environment is opened to find them.
    pub(crate) fn reads(&self, envs: usize) -> Result<Vec<Vec<Range<usize>>>> {
        let choosers = self.choosers(&Device::Cpu(Team::new(1)), 0..1, envs)?;
        Ok((0..self.recordings.len()).map(|trainee| reads(&choosers, trainee).collect()).collect())
    }
}

fn reads(choosers: &[Chooser], trainee: usize) -> impl Iterator<Item = Range<usize>> {
    choosers.iter().filter(move |chooser| chooser.rows.trainee == trainee).flat_map(Chooser::reads).cloned()
}

/// Plays some of a job's environments.
///
/// Rows are independent and randomness is keyed by environment, so how a job is split among actors changes no bit.
pub(crate) struct Actor {
    pub environments: Environments,
    pub tally: Tally,
    choosers: Vec<Chooser>,
    /// The bookkeeping for games and scripted policies. `None` if one chooser plays each environment's only agent.
    game: Option<Game>,
    /// After [`Actor::fuse`]: the only chooser's program together with the environments' step.
    fused: Option<Fused>,
    /// The hash of each wrapper plugin, under which its state is saved.
    wrappers: Vec<String>,
}

impl Actor {
    /// An actor for some of `envs` environments, which it shares among at least `members` instances or servers. It needs
    /// weights, and a reset or a restore.
    pub fn new(
        sandbox: &Sandbox,
        setup: &Setup,
        device: &Device,
        numbers: Range<usize>,
        envs: usize,
        members: usize,
    ) -> Result<Self> {
        let (&Setup { world, key, .. }, choosers) = (setup, setup.choosers(device, numbers.clone(), envs)?);
        let by_agent = world.spec.is_game() || choosers.is_empty();
        Ok(Self {
            environments: Environments::among(sandbox, world, key.named("episodes"), numbers.clone(), members)?,
            tally: Tally::new(numbers.len()),
            game: by_agent.then(|| Game::new(sandbox, setup, numbers, &choosers)).transpose()?,
            choosers,
            fused: None,
            wrappers: world.wrappers.iter().map(|(choice, _)| choice.plugin.hash.clone()).collect(),
        })
    }

    /// Prepares for [`Actor::collect_fused`], if the environments allow it. The actor must explore, on the CPU.
    pub fn fuse(&mut self) -> Result<()> {
        if self.game.is_none() {
            self.fused = Fused::new(&self.choosers[0], &mut self.environments)?;
        }
        Ok(())
    }

    /// Fills a whole fragment with one program that both acts and steps. The step at each time is the run's step
    /// `step(time)`. If it returns false it has taken no step, and the caller must take them one by one.
    pub fn collect_fused(
        &mut self,
        weights: &Weights,
        fragment: &mut Table,
        step: &dyn Fn(usize) -> u64,
    ) -> Result<bool> {
        let Self { environments, tally, choosers, fused, .. } = self;
        let Some(fused) = fused.as_mut().filter(|_| environments.can_fuse()) else { return Ok(false) };
        environments.advance(&weights.moment)?;
        let collected = fused.collect((&mut choosers[0], environments, tally), weights, fragment, step)?;
        tracing::trace!(collected, "fused rollout");
        Ok(collected)
    }

    /// The parts of a trainee's state that acting depends on.
    pub fn reads(&self, trainee: usize) -> impl Iterator<Item = Range<usize>> {
        reads(&self.choosers, trainee)
    }

    /// One part of the actions of the last step, a row for each environment. The environment must be no game.
    pub fn last_actions(&self, part: usize) -> &[u8] {
        self.game.as_ref().map_or_else(|| self.choosers[0].action(part), |game| game.actions(0, part))
    }

    /// Whether an acting program has given a value that is not finite, or an invalid action.
    pub fn acting_failed(&self) -> bool {
        self.choosers.iter().any(|chooser| chooser.acting_failed)
    }

    /// Takes new weights, and brings the environments' live options to the moment that they are from.
    pub fn receive(&mut self, weights: &Weights) -> Result<()> {
        self.choosers.iter_mut().try_for_each(|chooser| chooser.receive(weights))?;
        self.advance(&weights.moment)
    }

    /// Brings the environments' live options to their values at a moment of the run.
    pub fn advance(&mut self, moment: &Moment) -> Result<()> {
        self.environments.advance(moment).or_else(|error| self.restart(error))
    }

    /// Begins the episode with this number in every environment.
    pub fn reset(&mut self, episode: u64) -> Result<()> {
        let count = self.environments.numbers().len();
        self.environments.reset(&vec![episode; count]).map(|()| self.observe_reset())
    }

    /// Goes on with new episodes after an environment's trap. Any other error comes back.
    pub fn restart(&mut self, error: Error) -> Result<()> {
        self.environments.restart(error).map(|()| self.observe_reset())
    }

    fn observe_reset(&mut self) {
        let count = self.environments.numbers().len();
        self.tally = Tally { ended: std::mem::take(&mut self.tally.ended), ..Tally::new(count) };
        match &mut self.game {
            Some(game) => game.reset(&mut self.choosers, self.environments.results()),
            None => solo::observe(&mut self.choosers[0], self.environments.results(), 0..count),
        }
    }

    /// Like [`Actor::finish`], but if an environment traps, new episodes begin and the step is taken again. The failed
    /// step has no outcome to learn from, so the old episodes are truncated at the step before it.
    pub fn finish_or_restart(&mut self, step: u64, fragments: &mut [Table], time: usize) -> Result<()> {
        while let Err(error) = self.finish(step, Some((fragments, time))) {
            self.restart(error)?;
            match (&self.game, time.checked_sub(1)) {
                (Some(game), _) => game.cut(&self.choosers, fragments),
                (None, Some(last)) => {
                    let truncated = self.choosers[0].recording.columns.truncated;
                    fragments[0].put(truncated, last, 0, &vec![1; fragments[0].batch()]);
                }
                (None, None) => {}
            }
            self.begin(step)?;
        }
        Ok(())
    }

    /// Starts to choose the actions of a step. `step` keys their randomness, and so must never repeat.
    pub fn begin(&mut self, step: u64) -> Result<()> {
        self.choosers.iter_mut().try_for_each(|chooser| chooser.begin(step))
    }

    /// Waits for the actions that [`Actor::begin`] has started to choose, and steps each environment with them. `store`
    /// gives each trainee's fragment, and the time in it at which to store the step.
    pub fn finish(&mut self, step: u64, store: Option<(&mut [Table], usize)>) -> Result<()> {
        let Self { environments, tally, choosers, game, .. } = self;
        choosers.iter_mut().try_for_each(Chooser::finish)?;
        if let Some(game) = game {
            game.step(choosers, environments, step, store)?;
            game.count(environments.results(), tally, step);
        } else {
            let (mut store, earlier) = (store.map(|(fragments, time)| (&mut fragments[0], time)), tally.ended.len());
            solo::step(
                &mut choosers[0],
                environments,
                store.as_mut().map(|(fragment, time)| (&mut **fragment, *time)),
            )?;
            tally.add(environments.results(), environments.results().rewards(), step, environments.numbers().start);
            if let Some((fragment, time)) = store {
                solo::mark_valid(&choosers[0], fragment, time, &tally.ended[earlier..]);
            }
        }
        Ok(())
    }

    /// Calls `visit` on each array that the agents keep from step to step. An array has the same number of bytes for
    /// every environment.
    fn visit(&mut self, visit: &mut Visit) {
        for Chooser { recording, rows, now, .. } in &mut self.choosers {
            let prefix = format!("env.{}{}", recording.prefix, if rows.past { "past" } else { "column" });
            for column in Vec::from_iter(now.columns().map(|(column, _)| column)) {
                visit(format!("{prefix}.{}", recording.graph.column_spec(column).name), now.values_mut(column));
            }
        }
        if let Some(game) = &mut self.game {
            game.visit(visit);
        }
    }

    /// Appends the rows of this actor's environments to a checkpoint's arrays. Unless `whole`, the open episodes are
    /// left out, and will restart on resuming. Returns whether they have been saved.
    pub fn save(&mut self, arrays: &mut Arrays, whole: bool) -> Result<bool> {
        arrays.append("env.episode", self.environments.episodes());
        // A wrapper that cannot be saved must not cost the run its weights.
        let saved = self.environments.save_wrappers().inspect_err(|error| {
            static TOLD: Once = Once::new();
            TOLD.call_once(|| tracing::warn!("cannot save the wrappers, which will start afresh on resuming: {error}"));
        });
        for (index, states) in saved.iter().flatten().enumerate() {
            arrays.append_blobs(&format!("wrappers.{index}.{}", self.wrappers[index]), states);
        }
        let Some(states) = whole.then(|| self.environments.save()).transpose()?.flatten() else { return Ok(false) };
        arrays.append("env.return", &self.tally.totals);
        arrays.append("env.length", &self.tally.lengths);
        arrays.append_blobs("env.state", &states);
        if !self.wrappers.is_empty() {
            let hashes = self.wrappers.concat();
            arrays.insert("env.wrappers", &[hashes.len()], hashes.as_bytes());
        }
        self.visit(&mut |name, bytes| arrays.append(&name, bytes));
        Ok(true)
    }

    /// Gives each wrapper the state that it had in a job with `envs` environments. A wrapper that is new starts afresh.
    pub fn restore_wrappers(&mut self, arrays: &Arrays, envs: usize) -> Result<()> {
        for (index, hash) in self.wrappers.iter().enumerate() {
            let (name, rows) = (format!("wrappers.{index}.{hash}"), self.environments.numbers());
            if let Some(states) = arrays.blobs(&name, envs, rows.clone()) {
                self.environments.load_wrapper(index, &states)?;
            } else if rows.start == 0 && arrays.get::<u8>(&name).is_some_and(|states| !states.is_empty()) {
                tracing::warn!("`wrappers.{index}` starts afresh, since its state was saved for another `run.envs`");
            }
        }
        Ok(())
    }

    /// Restores this actor's open episodes from a checkpoint of a job with `envs` environments. Returns false if they
    /// are missing or do not fit, and the actor then needs a reset.
    pub fn restore(&mut self, arrays: &Arrays, envs: usize) -> Result<bool> {
        let rows = self.environments.numbers();
        // An open episode's state has a part for each wrapper.
        let mut fit = arrays.get::<u8>("env.wrappers").unwrap_or_default() == self.wrappers.concat().as_bytes();
        self.visit(&mut |name, bytes| {
            let size = bytes.len() / rows.len();
            let saved = arrays.rows::<u8>(&name, envs * size, rows.start * size..rows.end * size);
            fit &= saved.map(|saved| bytes.copy_from_slice(&saved)).is_some();
        });
        let saved = || {
            let states = arrays.blobs("env.state", envs, rows.clone())?;
            let tally = Tally {
                totals: arrays.rows("env.return", envs, rows.clone())?,
                lengths: arrays.rows("env.length", envs, rows.clone())?,
                ended: Vec::new(),
            };
            Some((arrays.rows::<u64>("env.episode", envs, rows.clone())?, states, tally))
        };
        let Some((episodes, states, tally)) = saved().filter(|_| fit) else { return Ok(false) };
        self.environments.load(&episodes, &states)?;
        self.tally = tally;
        Ok(true)
    }
}
