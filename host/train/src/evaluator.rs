//! Plays a fixed set of episodes, and learns nothing from them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use sandlot_contract::{Moment, Result, Spec, Split};
use sandlot_envs::{Beginning, Environments};
use sandlot_sandbox::{Picture, Recording, Sandbox};
use sandlot_tensor::{Device, Team, merge_ranges};

use crate::actor::{Actor, Setup, Wave};
use crate::episodes::{Episode, Episodes, mean, metric_names};
use crate::job::Job;
use crate::standing::Standing;
use crate::weights::{Snapshots, Weights};

const MAX_SLOTS: usize = 128;
/// How long an evaluation runs before it first says how far it has come, and then the time between such lines.
const PROGRESS_AFTER: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(10)];

/// One episode of an evaluation.
#[derive(Debug, Clone)]
pub struct Played {
    /// The seed that the episode began with.
    pub seed: u64,
    /// The episode's return, length and metrics.
    pub episode: Episode,
    /// Whether the episode ended by itself, rather than being cut off at the evaluation's maximum length.
    pub finished: bool,
}

/// What an evaluation found. Returns are the environment's own, never normalised.
#[derive(Debug, Clone)]
pub struct Evaluation {
    /// The number of episodes that the means are taken over.
    pub episodes: usize,
    /// The mean return.
    pub mean_return: f64,
    /// The returns' standard deviation.
    pub std_return: f64,
    /// The mean number of steps in an episode.
    pub mean_length: f64,
    /// The number of episodes that were cut off at the maximum length. They count with the return that they had by
    /// then.
    pub unfinished: usize,
    /// The value of each of [`evaluation_names`](crate::evaluation_names).
    pub metrics: Vec<(String, f64)>,
    /// The score on each of the environment's tasks, if it has any. The means of returns and lengths then leave out
    /// held-out and invalid tasks.
    pub scores: Vec<f64>,
    /// Every episode, in order. Empty if another node has made the evaluation.
    pub played: Vec<Played>,
}

impl Evaluation {
    /// The value of `return`, `length` or one of the environment's metrics.
    pub fn score(&self, metric: &str) -> f64 {
        match metric {
            "return" => self.mean_return,
            "length" => self.mean_length,
            _ => self.metrics.iter().find(|(name, _)| name == metric).map_or(f64::NAN, |&(_, value)| value),
        }
    }

    /// The number of invalid tasks in the split that a metric is taken over, if there are tasks.
    pub fn invalid(&self, metric: &str) -> Option<u64> {
        let count = self.score(if metric.starts_with("test/") { "test/invalid" } else { "train/invalid" });
        count.is_finite().then_some(count as u64)
    }
}

/// Tells the user how far a long evaluation has come.
struct Ticker {
    due: Instant,
    episodes: usize,
    /// The number of episodes that have begun, in the running wave and in earlier ones.
    begun: usize,
    /// The steps that the running wave has taken.
    steps: u64,
    max_length: u64,
}

impl Ticker {
    fn step(&mut self, environments: &Environments) {
        if Instant::now() >= self.due {
            self.due = Instant::now() + PROGRESS_AFTER[1];
            let (Self { episodes, begun, steps, max_length, .. }, playing) = (&*self, environments.playing());
            tracing::info!(
                "evaluating: {} of {episodes} episodes have ended, and {playing} have lasted {steps} steps so far; an \
                 episode is given up at `eval.max_length`, {max_length} steps",
                begun.saturating_sub(playing)
            );
        }
        self.steps += 1;
    }
}

/// Evaluates weights on a fixed list of episodes. The list is chosen in advance, so short episodes are not favoured.
pub struct Evaluator {
    pub(crate) actor: Actor,
    episodes: Vec<Beginning>,
    /// The spec of the environment that the episodes are played in.
    pub spec: Arc<Spec>,
    served: bool,
    /// The tasks that crash the environment, which count as invalid.
    fatal: BTreeSet<u32>,
}

