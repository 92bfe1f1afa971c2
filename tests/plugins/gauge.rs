//! Uses all of the SDK, as gauge.py does its own.

use sandlot_sdk::{
    Action, Canvas, Dtype, Environment, Error, Goal, Live, Observation, Part, Result, Rng, Space, Spec, Split, Start,
    Step, Task, environment, options,
};
use serde::{Deserialize, Serialize};

options! {
    struct Options {
        /// The steps in an episode.
        length: u32 = 4, 1..=1000;
        ///
        pay: Live = 1.0;
        ///
        label: String = "plain";
        ///
        negate: bool = false;
        ///
        levels: String = "none", ["none", "two"];
    }
}

#[derive(Serialize, Deserialize)]
struct Gauge {
    rng: Rng,
    task: usize,
    steps: u32,
    dice: u32,
    last: [f32; 4],
    letters: f32,
}

impl Environment for Gauge {
    type Options = Options;

    fn spec(options: &Options) -> Result<Spec> {
        if options.length == 13 {
            return Err(Error::new("13 is unlucky").in_option("length"));
        }
        let mut seen = Part::features("seen", &["one", "several", "switches", "dial"]);
        seen.space = Space::between(&[-99.0; 4], &[99.0, 98.0, 97.0, 96.0]);
        let picture = Space::Box { dtype: Dtype::U8, shape: vec![2, 2, 1], low: vec![None], high: vec![None] };
        let observation =
            vec![seen, Part::new("picture", picture), Part::new("dice", Space::Discrete { n: 100 }).critic_only()];
        let action = vec![
            Part::new("one", Space::Discrete { n: 3 }).masked(),
            Part::new("several", Space::MultiDiscrete { sizes: vec![2, 3] }),
            Part::new("switches", Space::MultiBinary { n: 2 }),
            Part::new("dial", Space::between(&[0.0], &[1.0])),
        ];
        let spec = Spec::of_parts(observation, action).time_limit(6).metrics(&["letters"]);
        let tasks = vec![Task::new("easy", Split::Train, Some(0.0)), Task::new("hard", Split::Test, None)];
        Ok(if options.levels == "two" { spec.tasks(tasks, Goal::Min) } else { spec })
    }

    fn reset(options: &Options, start: Start) -> Self {
        let mut rng = start.rng();
        let letters = options.label.len() as f32;
        Self { dice: rng.below(100), rng, task: start.task, steps: 0, last: [0.0; 4], letters }
    }

    fn observe(&self, _: &Options, observation: &mut Observation) {
        observation.put(&self.last);
        observation.put(&[self.steps as u8, 1, 2, 255]);
        observation.put(&[self.dice as i32]);
        observation.mask(&[0, 1, 2].map(|choice| choice != self.steps % 3));
    }

    fn step(&mut self, options: &Options, action: Action) -> Step {
        let [several, switches] = [1, 2].map(|part| action.part(part).values::<i32>());
        let dial = action.part(3).values::<f32>()[0];
        self.last = [action.choice() as f32, several[1] as f32, (switches[0] + switches[1]) as f32, dial];
        (self.steps, self.dice) = (self.steps + 1, self.rng.below(100));
        if options.label == "raise" {
            stumble();
        }
        let pay = if options.negate { -options.pay.get() } else { options.pay.get() };
        Step::reward(self.task as f64 + pay).terminated(self.steps == options.length)
    }

    fn render(&self, _: &Options) -> Option<Canvas> {
        let (mut canvas, steps) = (Canvas::new(24, [-1.0, 0.0], [5.0, 4.0]), f64::from(self.steps));
        canvas.rectangle([-2.0, 0.0], [steps, 1.0], Canvas::INK);
        canvas.disc([steps, 3.0], 1.1, Canvas::BLUE);
        canvas.line([0.0, 1.0], [4.0, steps], 0.6, Canvas::ORANGE);
        canvas.polygon(&[[-1.0, 4.0], [1.0, 3.0], [0.0, 1.4]], Canvas::INK);
        Some(canvas)
    }

    fn metrics(&self) -> Vec<f32> {
        vec![self.letters]
    }
}

#[inline(never)]
fn stumble() {
    println!("about to stumble");
    panic!("missing");
}

environment!(Gauge, saves_state);
