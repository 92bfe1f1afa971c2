//! Tests of `sandlot_sdk::testing`. They are added to the Rust template, and run with it under `cargo test`.

use sandlot_sdk::testing::{GameHarness, Harness, json};
use sandlot_sdk::{
    Action, Actions, Canvas, Environment, Game, GameSpec, Goal, Group, Live, Observation, Part, Result, Space, Spec,
    Split, Start, Step, Task, options,
};
use serde::{Deserialize, Serialize};

options! {
    struct Options {
        /// The reward of each step.
        pay: Live = [(0, 1.0), (100, 2.0)], 0.0..=5.0;
        /// The entries that are observed. The space has one.
        width: u32 = 1, 1..=2;
        /// It has no effect.
        colour: String = "red", ["red", "blue"];
    }
}

#[derive(Serialize, Deserialize)]
struct Dice {
    task: usize,
    #[serde(skip)]
    last: (usize, f32),
}

impl Environment for Dice {
    type Options = Options;

    fn spec(_: &Options) -> Result<Spec> {
        let guess = Part::new("guess", Space::Discrete { n: 3 }).masked();
        let action = vec![guess, Part::new("bet", Space::between(&[0.0], &[0.1]))];
        let tasks = ["one", "other"].map(|id| Task::new(id, Split::Train, None)).into();
        let spec = Spec::of_parts(vec![Part::new("task", Space::unbounded(&[1]))], action);
        Ok(spec.time_limit(2).metrics(&["guess"]).tasks(tasks, Goal::Max))
    }

    fn reset(_: &Options, start: Start) -> Self {
        Self { task: start.task, last: (0, 0.0) }
    }

    fn observe(&self, options: &Options, observation: &mut Observation) {
        observation.put(&vec![self.task as f32; options.width as usize]);
        observation.mask(&[false, true, true]);
    }

    fn step(&mut self, options: &Options, action: Action) -> Step {
        self.last = (action.choice(), action.part(1).values::<f32>()[0]);
        Step::reward(options.pay.get())
    }

    fn metrics(&self) -> Vec<f32> {
        vec![self.last.0 as f32]
    }

    fn render(&self, _: &Options) -> Option<Canvas> {
        let mut canvas = Canvas::new(4, [0.0, 0.0], [2.0, 1.0]);
        canvas.rectangle([0.0, 0.5], [1.0, 1.0], Canvas::BLUE);
        Some(canvas)
    }
}

/// Two runners leave after one step and after two. The coach acts in the first step only, and stays to the time limit.
struct Relay(u32);

impl Game for Relay {
    type Options = ();

    fn spec((): &()) -> Result<GameSpec> {
        let spaces = |n| Spec::new(Space::unbounded(&[1]), Space::Discrete { n });
        let mut spec =
            GameSpec::new(vec![Group::new("runner", &[0, 1], spaces(3)), Group::new("coach", &[1], spaces(9))]);
        spec.time_limit = Some(3);
        Ok(spec)
    }

    fn reset((): &(), _: Start) -> Self {
        Self(0)
    }

    fn has_turn(&self, agent: usize) -> bool {
        agent < 2 || self.0 != 1
    }

    fn observe(&self, (): &(), agent: usize, observation: &mut Observation) {
        observation.put(&[agent as f32]);
    }

    fn step(&mut self, (): &(), actions: Actions, steps: &mut [Step]) {
        self.0 += 1;
        for (agent, step) in steps.iter_mut().enumerate() {
            *step = Step::reward(actions.of(agent).choice() as f64).terminated(agent < 2 && self.0 > agent as u32);
        }
    }
}

fn dice() -> Harness<Dice> {
    Harness::new(json!({})).unwrap()
}

#[test]
fn an_episode_has_its_task_actions_time_limit_metrics_and_picture() {
    let mut dice = dice();
    dice.reset_task(0, 1);
    assert_eq!((dice.observation::<f32>("task"), dice.mask("guess")), (vec![1.0], vec![false, true, true]));
    assert_eq!([0; 2].map(|_| dice.step(json!({ "guess": 2, "bet": [0.1] })).truncated), [false, true]);
    assert_eq!((dice.episode.last, dice.metrics()["guess"]), ((2, 0.1), 2.0));
    dice.save_and_load();
    assert_eq!((dice.episode.task, dice.episode.last), (1, (0, 0.0)));
    let canvas = dice.render().unwrap();
    assert_eq!((canvas.size(), canvas.pixel(1, 0), canvas.pixel(1, 1)), ([4, 2], Canvas::BLUE, Canvas::PAPER));
}

#[test]
fn live_options_belong_to_one_harness() {
    let mut all = [dice(), Harness::new(json!({ "pay": 3 })).unwrap(), dice()];
    all[2].set_live("pay", 4.0);
    assert_eq!(all.map(|mut dice| dice.step(json!({ "guess": 1, "bet": 0 })).reward), [1.0, 3.0, 4.0]);
}

#[test]
fn a_bad_option_is_refused_by_name() {
    for (name, value) in [("wdith", json!(1)), ("width", json!(3)), ("width", json!(1.5)), ("colour", json!("green"))] {
        let error = Harness::<Dice>::new(json!({ name: value })).err().unwrap();
        assert!(error.to_string().contains(&format!("`{name}`")), "{error}");
    }
}

#[test]
fn an_action_that_sandlot_would_never_give_is_refused() {
    for (guess, bet) in [(0.0, json!(0)), (3.0, json!(0)), (1.5, json!(0)), (1.0, json!([0.2])), (1.0, json!([0, 0]))] {
        let panic = std::panic::catch_unwind(|| dice().step(json!({ "guess": guess, "bet": bet }))).unwrap_err();
        assert!(panic.downcast_ref::<String>().unwrap().contains("it is masked, or outside"));
    }
}

#[test]
#[should_panic(expected = "the observation `task` has 2 values, where its space has 1")]
fn an_observation_that_does_not_fit_is_refused() {
    _ = Harness::<Dice>::new(json!({ "width": 2 }));
}

#[test]
fn a_games_agents_take_turns_and_leave_one_by_one() {
    let (mut relay, nothing) = (GameHarness::<Relay>::new(json!({})).unwrap(), Step::reward(0.0));
    assert_eq!((relay.turns(), relay.observation::<f32>(2, "obs")), (vec![0, 1, 2], vec![2.0]));
    let steps = relay.step([(0, 1), (1, 2), (2, 8)]);
    assert_eq!(steps, [Step::reward(1.0).terminated(true), Step::reward(2.0), Step::reward(8.0)]);
    assert_eq!(relay.step([(1, 1)]), [nothing, Step::reward(1.0).terminated(true), nothing]);
    assert!(!relay.is_over());
    assert_eq!(relay.step([(2, 5)]), [nothing, nothing, Step::reward(5.0).truncated(true)]);
    assert!(relay.is_over());
}

#[test]
#[should_panic(expected = "it is the turn of the agents [0, 1, 2], not of [0]")]
fn an_action_out_of_turn_is_refused() {
    GameHarness::<Relay>::new(json!({})).unwrap().step([(0, 1)]);
}
