//! Walk home along a line. Each step costs 1.

use sandlot_sdk::{Action, Environment, Observation, Result, Space, Spec, Start, Step, environment, options};
use serde::{Deserialize, Serialize};

options! {
    struct Options {
        /// How far from home a walk may start.
        reach: u32 = 10, 1..=1000;
    }
}

#[derive(Serialize, Deserialize)]
struct Walk {
    position: i32,
}

impl Environment for Walk {
    type Options = Options;

    fn spec(_: &Options) -> Result<Spec> {
        Ok(Spec::new(Space::unbounded(&[1]), Space::Discrete { n: 2 }).time_limit(50))
    }

    fn reset(options: &Options, start: Start) -> Self {
        let mut rng = start.rng();
        let side = if rng.chance(0.5) { 1 } else { -1 };
        Self { position: side * (1 + rng.below(options.reach) as i32) }
    }

    fn observe(&self, _: &Options, observation: &mut Observation) {
        observation.put(&[self.position as f32]);
    }

    fn step(&mut self, _: &Options, action: Action) -> Step {
        self.position += if action.choice() == 1 { 1 } else { -1 };
        Step::reward(-1.0).terminated(self.position == 0)
    }
}

environment!(Walk, saves_state);

#[cfg(test)]
mod tests {
    use sandlot_sdk::testing::{Harness, json};

    use super::*;

    #[test]
    fn a_walk_starts_within_reach() -> Result<()> {
        let mut walk = Harness::<Walk>::new(json!({ "reach": 3 }))?;
        for seed in 0..100 {
            walk.reset(seed);
            assert!((1.0..=3.0).contains(&walk.observation::<f32>("obs")[0].abs()));
        }
        Ok(())
    }

    #[test]
    fn a_walk_ends_at_home() -> Result<()> {
        let mut walk = Harness::<Walk>::new(json!({}))?;
        walk.episode.position = 2;
        assert_eq!(walk.step(0), Step::reward(-1.0));
        assert_eq!(walk.step(0), Step::reward(-1.0).terminated(true));
        Ok(())
    }
}
