//! Plays a fixed set of episodes, and learns nothing from them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sandlot_sandbox::{Choice, Environments, Recording, Result, Sandbox, ScriptedPolicy};
use sandlot_tensor::random::Key;

use crate::actor::Actor;
use crate::episodes::{Episode, Tally, mean, metric_means};
use crate::job::World;

const MAX_SLOTS: usize = 128;

/// What an evaluation found. Returns are the environment's own, never normalised.
#[derive(Debug, Clone)]
pub struct Evaluation {
    /// The episodes played.
    pub episodes: usize,
    /// The mean return.
    pub mean_return: f64,
    /// The returns' standard deviation.
    pub std_return: f64,
    /// The mean length.
    pub mean_length: f64,
    /// The episodes that were given up for their length. They count with what they had earned.
    pub unfinished: usize,
    /// The mean of each of the environment's metrics.
    pub metrics: Vec<(String, f64)>,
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
}

/// Environments, with whatever acts in them.
trait Player: Send {
    fn reset(&mut self, episodes: &[u64], state: &[f32], step: u64) -> Result<()>;
    fn step(&mut self, step: u64) -> Result<()>;
    fn parts(&mut self) -> (&mut Environments, &mut Tally);
}

impl Player for Actor {
    fn reset(&mut self, episodes: &[u64], state: &[f32], step: u64) -> Result<()> {
        self.receive(state, step)?;
        self.reset(episodes)
    }

    fn step(&mut self, step: u64) -> Result<()> {
        self.step(step, None)
    }

    fn parts(&mut self) -> (&mut Environments, &mut Tally) {
        (&mut self.environments, &mut self.tally)
    }
}

struct Scripted {
    policy: ScriptedPolicy,
    environments: Environments,
    tally: Tally,
    noise: Key,
}

impl Player for Scripted {
    fn reset(&mut self, episodes: &[u64], _: &[f32], _: u64) -> Result<()> {
        self.policy.reset();
        self.tally = Tally::new(episodes.len());
        self.environments.reset(episodes)
    }

    fn step(&mut self, step: u64) -> Result<()> {
        let actions = self.policy.act(&self.environments, self.noise.at(step))?;
        self.environments.step(|part| &actions[part])?;
        self.tally.add(self.environments.results(), step, 0);
        Ok(())
    }

    fn parts(&mut self) -> (&mut Environments, &mut Tally) {
        (&mut self.environments, &mut self.tally)
    }
}

/// Which episodes are played is fixed before they start, so short ones are not favoured.
pub struct Evaluator {
    player: Box<dyn Player>,
    episodes: usize,
    metric_names: Vec<String>,
    pub(crate) reads: Vec<Range<usize>>,
}

impl Evaluator {
    /// For an algorithm's acting program.
    pub fn recorded(
        sandbox: &Sandbox,
        world: &World,
        recording: &Arc<Recording>,
        key: Key,
        episodes: usize,
        exploring: bool,
    ) -> Result<Self> {
        let actor = Actor::new(sandbox, world, recording, key, 0..episodes.min(MAX_SLOTS), exploring)?;
        Ok(Self {
            reads: actor.reads().to_vec(),
            player: Box::new(actor),
            episodes,
            metric_names: world.spec.metrics.clone(),
        })
    }

    /// For a scripted policy.
    pub fn scripted(
        sandbox: &Sandbox,
        world: &World,
        policy: &Choice,
        key: Key,
        episodes: usize,
        exploring: bool,
    ) -> Result<Self> {
        let slots = episodes.min(MAX_SLOTS);
        let player = Scripted {
            policy: ScriptedPolicy::open(sandbox, policy, &world.spec, exploring.into())?,
            environments: Environments::open(sandbox, &world.choice, &world.spec, key.named("episodes"), 0..slots)?,
            tally: Tally::new(slots),
            noise: key.named("actions"),
        };
        Ok(Self { player: Box::new(player), episodes, metric_names: world.spec.metrics.clone(), reads: Vec::new() })
    }

    /// Evaluates the learner's `state` after `step` steps. None if `stop` is set first.
    pub fn run(&mut self, state: &[f32], step: u64, max_length: u64, stop: &AtomicBool) -> Result<Option<Evaluation>> {
        let slots = self.episodes.min(MAX_SLOTS);
        let (mut played, mut unfinished) = (Vec::new(), 0);
        for (first, wave) in (0..self.episodes).step_by(slots).zip(0u64..) {
            self.player.reset(&vec![wave; slots], state, step)?;
            let mut firsts: Vec<Option<Episode>> = vec![None; slots.min(self.episodes - first)];
            (firsts.len()..slots).for_each(|spare| self.player.parts().0.rest(spare));
            for time in 0..max_length {
                if stop.load(Ordering::Relaxed) {
                    return Ok(None);
                }
                self.player.step(wave << 40 | time)?;
                let (environments, tally) = self.player.parts();
                for episode in tally.ended.drain(..) {
                    let (_, row) = episode.place;
                    environments.rest(row);
                    firsts[row] = Some(episode);
                }
                if firsts.iter().all(Option::is_some) {
                    break;
                }
            }
            unfinished += firsts.iter().filter(|first| first.is_none()).count();
            let cut = |total| Episode { place: (0, 0), total, length: max_length, metrics: Vec::new() };
            played.extend(
                firsts
                    .into_iter()
                    .zip(&self.player.parts().1.totals)
                    .map(|(first, &total)| first.unwrap_or(cut(total))),
            );
        }
        let mean_return = mean(played.iter().map(|episode| episode.total));
        Ok(Some(Evaluation {
            episodes: played.len(),
            mean_return,
            std_return: mean(played.iter().map(|episode| (episode.total - mean_return).powi(2))).sqrt(),
            mean_length: mean(played.iter().map(|episode| episode.length as f64)),
            unfinished,
            metrics: metric_means(&self.metric_names, &played),
        }))
    }
}
