//! Games for the tests. Agents get their turns at random, and each leaves the episode at a time of its own.

use sandlot_sdk::{
    Actions, Game, GameSpec, Group, Observation, Part, Result, Rng, Space, Spec, Start, Step, game, options,
};
use serde::{Deserialize, Serialize};

options! {
    struct Options {
        /// `counting` shows the episode, the agent, the step and its last action, and pays 1 for every step. `cues` shows
        /// a picture, and fines the group `left` unless it names that, and the group `right` unless it names the opposite.
        task: String = "counting", ["counting", "cues"];
        /// Gives the group `right` a fifth action.
        unlike: bool = false;
        /// Makes the second agent's observation NaN.
        nan: bool = false;
        /// Gives every agent a turn in every step.
        together: bool = false;
        /// Puts all the agents on one team.
        one_team: bool = false;
    }
}

/// Two of `left`, on teams 0 and 1, and one of `right`, on team 1.
const AGENTS: usize = 3;
const TIME_LIMIT: u32 = 7;

#[derive(Serialize, Deserialize)]
struct Probe {
    rng: Rng,
    id: u32,
    step: u32,
    lives: [u32; AGENTS],
    turns: [bool; AGENTS],
    cues: [u32; AGENTS],
    last_actions: [f32; AGENTS],
}

impl Probe {
    fn deal(&mut self, options: &Options) {
        self.turns = [0; AGENTS].map(|_| self.rng.chance(0.6) || options.together);
        self.cues = [0; AGENTS].map(|_| self.rng.below(4));
    }
}

impl Game for Probe {
    type Options = Options;

    fn spec(options: &Options) -> Result<GameSpec> {
        let seen = if options.task == "cues" { Space::image(4, 3, 1) } else { Space::unbounded(&[4]) };
        let spaces = |n| {
            Spec::of_parts(
                vec![Part::new("obs", seen.clone())],
                vec![Part::new("action", Space::Discrete { n }).masked()],
            )
        };
        let groups = vec![
            Group::new("left", &[u32::from(options.one_team), 1], spaces(4)),
            Group::new("right", &[1], spaces(4 + u32::from(options.unlike))),
        ];
        let mut spec = GameSpec::new(groups);
        (spec.time_limit, spec.metrics) = (Some(TIME_LIMIT), vec!["last_step".into()]);
        Ok(spec)
    }

    fn reset(options: &Options, start: Start) -> Self {
        let mut rng = start.rng();
        let (id, lives) = (rng.below(1 << 24), [0; AGENTS].map(|_| 1 + rng.below(TIME_LIMIT + 2)));
        let mut probe =
            Self { rng, id, step: 0, lives, turns: [false; AGENTS], cues: [0; AGENTS], last_actions: [-1.0; AGENTS] };
        probe.deal(options);
        probe
    }

    fn has_turn(&self, agent: usize) -> bool {
        self.turns[agent]
    }

    fn observe(&self, options: &Options, agent: usize, observation: &mut Observation) {
        let number = if options.nan && agent == 1 { f32::NAN } else { agent as f32 };
        if options.task == "cues" {
            observation
                .put(&Vec::from_iter((0..12).map(|pixel| if pixel / 3 == self.cues[agent] { 255u8 } else { 0 })));
        } else {
            observation.put(&[self.id as f32, number, self.step as f32, self.last_actions[agent]]);
        }
        let choices = 4 + u32::from(options.unlike && agent == 2);
        observation.mask(&Vec::from_iter((0..choices).map(|choice| choice != (self.cues[agent] + 1) % 4)));
    }

    fn step(&mut self, options: &Options, actions: Actions, steps: &mut [Step]) {
        for agent in (0..AGENTS).filter(|&agent| self.step < self.lives[agent]) {
            let mut named = false;
            if self.turns[agent] {
                let choice = actions.of(agent).choice() as u32;
                assert!(choice != (self.cues[agent] + 1) % 4, "a masked action was chosen");
                named = choice == (self.cues[agent] + if agent == 2 { 2 } else { 0 }) % 4;
                self.last_actions[agent] = choice as f32;
                // So that what one agent does matters to the others.
                (0..choice).for_each(|_| _ = self.rng.below(2));
            }
            let reward = if options.task == "cues" { f64::from(named) - f64::from(self.turns[agent]) } else { 1.0 };
            steps[agent] = Step::reward(reward).terminated(self.step + 1 == self.lives[agent]);
        }
        self.step += 1;
        self.deal(options);
    }

    fn metrics(&self) -> Vec<f32> {
        vec![self.step as f32]
    }
}

game!(Probe, saves_state);