impl Evaluator {
    /// Makes an evaluator that plays `episodes` episodes on the CPU, or one of each task if there are tasks. `envs` is
    /// the number of environments in training.
    pub fn new(sandbox: &Sandbox, setup: &Setup, episodes: usize, envs: usize) -> Result<Self> {
        let (spec, servers) = (setup.world.spec.clone(), setup.world.servers);
        let count = if spec.has_tasks() { spec.corpus.tasks.len() } else { episodes };
        let room = servers.zip(spec.max_slots).map_or(MAX_SLOTS, |(servers, slots)| servers.saturating_mul(slots));
        // Python's instances are costly. A run from before `env.rules` keeps its evaluations, whose random actions
        // depend on the number of instances.
        let is_costly = setup.world.choice.is_python() && setup.world.choice.options.contains_key("rules");
        let room = if is_costly { room.min(envs) } else { room };
        let (slots, sandbox) = (count.min(MAX_SLOTS).min(room), Sandbox { purpose: "eval", ..sandbox.clone() });
        let actor = Actor::new(&sandbox, setup, &Device::Cpu(Team::new(1)), 0..slots, slots, servers.unwrap_or(1))?;
        let begin = |number: usize| Beginning {
            task: spec.has_tasks().then_some(number as u32),
            ..actor.environments.beginning(number % MAX_SLOTS, (number / MAX_SLOTS) as u64)
        };
        Ok(Self {
            episodes: (0..count).map(begin).collect(),
            actor,
            spec,
            served: servers.is_some(),
            fatal: BTreeSet::new(),
        })
    }

    /// Whether the environment is an outside program.
    pub fn is_served(&self) -> bool {
        self.served
    }

    /// The weights to evaluate, given each trainee's whole state. They hold only what acting reads.
    pub fn weights(&self, states: &[Vec<f32>], moment: Moment) -> Weights {
        let snapshot = |(trainee, state): (usize, &Vec<f32>)| {
            Snapshots::new(&merge_ranges(self.actor.reads(trainee)), &[]).take(state)
        };
        Weights::of_snapshots(states.iter().enumerate().map(snapshot), moment)
    }

    /// The evaluator for a job's evaluations during training.
    pub(crate) fn periodic(job: &Job, recordings: &[Arc<Recording>]) -> Result<Self> {
        let (lineup, key, exploring) = (&job.eval_lineup(), job.key("periodic"), job.settings.eval.explore);
        let setup = Setup { world: &job.eval_env, lineup, recordings, key, exploring };
        Self::new(&job.sandbox, &setup, job.settings.eval.episodes, job.settings.run.envs)
    }

    /// Like [`Evaluator::run`], but an environment that traps is restarted. The result is then `None`, since the
    /// episodes that are left would give a false score. A server is first given one more try.
    pub fn run_or_restart(
        &mut self,
        weights: &Weights,
        max_length: u64,
        stop: &AtomicBool,
    ) -> Result<Option<Evaluation>> {
        let mut attempt = || match self.run(weights, max_length, stop) {
            Err(error) => self
                .actor
                .restart(error.during(format_args!("in the evaluation at step {}", weights.moment.step)))
                .map(|()| (None, self.served)),
            found => found.map(|found| (found, false)),
        };
        // A server may have died long ago, while it was idle, so its successor gets a try.
        attempt().and_then(|(found, again)| if again { attempt().map(|(found, _)| found) } else { Ok(found) })
    }

    /// Plays the first episode, and passes a picture to `take` before each step, until `take` returns false.
    pub fn film(
        &mut self,
        weights: &Weights,
        max_length: u64,
        take: &mut dyn FnMut(Picture) -> Result<bool>,
    ) -> Result<()> {
        self.actor.receive(weights)?;
        let wave = Wave { episodes: &self.episodes[..1], noise: (0, 0), max_length };
        self.actor.play(&wave, None, &mut |environments| take(environments.render(0)?)).map(drop)
    }

