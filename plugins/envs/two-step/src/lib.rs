//! The game of two steps from the QMIX paper (Rashid et al., 2018), whose best play no sum of two agents' values finds.
//!
//! The first agent chooses one of two matrix games, which both then play. One pays 7 whatever they do. The other pays
//! 8 if both take their second action, but 0 or 1 otherwise.

use sandlot_sdk::{Actions, Canvas, Game, GameSpec, Group, Observation, Part, Result, Space, Spec, Start, Step, game};
use serde::{Deserialize, Serialize};

const RISKY_PAYOFFS: [[f64; 2]; 2] = [[0.0, 1.0], [1.0, 8.0]];

#[derive(Clone, Copy, Serialize, Deserialize)]
enum TwoStep {
    Choosing,
    Safe,
    Risky,
}

impl Game for TwoStep {
    type Options = ();
    const ABILITIES: &[&str] = &["deterministic"];

    fn spec((): &()) -> Result<GameSpec> {
        let observation =
            vec![Part::new("stage", Space::Discrete { n: 3 }), Part::new("agent", Space::Discrete { n: 2 })];
        let spaces = Spec::of_parts(observation, vec![Part::new("action", Space::Discrete { n: 2 })]);
        Ok(GameSpec::new(vec![Group::new("agent", &[0, 0], spaces)]))
    }

    fn reset((): &(), _: Start) -> Self {
        Self::Choosing
    }

    fn observe(&self, (): &(), agent: usize, observation: &mut Observation) {
        observation.put(&[*self as i32]);
        observation.put(&[agent as i32]);
    }

    fn step(&mut self, (): &(), actions: Actions, steps: &mut [Step]) {
        let [first, second] = [0, 1].map(|agent| actions.of(agent).choice());
        match self {
            Self::Choosing => *self = [Self::Safe, Self::Risky][first],
            Self::Safe => steps.fill(Step::reward(7.0).terminated(true)),
            Self::Risky => steps.fill(Step::reward(RISKY_PAYOFFS[first][second]).terminated(true)),
        }
    }

    /// The three stages as a tree, with the present one marked.
    fn render(&self, (): &()) -> Option<Canvas> {
        const PLACES: [[f64; 2]; 3] = [[2.0, 2.2], [1.0, 0.8], [3.0, 0.8]];
        let mut canvas = Canvas::new(240, [0.0, 0.0], [4.0, 3.0]);
        for place in PLACES {
            canvas.line(PLACES[0], place, 0.05, Canvas::INK);
            canvas.disc(place, 0.3, Canvas::INK);
        }
        canvas.disc(PLACES[*self as usize], 0.4, Canvas::BLUE);
        Some(canvas)
    }
}

game!(TwoStep, saves_state);
