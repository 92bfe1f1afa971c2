//! A noisy walk with every kind of part, whose option `fault` breaks the contract in one way.

use sandlot_sdk::{
    Goal, Init, Live, Part, Result, Space, Spec, Split, Task, Tensor, TensorEnvironment, TensorStart, TensorStep,
    TensorView, Variable, draw, options, tensor_environment, tensor_state,
};

options! {
    struct Options {
        /// What is added to each reward.
        bonus: Live = 0.0;
        /// The steps after which an episode is truncated; 0 for never.
        time_limit: u32 = 7;
        /// The number of tasks.
        tasks: u32 = 0;
        /// The rounds of a loop in which `reset` draws its noise; 0 for no loop.
        rounds: u32 = 0;
        /// How it breaks the contract. Faults in values come with an episode's third step.
        fault: String = "none", ["none", "nan", "reward", "byte", "mask", "shape", "state", "pool", "variable"];
    }
}

tensor_state! {
    struct Walk { position, steps, task, noise }
}

impl Walk {
    /// `wrong` from the third step on if this is the chosen fault, and otherwise `right`.
    fn spoil(&self, options: &Options, fault: &str, right: Tensor, wrong: impl Into<Tensor>) -> Tensor {
        if options.fault == fault { self.steps.less(3.0).select(right, wrong) } else { right }
    }
}

impl TensorEnvironment for Walk {
    type Options = Options;

    fn spec(options: &Options) -> Result<Spec> {
        let observation = vec![
            Part::new("numbers", Space::unbounded(&[6])),
            Part::new("steps", Space::Discrete { n: 1000 }),
            Part::new("pixels", Space::image(1, 2, 1)),
            Part::new("secret", Space::unbounded(&[1])).critic_only(),
        ];
        let action =
            vec![Part::new("way", Space::Discrete { n: 3 }).masked(), Part::new("size", Space::within(&[1.0]))];
        let tasks = (0..options.tasks).map(|task| Task::new(&format!("task-{task}"), Split::Train, None)).collect();
        let spec = Spec::of_parts(observation, action).metrics(&["distance", "invalid"]).tasks(tasks, Goal::Max);
        Ok(spec.time_limit(options.time_limit))
    }

    fn reset(options: &Options, start: TensorStart) -> Self {
        if options.fault == "variable" {
            Variable::statistic("count", &[], Init::Fill(0.0));
        }
        let ones = Tensor::constant(&[2], &[1.0, 1.0]);
        let noise = match options.rounds {
            0 => draw::uniform(0.0, ones),
            rounds => Tensor::iterate(rounds, &[ones], |_, _| vec![draw::uniform(0.0, ones)])[0],
        };
        Self { position: draw::normal(0.0, 1.0), steps: 0.0.into(), task: start.task, noise }
    }

    /// The numbers are the position, the task, two of the last reset's or step's draws, a draw of its own, and the bonus.
    fn observe(&self, options: &Options, view: &mut TensorView) {
        let position = self.spoil(options, "nan", self.position, (-self.steps).sqrt());
        let task = if options.fault == "shape" { self.noise } else { self.task };
        view.put(&[position, task, self.noise, draw::uniform(0.0, 1.0), options.bonus.tensor()]);
        view.put(&[self.steps.min(999.0)]);
        view.put(&[self.spoil(options, "byte", (self.noise * 256.0).floor(), 256.0)]);
        view.put(&[self.position]);
        let allowed = self.spoil(options, "mask", 1.0.into(), 0.0);
        view.mask(&[allowed * 5.0, allowed * self.position.less(0.0), allowed * (-self.position).less(0.0)]);
    }

    fn step(&mut self, options: &Options, action: &[Tensor]) -> TensorStep {
        let way = Tensor::constant(&[3], &[0.0, -1.0, 1.0]).take(action[0]);
        self.noise = draw::uniform(0.0, Tensor::constant(&[2], &[1.0, 1.0]));
        self.position += way * action[1].reshape(&[]).abs() + draw::normal(0.0, 0.1);
        self.steps += 1.0;
        match &*options.fault {
            "state" => self.task = self.noise,
            "pool" => self.position = self.position - self.position.mean(),
            _ => {}
        }
        let reward = self.spoil(options, "reward", options.bonus.tensor() - self.position.abs(), f64::INFINITY);
        TensorStep::reward(reward).terminated(Tensor::from(2.5).less(self.position.abs())).truncated(draw::chance(0.05))
    }

    fn metrics(&self, _: &Options) -> Vec<Tensor> {
        vec![self.position.abs(), self.task.equal(1.0)]
    }
}

tensor_environment!(Walk);
