//! PPO in Python, and an algorithm that is built on it.

use sandlot_tensor::{Device, Team};
use serde_json::Value;

use crate::rig::{Desk, number, set};
use crate::updates::{assert_matches_reference, assert_matches_reference_on};
use crate::workshop::{generated, written};

fn ppo() -> String {
    generated("--from ppo --lang python")
}

/// The Rust one is held to the same references.
#[test]
fn it_makes_the_same_update_as_the_rust_one() {
    let mut cases: Vec<Value> = serde_json::from_str(include_str!("../reference/ppo.json")).unwrap();
    cases
        .iter_mut()
        .for_each(|case| case["config"].as_array_mut().unwrap().push(format!("algorithm.plugin={}", ppo()).into()));
    // A GPU runs whatever graph it is given, so one case is enough there.
    assert_matches_reference(&Value::from(&cases[..1]).to_string());
    assert_matches_reference_on(&Device::Cpu(Team::new(1)), &cases);

    for env in ["pendulum", "probe-env --set env.task=match --set env.masked=true", "connect-four --policy gru"] {
        let weights = |algorithm: &str| {
            let (desk, small) =
                (Desk::new(), set("run.envs=4 algorithm.rollout=16 algorithm.epochs=2 algorithm.minibatch=32"));
            desk.json(&format!("train --env {env} --algorithm {algorithm} {small} --device cpu --steps 128 --out run"));
            desk.weights("run", 128)
        };
        let (rust, python) = (weights("ppo"), weights(&ppo()));
        assert!(rust.keys().eq(python.keys()));
        assert!(
            rust.values()
                .flatten()
                .zip(python.values().flatten())
                .all(|(a, b)| (a - b).abs() <= 1e-5 * a.abs().max(1.0)),
            "{env}"
        );
    }
}

#[test]
fn it_learns_cartpole_on_both_back_ends() {
    for device in ["cpu", "gpu"] {
        let flags = set("eval.every=4k eval.episodes=20 eval.stop_at=475");
        let run = Desk::new().json(&format!("train cartpole-ppo --algorithm {} --device {device} {flags}", ppo()));
        assert!(run["ending"] == "score", "{run}");
    }
}

#[test]
fn an_example_adds_random_network_distillation() {
    let (desk, rnd) = (Desk::new(), written("ppo-rnd", "plugins/examples/ppo-rnd/plugin.py"));
    assert_eq!(desk.json(&format!("plugin check {rnd}"))["ok"], true);
    let run = desk.json(&format!("train --env mountain-car --algorithm {rnd} --device cpu --steps 40k --out run"));
    let (first, last) = (desk.weights("run", 0), desk.weights("run", run["steps"].as_u64().unwrap()));
    for name in
        ["target.layer0.weight", "predictor.layer0.weight", "value.curiosity.weight", "seen.mean", "bonus.variance"]
    {
        assert_eq!(first[name] == last[name], name.starts_with("target"), "{name}");
    }
    let novelty = Vec::from_iter(desk.rows("run", "train").iter().map(|row| number(&row["novelty"])));
    assert!(novelty[novelty.len() - 1] < novelty[0] / 10.0, "{novelty:?}");
}
