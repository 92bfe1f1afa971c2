//! Plays a fixed set of episodes, and learns nothing from them.

use std::sync::atomic::{AtomicBool, Ordering};

use sandlot_sandbox::{Result, Sandbox};
use sandlot_tensor::{Device, Team};

use crate::actor::{Actor, Setup};
use crate::episodes::{Episode, Episodes, mean, metric_names};
use crate::weights::Weights;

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

/// Which episodes are played is fixed before they start, so short ones are not favoured.
pub struct Evaluator {
    pub(crate) actor: Actor,
    episodes: usize,
    metric_names: Vec<String>,
}

impl Evaluator {
    /// For so many episodes, on the CPU.
    pub fn new(sandbox: &Sandbox, setup: &Setup, episodes: usize) -> Result<Self> {
        let slots = episodes.min(MAX_SLOTS);
        let actor = Actor::new(sandbox, setup, &Device::Cpu(Team::new(1)), 0..slots, slots)?;
        Ok(Self { actor, episodes, metric_names: metric_names(&setup.world.spec) })
    }

    /// Like [`Evaluator::run`], but an environment that traps is restarted. What is left of its episodes would give a
    /// false score, so there is none then.
    pub fn run_or_restart(
        &mut self,
        weights: &Weights,
        max_length: u64,
        stop: &AtomicBool,
    ) -> Result<Option<Evaluation>> {
        self.run(weights, max_length, stop).or_else(|error| {
            self.actor.restart(error.during(format_args!("in the evaluation at step {}", weights.step))).map(|()| None)
        })
    }

    /// Evaluates some weights. None if `stop` is set first.
    pub fn run(&mut self, weights: &Weights, max_length: u64, stop: &AtomicBool) -> Result<Option<Evaluation>> {
        let (slots, actor) = (self.episodes.min(MAX_SLOTS), &mut self.actor);
        actor.receive(weights)?;
        let (mut played, mut unfinished) = (Vec::new(), 0);
        for (first, wave) in (0..self.episodes).step_by(slots).zip(0u64..) {
            actor.reset(wave)?;
            actor.tally.ended.clear();
            let mut firsts: Vec<Option<Episode>> = vec![None; slots.min(self.episodes - first)];
            (firsts.len()..slots).for_each(|spare| actor.environments.rest(spare));
            for time in 0..max_length {
                if stop.load(Ordering::Relaxed) {
                    return Ok(None);
                }
                actor.begin(wave << 40 | time)?;
                actor.finish(wave << 40 | time, None)?;
                for episode in actor.tally.ended.drain(..) {
                    let (_, row) = episode.place;
                    actor.environments.rest(row);
                    firsts[row] = Some(episode);
                }
                if firsts.iter().all(Option::is_some) {
                    break;
                }
            }
            unfinished += firsts.iter().filter(|first| first.is_none()).count();
            let cut = |total| Episode { place: (0, 0), total, length: max_length, metrics: Vec::new() };
            played
                .extend(firsts.into_iter().zip(&actor.tally.totals).map(|(first, &total)| first.unwrap_or(cut(total))));
        }
        let mut all = Episodes::default();
        played.iter().for_each(|episode| all.add(episode));
        let mean_return = all.total / all.count as f64;
        Ok(Some(Evaluation {
            episodes: played.len(),
            mean_return,
            std_return: mean(played.iter().map(|episode| (episode.total - mean_return).powi(2))).sqrt(),
            mean_length: all.length / all.count as f64,
            unfinished,
            metrics: all.metric_means(&self.metric_names),
        }))
    }
}
