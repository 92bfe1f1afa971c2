//! An algorithm that records a tensor environment's rules itself.

use crate::rig::{Desk, listed, number, set};

const PLANNER: &str = "train --algorithm probe-planner --device cpu --set run.envs=8 --set run.log_every=1 --steps 512";

#[test]
fn the_model_takes_the_steps_that_the_environment_took() {
    let desk = Desk::new();
    for (run, flags) in [("fused", ""), ("apart", "--set run.log_calls=true")] {
        desk.json(&format!("{PLANNER} --env tensor-cartpole --set env.time_limit=20 {flags} --out {run}"));
        for row in desk.rows(run, "train") {
            let errors = ["observation", "state", "reward", "terminated", "truncated"];
            assert_eq!(errors.map(|name| number(&row[format!("{name}_error")])), [0.0; 5], "{row}");
            assert!(number(&row["endings"]) >= 8.0, "{row}");
        }
    }
}

/// The blocker takes a win in one and blocks a loss in one, which is just what a search of two steps finds.
#[test]
fn a_search_of_two_steps_in_a_game_is_as_strong_as_the_blocker() {
    let desk = Desk::new();
    desk.json(&format!("{PLANNER} --env tensor-connect-four --out run"));
    assert!(desk.rows("run", "train").iter().all(|row| row["observation_error"] == 0.0));
    let against =
        |opponent| number(&desk.json(&format!("eval run --opponent {opponent} --episodes 200"))["mean_return"]);
    assert!(against("random") > 0.85 && against("connect-four-blocker") > -0.15);
}

#[test]
fn a_model_that_cannot_be_had_or_is_misused_is_refused() {
    let wrapper = listed("wrappers", &["scale-reward factor=2"]);
    for (env, flags, phrase) in [
        ("cartpole", String::new(), "which environment `cartpole` has not recorded as tensor math"),
        ("tensor-cartpole", wrapper, "which do not include `wrappers`"),
        ("tensor-cartpole", set("preprocess.action_repeat=2"), "which do not include `preprocess`"),
        ("tensor-cartpole", set("eval.env.plugin=cartpole"), "evaluation needs the same environment"),
        ("tensor-cartpole", set("algorithm.fault=state"), "has rows of [5], and this is [batch, 1]"),
        (
            "tensor-cartpole",
            set("algorithm.fault=action"),
            "the action `action` has rows of [], and this is [batch, 5]",
        ),
        ("tensor-cartpole", set("algorithm.fault=agent"), "there is no agent 9 among 1"),
    ] {
        Desk::new().run(&format!("{PLANNER} --env {env} {flags}")).ends(2, &[phrase]);
    }
}
