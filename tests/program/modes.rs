//! Policies that tell learning from acting: batch normalisation and dropout.

use crate::rig::{Desk, SMALL, assert_close, set};
use crate::workshop::written;

const BOTH: &str = "--set policy.batch_norm=true --set policy.dropout=0.2";

/// The algorithm holds the formulas, and fails where one does not hold.
#[test]
fn only_the_application_that_is_trained_is_in_learning_mode() {
    let (algorithm, python) =
        (written("modes", "tests/plugins/modes.py"), written("stack-policy", "tests/plugins/stack_policy.py"));
    for (policy, device) in [("mlp", "cpu"), ("mlp", "gpu"), (python.as_str(), "cpu")] {
        for layer in [
            "policy.hidden=[3] policy.batch_norm=true",
            "policy.hidden=[256] policy.dropout=0.25 algorithm.dropout=0.25",
        ] {
            let flags = format!("--device {device} --steps 12 {}", set(&format!("{layer} run.envs=1 eval.every=0")));
            let run =
                Desk::new().json(&format!("train --env cartpole --algorithm {algorithm} --policy {policy} {flags}"));
            assert_eq!(run["updates"], 3);
        }
    }
}

#[test]
fn running_moments_survive_a_resume_and_any_number_of_threads() {
    let (desk, line) = (Desk::new(), format!("train --env cartpole {SMALL} {BOTH}"));
    desk.json(&format!("{line} --steps 128 --out run"));
    let (resumed, whole) =
        (desk.json("resume run --steps 256"), desk.json(&format!("{line} --steps 256 --set run.threads=1")));
    assert_eq!(resumed["weights_sha256"], whole["weights_sha256"]);
    let (half, last) = (desk.weights("run", 128), desk.weights("run", 256));
    for name in ["policy.batch_norm0.mean", "value.batch_norm0.variance"] {
        assert_ne!(half[name], last[name]);
    }
}

#[test]
fn target_networks_take_over_the_running_moments() {
    for (recipe, settings, [own, target]) in [
        ("cartpole-dqn", "algorithm.target_every=1", ["q", "target"]),
        ("pendulum-sac", "algorithm.tau=1", ["critic1", "target1"]),
    ] {
        let (desk, settings) = (Desk::new(), set(&format!("{settings} policy.hidden=[8] eval.every=0")));
        let run = desk.json(&format!("train {recipe} --device cpu --steps 1300 {BOTH} {settings} --out run"));
        let weights = desk.weights("run", run["steps"].as_u64().unwrap());
        let variance = |network: &str| &weights[&format!("{network}.batch_norm0.variance")];
        assert!(variance(own).iter().all(|&value| value != 1.0), "{recipe}");
        let expected = Vec::from_iter(variance(own).iter().map(|&value| f64::from(value)));
        assert_close(variance(target).iter().copied(), &expected, 1e-5, recipe);
    }
}
