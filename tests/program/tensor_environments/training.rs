//! Training in tensor environments, with the step fused into the acting program and without.

use serde_json::Value;

use crate::cluster::train_with_remote_actors;
use crate::rig::{Desk, SMALL, listed, number, set};

/// The probe has randomness, masks, metrics, bytes and a part for the critic alone. This adds memory and a schedule.
fn probe() -> String {
    let flags = set(
        "env.bonus=[[0,0],[1k,1]] env.tasks=3 policy.size=4 algorithm.sequence=4 networks.value.plugin=mlp run.log_every=1",
    );
    format!("--env probe-tensor-env --policy gru {} {flags}", SMALL.split("--set policy").next().unwrap())
}

/// What a run has learned and logged, and whether each of its rollouts was fused.
fn outcome(flags: &str) -> ((Value, Vec<Value>), bool) {
    let desk = Desk::new();
    let output = desk.run(&format!("train {flags} --out run --json -vv")).ends(0, &[]);
    assert!(!output.stderr.contains("collected=false"), "{}", output.stderr);
    let (is_fused, mut rows) = (output.stderr.contains("fused rollout"), desk.rows("run", "train"));
    let is_shared = |key: &str| !key.contains("second") && !key.starts_with("wrappers.");
    rows.iter_mut().for_each(|row| row.as_object_mut().unwrap().retain(|key, _| is_shared(key)));
    ((output.json()["weights_sha256"].clone(), rows), is_fused)
}

#[test]
fn fused_rollouts_give_the_same_bits_as_single_steps() {
    let unchanged = listed("wrappers", &["scale-reward factor=1"]);
    let replay = set("run.envs=3 algorithm.warmup=64 policy.hidden=[8]");
    for flags in [
        format!("{} --steps 640", probe()),
        format!("--env tensor-cartpole {SMALL} --set run.envs=40 --steps 2k"),
        format!("--env tensor-cartpole --algorithm dqn --device cpu {replay} --steps 400"),
        format!("--env tensor-pendulum --algorithm sac --device cpu {replay} --set env.time_limit=9 --steps 200"),
        "--env tensor-cartpole --algorithm impala --device cpu --set pipeline.overlap=false --steps 4k".into(),
    ] {
        let (fused, is_fused) = outcome(&flags);
        assert!(is_fused && fused.1.iter().any(|row| row["mean_return"].is_number()), "{flags}");
        for apart in [&*unchanged, "--set run.log_calls=true"] {
            assert_eq!(outcome(&format!("{flags} {apart}")), (fused.clone(), false), "{flags} {apart}");
        }
    }
}

#[test]
fn threads_nodes_and_resuming_change_no_bit() {
    for flags in [probe(), format!("--env tensor-connect-four {SMALL}")] {
        let (desk, flags) = (Desk::new(), format!("{flags} --set run.envs=48"));
        let whole = desk.json(&format!("train {flags} --steps 1536 --set run.threads=1"));
        desk.json(&format!("train {flags} --steps 768 --set run.threads=3 --out run"));
        let resumed = desk.json("resume run --steps 1536 --set run.threads=2");
        for other in [resumed, train_with_remote_actors(&format!("{flags} --steps 1536"), 2)] {
            for key in ["weights_sha256", "episodes", "mean_return"] {
                assert_eq!(other[key], whole[key], "{flags}: {key}");
            }
        }
    }
}

#[test]
fn a_recipe_learns_what_the_component_rewards() {
    let desk = Desk::new();
    desk.json("train tensor-cartpole-ppo --device cpu --set eval.every=0 --out run");
    for env in ["tensor-cartpole", "cartpole"] {
        assert!(number(&desk.json(&format!("eval run --env {env} --episodes 20"))["mean_return"]) > 475.0, "{env}");
    }
}

#[test]
fn whole_episodes_and_preprocessing_work_as_with_a_component() {
    let desk = Desk::new();
    let episodes = desk.json("train --env tensor-cartpole --algorithm reinforce --device cpu --steps 2k");
    assert!(number(&episodes["episodes"]) > 0.0);
    let flags = set("preprocess.frame_stack=2 preprocess.action_repeat=3 env.time_limit=8");
    desk.json(&format!("train --env tensor-pendulum {SMALL} {flags} --steps 256 --out run"));
    assert_eq!(desk.json("eval run")["mean_length"], 3.0);
}
