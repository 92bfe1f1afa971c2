//! The game of tally.py.

use sandlot_sdk::{Actions, Game, GameSpec, Group, Observation, Part, Result, Space, Spec, Start, Step, game};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Tally {
    steps: usize,
    total: usize,
}

impl Game for Tally {
    type Options = ();
    const ABILITIES: &[&str] = &["deterministic"];

    fn spec((): &()) -> Result<GameSpec> {
        let action = Part::new("action", Space::Discrete { n: 3 }).masked();
        let runner = Spec::of_parts(vec![Part::new("obs", Space::unbounded(&[2]))], vec![action]);
        let judge = Spec::new(Space::Discrete { n: 8 }, Space::between(&[0.0], &[1.0]));
        let mut spec = GameSpec::new(vec![Group::new("runner", &[0, 1], runner), Group::new("judge", &[1], judge)]);
        (spec.time_limit, spec.metrics) = (Some(7), vec!["total".into()]);
        Ok(spec)
    }

    fn reset((): &(), _: Start) -> Self {
        Self { steps: 0, total: 0 }
    }

    fn has_turn(&self, agent: usize) -> bool {
        if agent == 2 { self.steps % 3 == 0 } else { self.total >= 5 || self.steps % 2 == agent }
    }

    fn observe(&self, (): &(), agent: usize, observation: &mut Observation) {
        if agent == 2 {
            return observation.put(&[self.steps as i32]);
        }
        observation.put(&[agent as f32, self.total as f32]);
        observation.mask(&[0, 1, 2].map(|choice| choice != self.steps % 3));
    }

    fn step(&mut self, (): &(), actions: Actions, steps: &mut [Step]) {
        let choice = actions.of(if self.total >= 5 { 1 } else { self.steps % 2 }).choice();
        let verdict = if self.has_turn(2) { actions.of(2).values::<f32>()[0] } else { 0.0 };
        (self.steps, self.total) = (self.steps + 1, self.total + choice + usize::from(verdict > 0.5));
        steps[0] = Step::reward(verdict.into()).terminated(self.total >= 5);
        steps[1] = Step::reward(choice as f64).terminated(self.total >= 11);
        steps[2] = Step::reward(-1.0).terminated(self.total >= 11);
    }

    fn metrics(&self) -> Vec<f32> {
        vec![self.total as f32]
    }
}

game!(Tally, saves_state);
