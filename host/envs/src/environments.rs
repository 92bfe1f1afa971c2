//! Some of a job's environments: which episodes they play, and what happens when one crashes.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sandlot_contract::{Error, ErrorKind, Moment, Result, Results, Spec};
use sandlot_sandbox::{Picture, Sandbox, Start, WrapperInstance};
use sandlot_tensor::Tensor;
use sandlot_tensor::random::Key;

use crate::batch::{Batch, Renewal, Step};
use crate::members::{Members, check_size};
use crate::preprocessed::Preprocessed;
use crate::tensor::{Draft, EndlessColumns, Stepper, TensorSlots};
use crate::world::World;
use crate::wrapped::Wrapped;

/// How an episode begins.
#[derive(Debug, Clone, Copy)]
pub struct Beginning {
    /// The seed of all the episode's randomness.
    pub seed: u64,
    /// The number of the episode's task, in an environment that has tasks.
    pub task: Option<u32>,
}

impl Beginning {
    fn in_slot(self, slot: usize) -> Start {
        Start { slot: slot as u32, seed: self.seed, task: self.task }
    }
}

/// Derives each episode's seed and task from the key, the environment's number in the job, and the episode's number in
/// that environment.
struct Seeds {
    key: Key,
    first: usize,
    spec: Arc<Spec>,
    /// For each environment, the number of its running episode.
    episodes: Vec<u64>,
}

impl Seeds {
    fn beginning(&self, number: usize, episode: u64) -> Beginning {
        let key = self.key.at(number as u64).at(episode);
        Beginning {
            seed: key.bits(),
            task: self.spec.has_tasks().then(|| self.spec.corpus.draw(key.at(0).bits())).flatten(),
        }
    }

    /// The start of a row's running episode, or of the one that comes so many `ahead` of it.
    fn start(&self, row: usize, ahead: u64) -> Start {
        self.beginning(self.first + row, self.episodes[row].wrapping_add(ahead)).in_slot(row)
    }

    fn starts(&self, ahead: u64) -> Vec<Start> {
        (0..self.episodes.len()).map(|row| self.start(row, ahead)).collect()
    }
}

/// Environments that step together. Each row is one of them.
///
/// For training, call [`Environments::reset`] or [`Environments::load`], and then [`Environments::step`] without end:
/// each episode that ends is followed by the next. To play chosen episodes, call [`Environments::play`] instead. After
/// an error, [`Environments::restart`] says whether it can go on.
pub struct Environments {
    sandbox: Sandbox,
    batch: Box<dyn Batch>,
    seeds: Seeds,
    /// The moment of the run that live options are at.
    moment: Moment,
    /// The starts of future episodes that the next step passes to the environments.
    upcoming: Vec<Start>,
    /// The rows that sit out every step until the next reset, in order.
    resting: Vec<u32>,
    /// Whether the caller chooses how each episode begins, as it does after [`Environments::play`].
    directed: bool,
    /// Whether the episodes have gone on in a fused stepper since the last call into the batch, unknown to its log.
    bypassed: bool,
}

impl Environments {
    /// Opens the environments with these numbers in the job. `key` is the root of their episodes' seeds.
    pub fn open(sandbox: &Sandbox, world: &World, key: Key, numbers: Range<usize>) -> Result<Self> {
        Self::among(sandbox, world, key, numbers, 1)
    }

