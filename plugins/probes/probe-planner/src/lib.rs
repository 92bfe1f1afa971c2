//! Searches two steps ahead with the environment's own rules, and learns nothing.
//!
//! It takes the action whose reward, less the best reward that an opponent can answer with, is greatest. Each update
//! reports how far the model's steps from the stored states are from what the environment really did.

use sandlot_sdk::{
    Acting, Algorithm, Context, Data, Learner, Model, Program, Result, Shape, Tensor, algorithm, draw, options,
};

options! {
    struct Options {
        /// How it misuses the model.
        fault: String = "none", ["none", "state", "action", "agent"];
    }
}

struct Planner {
    compare: Program,
}

/// A vector with the `value` of each choice in a state, which is very low for a choice that is masked.
fn of_choices(model: &Model, state: Tensor, choices: u32, value: impl Fn(Tensor) -> Tensor) -> Tensor {
    let values = Vec::from_iter((0..choices).map(|choice| value(f64::from(choice).into()).reshape(&[1])));
    let values = Tensor::concat(&values, 0);
    model.masks(state, 0).first().map_or(values, |mask| mask.select(values, -100.0))
}

impl Algorithm for Planner {
    type Options = Options;
    const ABILITIES: &[&str] = &["discrete", "masks", "agents", "model"];

    fn setup(options: Options, context: &Context) -> Result<Self> {
        let (model, acting, part) = (Model::of_environment(), Acting::program(), &context.spec.action[0]);
        let (state, choices) = (model.state(*acting), part.space.choices());
        match &*options.fault {
            "state" => _ = model.turns(state.slice(0, 0, 1)),
            "action" => _ = model.step(state, &[state]),
            "agent" => _ = model.observe(state, 9),
            _ => {}
        }
        let movers_reward = |state: Tensor, choice: Tensor| {
            let step = model.step(state, &[choice]);
            ((step.rewards * model.turns(state)).sum_along(0), step)
        };
        let values = of_choices(&model, state, choices, |choice| {
            let (reward, step) = movers_reward(state, choice);
            let answers = of_choices(&model, step.state, choices, |answer| movers_reward(step.state, answer).0);
            reward - 0.5 * step.terminated.max_along(0).select(0.0, answers.max_along(0))
        });
        let ties = Tensor::full(0.01, &Shape { dims: vec![choices], ..values.shape() });
        let best = (values + draw::uniform(0.0, ties)).argmax();
        acting.act(&part.name, best, best);

        let compare = Program::over_batch("compare");
        let (before, seen) = (model.state(compare), compare.read_parts("obs", &context.spec.observation)[0]);
        let distance = |a: Tensor, b: Tensor| (a - b).abs().flatten().max_along(0).greatest();
        let movers_view = (0..model.teams.len()).fold(Tensor::from(0.0), |sum, agent| {
            sum + model.observe(before, agent)[0] * model.turns(before).take(agent as f64)
        });
        compare.report("observation_error", distance(movers_view, seen));
        if model.teams.len() == 1 {
            let step = model.step(before, &compare.read_parts("action", &context.spec.action));
            compare.report("state_error", distance(step.state, model.next_state(compare)));
            compare.report("reward_error", distance(step.rewards, compare.read("reward")));
            compare.report("terminated_error", distance(step.terminated, compare.read("terminated")));
            compare.report("truncated_error", distance(step.truncated, compare.read("truncated")));
            compare.report("endings", (step.terminated + step.truncated).sum_along(0).sum());
        }
        Ok(Self { compare })
    }

    fn data(&self) -> Data {
        Data::Rollout { steps: 32 }
    }

    fn update(&mut self, learner: &Learner) -> Result<()> {
        learner.run(self.compare);
        Ok(())
    }
}

algorithm!(Planner);