    /// Plays a wave of episodes. If a crash comes among tasks, plays them again one at a time to find which is to
    /// blame.
    fn play(&mut self, wave: &Wave, stop: &AtomicBool, ticker: &mut Ticker) -> Result<Option<Vec<(Episode, bool)>>> {
        let Self { actor, fatal, spec, .. } = self;
        (ticker.begun, ticker.steps) = (ticker.begun + wave.episodes.len(), 0);
        let mut watch = |environments: &mut Environments| {
            ticker.step(environments);
            Ok(!stop.load(Ordering::Relaxed))
        };
        if wave.episodes.iter().filter_map(|episode| episode.task).all(|task| !fatal.contains(&task)) {
            match actor.play(wave, None, &mut watch) {
                Err(error) if spec.has_tasks() => actor.restart(error)?,
                outcome => return outcome,
            }
        }
        let mut played = Vec::new();
        for (row, episode) in wave.episodes.iter().enumerate() {
            let task = episode.task.unwrap_or(0);
            let alone = Wave { episodes: std::slice::from_ref(episode), noise: (row, wave.noise.1), ..*wave };
            match (!fatal.contains(&task)).then(|| actor.play(&alone, None, &mut watch)) {
                Some(Ok(None)) => return Ok(None),
                Some(Ok(Some(ended))) => played.extend(ended),
                failed => {
                    if let Some(Err(error)) = failed {
                        let id = &spec.corpus.tasks[task as usize].id;
                        actor.restart(error.during(format_args!("on the task `{id}`, which now counts as invalid")))?;
                        fatal.insert(task);
                    }
                    played.push((Episode { place: (0, row), total: f64::NAN, length: 0, metrics: Vec::new() }, true));
                }
            }
        }
        Ok(Some(played))
    }

    /// Evaluates some weights. None if `stop` is set first.
    pub fn run(&mut self, weights: &Weights, max_length: u64, stop: &AtomicBool) -> Result<Option<Evaluation>> {
        self.actor.receive(weights)?;
        let (mut played, due) = (Vec::new(), Instant::now() + PROGRESS_AFTER[0]);
        let mut ticker = Ticker { due, episodes: self.episodes.len(), begun: 0, steps: 0, max_length };
        for (episodes, number) in self.episodes.clone().chunks(self.actor.environments.numbers().len()).zip(0u64..) {
            let Some(ended) = self.play(&Wave { episodes, noise: (0, number << 40), max_length }, stop, &mut ticker)?
            else {
                return Ok(None);
            };
            played.extend(ended);
        }
        let corpus = &self.spec.corpus;
        let unfinished = played.iter().filter(|(_, ended)| !ended).count();
        let scores = Vec::from_iter(
            played.iter().zip(&corpus.tasks).map(|((episode, _), _)| corpus.score(episode.total, &episode.metrics)),
        );
        // Held-out tasks must have no say in which checkpoint is the best.
        let counts = |number: usize| {
            corpus.tasks.get(number).is_none_or(|task| {
                !scores[number].is_nan() && (task.split == Split::Train || corpus.training.is_empty())
            })
        };
        let record = |((episode, finished), start): (&(Episode, bool), &Beginning)| Played {
            seed: start.seed,
            episode: episode.clone(),
            finished: *finished,
        };
        let each = played.iter().zip(&self.episodes).map(record).collect();
        let played = Vec::from_iter(
            played.iter().enumerate().filter(|(number, _)| counts(*number)).map(|(_, (episode, _))| episode),
        );
        let mut all = Episodes::default();
        played.iter().for_each(|episode| all.add(episode, corpus));
        let mean_return = all.total / all.count as f64;
        Ok(Some(Evaluation {
            episodes: played.len(),
            mean_return,
            std_return: mean(played.iter().map(|episode| (episode.total - mean_return).powi(2))).sqrt(),
            mean_length: all.length / all.count as f64,
            unfinished,
            metrics: [all.metric_means(&metric_names(&self.spec)), Standing::figures(corpus, &scores)].concat(),
            scores,
            played: each,
        }))
    }
}