    /// Like [`Environments::open`], but it shares the environments among at least so many instances or servers.
    pub fn among(sandbox: &Sandbox, world: &World, key: Key, numbers: Range<usize>, members: usize) -> Result<Self> {
        if world.choice.plugin.is_absent() {
            let error = Error::new("there is no environment to play in, since the run has only a data set");
            return Err(error.help("name one with `--env`"));
        }
        let (count, wasi, mut spec) = (numbers.len(), key.named("wasi"), &world.bare);
        let mut specs = [&world.spec, spec].into_iter().chain(world.wrappers.iter().map(|(_, spec)| spec));
        specs.try_for_each(|spec| check_size(sandbox, &world.choice, spec, count))?;
        let mut batch: Box<dyn Batch> =
            Box::new(Members::open(sandbox, &world.choice, spec, wasi, numbers.clone(), members)?);
        for (choice, own) in &world.wrappers {
            batch = Box::new(Wrapped::open(batch, sandbox, choice, [spec, own], wasi, numbers.clone())?);
            spec = own;
        }
        Ok(Self {
            sandbox: sandbox.clone(),
            batch: Preprocessed::over(batch, &world.spec, count),
            seeds: Seeds { key, first: numbers.start, spec: world.spec.clone(), episodes: vec![0; count] },
            moment: Moment::default(),
            upcoming: Vec::new(),
            resting: Vec::new(),
            directed: false,
            bypassed: false,
        })
    }

    /// Replaces each instance of the environment, though not of its wrappers. `number` chooses the randomness that WASI
    /// gives the new ones. The caller must reset next.
    ///
    /// Servers are closed now, and their successors start only with that reset.
    pub fn reopen(&mut self, number: u64) -> Result<()> {
        self.seeds.episodes.fill(number);
        self.batch.renew(Renewal::Environments, &self.seeds.episodes)
    }

    /// Replaces every instance, the wrappers' included, after a checkpoint has failed to load. A reset comes next.
    pub fn start_afresh(&mut self) -> Result<()> {
        self.reopen(0)?;
        self.batch.renew(Renewal::Wrappers, &self.seeds.episodes)
    }

    /// After a trap: replaces the instance, and begins new episodes in every row, unless the caller chooses those.
    ///
    /// Any other error comes back, and so does a trap that is past `limits.restarts`.
    pub fn restart(&mut self, mut error: Error) -> Result<()> {
        loop {
            let limit = self.sandbox.limits.restarts;
            if error.kind != ErrorKind::Trap || !self.batch.is_broken() {
                return Err(error);
            }
            let Some(number) = self.sandbox.recent_restarts.spend(limit) else {
                let spent = if limit == 0 {
                    String::new()
                } else {
                    format!("\nthat is after {limit} restarts within an hour, which is `limits.restarts`")
                };
                return Err(Error { message: error.message.clone() + &spent, ..error });
            };
            self.sandbox.restarts.fetch_add(1, Relaxed);
            let help = error.help.map(|help| format!("; {help}")).unwrap_or_default();
            tracing::warn!(
                "{}\nits open episodes are cut off, and it restarts ({number} of {limit}){help}",
                error.message
            );
            // Skip the upcoming episodes too, since starting one of them may be what failed.
            self.seeds.episodes.iter_mut().for_each(|episode| *episode = episode.wrapping_add(2));
            self.batch.renew(Renewal::Broken, &self.seeds.episodes)?;
            let reset = |all: &mut Self| if all.directed { Ok(()) } else { all.reset(&all.seeds.episodes.clone()) };
            match self.batch.advance(&self.moment).and_then(|()| reset(self)) {
                Ok(()) => return Ok(()),
                Err(next) => error = next,
            }
        }
    }

    /// The environments' numbers in the job.
    pub fn numbers(&self) -> Range<usize> {
        self.seeds.first..self.seeds.first + self.seeds.episodes.len()
    }

    /// For each environment, the number of its running episode.
    pub fn episodes(&self) -> &[u64] {
        &self.seeds.episodes
    }

    /// The outcome of the last reset or step.
    pub fn results(&self) -> &Results {
        self.batch.results()
    }

    /// Makes a row sit out every step until the next reset. Its results mean nothing meanwhile.
    pub fn rest(&mut self, row: usize) {
        if let Err(place) = self.resting.binary_search(&(row as u32)) {
            self.resting.insert(place, row as u32);
        }
    }

    /// Whether a row sits out the steps.
    pub fn is_resting(&self, row: usize) -> bool {
        self.resting.binary_search(&(row as u32)).is_ok()
    }

