//! A planted problem, modelled on choosing which expressions a compiler keeps in registers. Each pick changes a task's cost by a fixed
//! linear function of its features, so the best policy is known: pick just those that lower it.

use sandlot_sdk::{
    Action, Canvas, Environment, Goal, Observation, Result, Rng, Spec, Split, Start, Step, Task, environment, options,
};
use serde::{Deserialize, Serialize};

const FEATURES: [&str; 5] = ["uses", "cost", "pressure", "size", "noise"];
/// What a pick saves for each feature, and what it costs whatever they are.
const WEIGHTS: [f32; 5] = [6.0, 4.0, -5.0, -2.0, 0.0];
const OVERHEAD: f32 = 1.0;
/// The most that one can save. A task starts at this cost for each candidate that it has, so its cost stays positive.
const MOST_SAVED: f32 = 16.0;

options! {
    struct Options {
        /// How many there are. Every fourth is held out.
        tasks: u32 = 200, 1..=100_000;
        /// The most candidates in one.
        candidates: u32 = 6, 1..=64;
    }
}

#[derive(Serialize, Deserialize)]
struct Shortlist {
    left: Vec<[f32; 5]>,
    cost: f32,
    /// The cost under the heuristic that is to be beaten, which picks whatever is used much.
    baseline: f32,
    had_none: bool,
}

fn saving(candidate: &[f32; 5]) -> f32 {
    candidate.iter().zip(WEIGHTS).map(|(feature, weight)| feature * weight).sum::<f32>() - OVERHEAD
}

impl Shortlist {
    fn new(options: &Options, task: usize) -> Self {
        let mut rng = Rng::new(task as u64);
        let count = rng.below(options.candidates + 1);
        let left = Vec::from_iter((0..count).map(|_| [(); 5].map(|()| rng.uniform(-1.0..1.0) as f32)));
        let cost = MOST_SAVED * count as f32 + 1.0;
        let baseline =
            left.iter().filter(|candidate| candidate[0] > 0.0).fold(cost, |cost, candidate| cost - saving(candidate));
        Self { left, cost, baseline, had_none: count == 0 }
    }
}

impl Environment for Shortlist {
    type Options = Options;
    const ABILITIES: &[&str] = &["deterministic"];

    fn spec(options: &Options) -> Result<Spec> {
        let task = |number: usize| {
            let split = if number % 4 == 3 { Split::Test } else { Split::Train };
            Task::new(&format!("task-{number}"), split, Some(rounded(Self::new(options, number).baseline)))
        };
        let tasks = (0..options.tasks as usize).map(task).collect();
        Ok(Spec::candidates(options.candidates, &FEATURES).tasks(tasks, Goal::Min).metrics(&["score", "over_at_reset"]))
    }

    fn reset(options: &Options, start: Start) -> Self {
        Self::new(options, start.task)
    }

    fn observe(&self, options: &Options, observation: &mut Observation) {
        observation.candidates(options.candidates as usize, &self.left);
    }

    fn step(&mut self, _: &Options, action: Action) -> Step {
        if action.choice() < self.left.len() {
            self.cost -= saving(&self.left.remove(action.choice()));
            return Step::reward(0.0);
        }
        Step::reward((self.baseline / self.cost).ln().into()).terminated(true)
    }

    fn metrics(&self) -> Vec<f32> {
        vec![rounded(self.cost), self.had_none.into()]
    }

    /// A bar for what each candidate that is left would save.
    fn render(&self, options: &Options) -> Option<Canvas> {
        let width = f64::from(options.candidates);
        let mut canvas = Canvas::new(320, [0.0, -0.3 * width], [width, 0.3 * width]);
        for (place, saved) in (0..).map(f64::from).zip(self.left.iter().map(saving)) {
            let colour = if saved > 0.0 { Canvas::BLUE } else { Canvas::ORANGE };
            canvas.rectangle([place + 0.1, 0.0], [place + 0.9, f64::from(saved) * width / 60.0], colour);
        }
        canvas.line([0.0, 0.0], [width, 0.0], width / 160.0, Canvas::INK);
        Some(canvas)
    }
}

/// So that the order of the picks cannot show in a score.
fn rounded(cost: f32) -> f32 {
    (cost * 100.0).round() / 100.0
}

environment!(Shortlist, saves_state);
