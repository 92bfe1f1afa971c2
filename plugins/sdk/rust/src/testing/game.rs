//! Plays one episode of a game at a time.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::options::Configured;
use super::seat::Seen;
use super::{named_metrics, reloaded};
use crate::canvas::Canvas;
use crate::environment::{Start, Step};
use crate::game::{Actions, Game, GameSpec};
use crate::plugin::Result;
use crate::spec::Element;
use crate::tables::Side;

/// Plays a game as the sandbox does, with the checks of a [`Harness`](super::Harness).
pub struct GameHarness<G: Game> {
    /// The episode under test, whose fields a test may read and set.
    pub game: G,
    /// The game's spec under the options.
    pub spec: GameSpec,
    options: Configured<G::Options>,
    steps: u32,
    /// For each agent, whether its own episode has ended.
    ended: Vec<bool>,
}

impl<G: Game> GameHarness<G> {
    /// Begins the episode of seed 0. `options` is an object with those that differ from their defaults.
    ///
    /// It is an error if an option breaks its declaration, or if the game's `spec` refuses the options.
    pub fn new(options: Value) -> Result<Self> {
        let options = Configured::<G::Options>::new(&options)?;
        let spec = G::spec(&options.values)?;
        let ended = vec![false; spec.groups.iter().map(|group| group.teams.len()).sum()];
        Ok(Self { game: G::reset(&options.values, Start { seed: 0, task: 0 }), spec, options, steps: 0, ended })
    }

    /// Begins an episode, with the random numbers that this seed gives in the sandbox.
    pub fn reset(&mut self, seed: u64) {
        (self.game, self.steps) = (G::reset(&self.options.values, Start { seed, task: 0 }), 0);
        self.ended.fill(false);
    }

    /// The agents that act in the next step.
    pub fn turns(&self) -> Vec<usize> {
        (0..self.ended.len()).filter(|&agent| !self.ended[agent] && self.game.has_turn(agent)).collect()
    }

    /// Whether the episode has ended for every agent.
    pub fn is_over(&self) -> bool {
        !self.ended.contains(&false)
    }

    /// Takes a step, with a pair of an agent and its action for each agent of [`GameHarness::turns`].
    ///
    /// Returns each agent's outcome. One whose episode had already ended gets no reward and no flag.
    #[track_caller]
    pub fn step<A: Into<Value>>(&mut self, actions: impl IntoIterator<Item = (usize, A)>) -> Vec<Step> {
        assert!(!self.is_over(), "the episode is over: call `reset` first");
        let actions = BTreeMap::from_iter(actions.into_iter().map(|(agent, action)| (agent, action.into())));
        let (given, turns) = (Vec::from_iter(actions.keys().copied()), self.turns());
        assert!(given == turns, "it is the turn of the agents {turns:?}, not of {given:?}");
        let mut sides = Side::of_groups(&self.spec.groups, 1);
        for (Side { agents, rows, .. }, group) in sides.iter_mut().zip(&self.spec.groups) {
            let mut columns = vec![Vec::new(); group.action.len()];
            for agent in agents.clone() {
                let parts = match actions.get(&agent) {
                    Some(action) => self.seen(agent).encode(action),
                    None => group.action.iter().map(|part| vec![0; part.space.row_bytes()]).collect(),
                };
                columns.iter_mut().zip(parts).for_each(|(column, part)| column.extend(part));
            }
            rows.receive(&mut columns.iter());
        }
        let mut steps = vec![Step::reward(0.0); self.ended.len()];
        self.game.step(&self.options.values, Actions { sides: &sides, slot: 0 }, &mut steps);
        self.steps += 1;
        let timed_out = self.spec.time_limit.is_some_and(|limit| self.steps >= limit);
        for (agent, step) in steps.iter_mut().enumerate() {
            *step = if self.ended[agent] { Step::reward(0.0) } else { step.truncated(step.truncated || timed_out) };
            assert!((step.reward as f32).is_finite(), "the reward of agent {agent} is {}", step.reward);
            if step.terminated || step.truncated {
                self.ended[agent] = true;
                self.seen(agent);
            }
        }
        if self.is_over() {
            self.metrics();
        }
        steps
    }

    /// A part of what an agent sees now, in its space's type.
    #[track_caller]
    pub fn observation<T: Element>(&self, agent: usize, part: &str) -> Vec<T> {
        self.seen(agent).observation(part)
    }

    /// For a masked part of an agent's action: whether each choice is allowed now.
    #[track_caller]
    pub fn mask(&self, agent: usize, part: &str) -> Vec<bool> {
        self.seen(agent).mask(part)
    }

    /// The episode's metrics, by name. Sandlot reads them when the episode is over.
    #[track_caller]
    pub fn metrics(&self) -> BTreeMap<String, f32> {
        named_metrics(&self.spec.metrics, self.game.metrics())
    }

    /// Draws the game as it is now, if it has `render`.
    pub fn render(&self) -> Option<Canvas> {
        self.game.render(&self.options.values)
    }

    /// Changes a live option, as a schedule or a stage would.
    #[track_caller]
    pub fn set_live(&mut self, option: &str, value: f64) {
        self.options.set_live(option, value);
    }

    /// Saves the game and loads it again, as resuming a run does with `saves_state`.
    #[track_caller]
    pub fn save_and_load(&mut self)
    where
        G: Serialize + DeserializeOwned,
    {
        self.game = reloaded(&self.game);
    }

    #[track_caller]
    fn seen(&self, agent: usize) -> Seen<'_> {
        let group = self.spec.groups.iter().flat_map(|group| group.teams.iter().map(move |_| group)).nth(agent);
        let Some(group) = group else { panic!("there is no agent {agent}: the game has {}", self.ended.len()) };
        Seen::new(&group.observation, &group.action, |seen| self.game.observe(&self.options.values, agent, seen))
    }
}