    /// The number of rows that are not resting.
    pub fn playing(&self) -> usize {
        self.seeds.episodes.len() - self.resting.len()
    }

    /// Brings live options to their values at a moment of the run.
    pub fn advance(&mut self, moment: &Moment) -> Result<()> {
        self.moment = moment.clone();
        self.batch.advance(moment)
    }

    /// Begins a new episode in every row. `episodes` has each one's number, which decides its seed.
    pub fn reset(&mut self, episodes: &[u64]) -> Result<()> {
        self.seeds.episodes.copy_from_slice(episodes);
        (self.directed, self.bypassed, self.upcoming) = (false, false, self.seeds.starts(1));
        self.resting.clear();
        self.batch.reset(&self.seeds.starts(0))
    }

    /// The seed and the task of episode number `episode` in the job's environment number `number`.
    pub fn beginning(&self, number: usize, episode: u64) -> Beginning {
        self.seeds.beginning(number, episode)
    }

    /// Begins these episodes in the first rows. The others rest, and so must each of these once its episode has ended.
    ///
    /// Wrappers start afresh, so that the episodes do not depend on those that were played before.
    pub fn play(&mut self, episodes: &[Beginning]) -> Result<()> {
        let count = self.seeds.episodes.len();
        (self.directed, self.resting) = (true, (episodes.len() as u32..count as u32).collect());
        self.batch.renew(Renewal::Wrappers, &vec![0; count])?;
        self.batch.advance(&self.moment)?;
        let starts = Vec::from_iter((0..count).map(|row| episodes[row.min(episodes.len() - 1)].in_slot(row)));
        self.batch.reset(&starts)?;
        self.upcoming = if self.batch.can_wait() { Vec::new() } else { starts };
        Ok(())
    }

    /// After [`Environments::play`]: begins these episodes in their rows, and leaves the others as they are.
    pub fn replace(&mut self, episodes: &[(usize, Beginning)]) -> Result<()> {
        self.batch.reset(&Vec::from_iter(episodes.iter().map(|&(row, episode)| episode.in_slot(row))))
    }

    /// After [`Environments::play`]: says how some rows' next episodes begin, and which rows sit out the next steps.
    pub fn direct(&mut self, upcoming: &[(usize, Beginning)], is_idle: impl Fn(usize) -> bool) {
        self.resting = (0..self.seeds.episodes.len() as u32).filter(|&row| is_idle(row as usize)).collect();
        self.upcoming.extend(upcoming.iter().map(|&(row, episode)| episode.in_slot(row)));
    }

    /// Starts the environments' servers, if there are any, without waiting, so that they get ready in parallel.
    pub fn wake(&mut self) -> Result<()> {
        self.batch.wake(false)
    }

    /// Starts the servers, and waits until each has made its environments. After an error, call
    /// [`Environments::reopen`].
    pub fn ready(&mut self) -> Result<()> {
        self.batch.wake(true)
    }

    /// Draws a row as it is now.
    pub fn render(&mut self, row: usize) -> Result<Picture> {
        self.batch.render(row)
    }

    /// Steps every row that is not resting. `actions` gives the column of each part of the action, group after group.
    /// The caller must have checked the values against their spaces.
    pub fn step<'a>(&mut self, actions: impl Fn(usize) -> &'a [u8]) -> Result<()> {
        if std::mem::take(&mut self.bypassed)
            && let Some(states) = self.save()?
        {
            // Loading the states puts them in the log, so that the calls from here on can be replayed.
            self.load(&self.seeds.episodes.clone(), &states)?;
        }
        self.batch.step(Step { actions: &actions, upcoming: &self.upcoming, idle: &self.resting })?;
        self.upcoming.clear();
        for &row in self.batch.results().ended().iter().filter(|_| !self.directed) {
            self.seeds.episodes[row] = self.seeds.episodes[row].wrapping_add(1);
            self.upcoming.push(self.seeds.start(row, 1));
        }
        Ok(())
    }

    /// Whether [`Environments::fuse`] can be used: the environment is a tensor program of one agent, nothing stands
    /// between it and that agent, and no log must have its every step.
    pub fn can_fuse(&mut self) -> bool {
        let is_logged = self.sandbox.logs.get().is_some_and(|logs| logs.everything);
        !self.seeds.spec.is_game() && !is_logged && self.batch.tensor_slots().is_some()
    }

    /// Compiles the environments' step into a program that gives each part of the `action`. The stepper takes steps
    /// between [`Environments::lend`] and [`Environments::take_back`], and begins episodes as [`Environments::start`] says.
    pub fn fuse(&mut self, program: Draft, action: Vec<Tensor>) -> Result<Stepper> {
        self.tensor_slots().fuse(program, action)
    }

    /// Like [`Environments::fuse`], but it only records.
    pub fn record_step(&mut self, program: &mut Draft, action: Vec<Tensor>) -> Result<()> {
        self.tensor_slots().record_step(program, action)
    }

    /// Like [`Environments::record_step`], but the program also begins the episodes that follow.
    pub fn record_endless(&mut self, program: &mut Draft, action: Vec<Tensor>) -> Result<EndlessColumns> {
        self.tensor_slots().record_endless(program, action)
    }

    /// The root of the episodes' seeds. Episode `n` of the job's environment `e` has the seed `key.at(e).at(n)`.
    pub fn key(&self) -> Key {
        self.seeds.key
    }

    /// Copies the open episodes and the values of the live options into a stepper from [`Environments::fuse`].
    pub fn lend(&mut self, fused: &mut Stepper) -> Result<()> {
        self.tensor_slots().lend(fused)
    }

    /// Goes on with a stepper's episodes, which have these numbers. [`Environments::results`] is stale until a step.
    pub fn take_back(&mut self, fused: &Stepper, episodes: &[u64]) {
        self.tensor_slots().take_back(fused);
        self.seeds.episodes.copy_from_slice(episodes);
        self.bypassed = true;
    }

    /// How the episode with this number begins in a row.
    pub fn start(&self, row: usize, episode: u64) -> Start {
        self.seeds.beginning(self.seeds.first + row, episode).in_slot(row)
    }

    fn tensor_slots(&mut self) -> &mut TensorSlots {
        self.batch.tensor_slots().expect("the caller has asked `can_fuse`")
    }

    /// The state of each open episode, if the environment can save them.
    pub fn save(&mut self) -> Result<Option<Vec<Vec<u8>>>> {
        self.batch.save()
    }

    /// Goes on with the episodes that have these numbers and states. [`Environments::results`] is stale until a step,
    /// but for what a game's agents are shown.
    pub fn load(&mut self, episodes: &[u64], states: &[Vec<u8>]) -> Result<()> {
        self.seeds.episodes.copy_from_slice(episodes);
        self.upcoming = self.seeds.starts(1);
        self.batch.load(&mut states.to_vec())
    }

    /// For each wrapper, the state of each row, or an empty list if it keeps none. Wrappers' states outlast episodes,
    /// and so are worth saving even where the environment's cannot be.
    pub fn save_wrappers(&mut self) -> Result<Vec<Vec<Vec<u8>>>> {
        let count = self.seeds.episodes.len();
        let save = |wrapper: Option<&mut WrapperInstance>| {
            let Some(wrapper) = wrapper else { return Ok(Vec::new()) };
            match wrapper.save()? {
                states if [0, count].contains(&states.len()) => Ok(states),
                states => Err(wrapper.blame(&format!("it saved {} states for {count} slots", states.len()))),
            }
        };
        self.batch.wrappers().into_iter().map(save).collect()
    }

    /// Restores the wrapper at `index`, counted from the innermost, from what [`Environments::save_wrappers`] gave for
    /// it.
    pub fn load_wrapper(&mut self, index: usize, states: &[Vec<u8>]) -> Result<()> {
        self.batch.wrappers().into_iter().nth(index).flatten().map_or(Ok(()), |wrapper| wrapper.load(states))
    }
}
