//! Runs whose rollouts and replay stay on the learner's GPU.

use serde_json::Value;

use crate::rig::{Desk, assert_close, number, set};

const STAYS: &str = "the rollouts stay on it";
/// The probe has randomness, masks, metrics, bytes, a live option and a part for the critic alone.
const PROBE: &str = "env.plugin=probe-tensor-env run.envs=5 algorithm.rollout=4 algorithm.epochs=1";

fn train(desk: &Desk, settings: &str, flags: &str, phrases: &[&str]) -> Value {
    desk.run(&format!("train {} {flags} --json", set(settings))).ends(0, phrases).json()
}

/// A run's training rows, without their times.
fn figures(desk: &Desk, run: &str) -> Vec<(String, f64)> {
    let of_row = |row: Value| {
        let all = row.as_object().unwrap().iter().filter(|(key, _)| !key.contains("second"));
        Vec::from_iter(all.filter_map(|(key, value)| Some((format!("{key} at {}", row["step"]), value.as_f64()?))))
    };
    desk.rows(run, "train").into_iter().flat_map(of_row).collect()
}

/// Trains for some steps on the CPU, on the GPU, and with a stop half-way on each device or on both.
fn assert_like_the_cpu(settings: &str, steps: u64) {
    let (desk, settings) = (Desk::new(), format!("{settings} run.log_every={} eval.episodes=3", steps / 4));
    let weights = |run| Vec::from_iter(desk.weights(run, steps).into_values().flatten().map(f64::from));
    let cpu = train(&desk, &settings, &format!("--device cpu --steps {steps} --out cpu"), &[]);
    let gpu = train(&desk, &settings, &format!("--device gpu --steps {steps} --out gpu"), &[STAYS]);
    assert!(number(&cpu["episodes"]) > 0.0 && gpu["episodes"] == cpu["episodes"], "{gpu} {cpu}");
    assert_close([number(&gpu["eval_return"])], &[number(&cpu["eval_return"])], 1e-2, "the evaluation");
    assert_close(weights("gpu"), &weights("cpu"), 2e-4, "the weights");
    let [found, expected] = ["gpu", "cpu"].map(|run| figures(&desk, run));
    assert_eq!(found.len(), expected.len());
    for ((name, found), (_, expected)) in found.into_iter().zip(expected) {
        assert_close([found], &[expected], 2e-3 * expected.abs().max(1.0), &name);
    }

    for (run, first, second) in [("same", "gpu", "gpu"), ("leaves", "gpu", "cpu"), ("enters", "cpu", "gpu")] {
        train(&desk, &settings, &format!("--device {first} --steps {} --out {run}", steps / 2), &[]);
        let resumed = desk.json(&format!("resume {run} --steps {steps} --device {second}"));
        assert_eq!(resumed["episodes"], cpu["episodes"], "{run}");
        assert_close(weights(run), &weights("cpu"), 2e-4, run);
        assert!(first != second || resumed["weights_sha256"] == gpu["weights_sha256"]);
    }
    assert_eq!(figures(&desk, "same"), figures(&desk, "gpu"));
}

#[test]
fn a_recurrent_policy_plays_learns_and_resumes_as_on_the_cpu() {
    let memory =
        "policy.plugin=gru policy.size=3 algorithm.sequence=2 networks.value.plugin=mlp networks.value.hidden=[]";
    assert_like_the_cpu(&format!("{PROBE} {memory} env.bonus=[[0,0],[160,1]]"), 160);
}

/// Each replay is overwritten several times.
#[test]
fn a_replay_gives_the_batches_that_it_gives_on_the_cpu() {
    let replay =
        "run.envs=3 algorithm.replay=48 algorithm.warmup=24 algorithm.minibatch=8 policy.hidden=[] env.time_limit=9";
    let dqn = "algorithm.plugin=dqn algorithm.priority_exponent=0.6 algorithm.rollout=2";
    assert_like_the_cpu(&format!("env.plugin=tensor-cartpole {dqn} {replay}"), 240);
    assert_like_the_cpu(&format!("env.plugin=tensor-pendulum algorithm.plugin=sac {replay}"), 120);
}

#[test]
fn a_step_takes_two_dispatches_and_an_update_no_upload_and_no_stall() {
    let counts = |rollout: u64, updates: u64| {
        let sizes = format!("algorithm.rollout={rollout} run.steps={}", 16 * rollout * updates);
        let settings =
            format!("env.plugin=tensor-cartpole run.envs=16 algorithm.minibatch=16 algorithm.epochs=1 {sizes}");
        let flags = set("policy.hidden=[] eval.every=0 run.log_every=1");
        let summary = train(&Desk::new(), &settings, &format!("--device gpu {flags}"), &[STAYS]);
        ["uploads", "stalls", "objects"].map(|name| summary["gpu"][name].as_u64().unwrap())
    };
    assert_eq!(counts(2, 20), counts(2, 4));

    // The replay never warms up, so the rollouts make all the dispatches.
    let dispatches = |steps: u64| {
        let settings =
            format!("env.plugin=tensor-cartpole algorithm.plugin=dqn run.envs=1 run.steps={steps} eval.every=0");
        number(&train(&Desk::new(), &settings, "--device gpu", &[STAYS])["gpu"]["dispatches"])
    };
    assert_eq!(dispatches(20) - dispatches(10), 20.0);
}

#[test]
fn a_value_that_is_not_allowed_ends_the_run_and_is_never_saved() {
    for (fault, phrase) in [
        ("nan", "the observation `numbers` is not finite"),
        ("reward", "the reward is not finite"),
        ("byte", "the observation `pixels` is outside its space"),
        ("mask", "the mask of `way` allows no action"),
    ] {
        let (desk, settings) =
            (Desk::new(), format!("{PROBE} env.fault={fault} policy.hidden=[] algorithm.rollout=1 checkpoint.every=5"));
        desk.run(&format!("train {} --device gpu --out run", set(&settings))).ends(1, &["at step 15", phrase]);
        assert_eq!(desk.checkpoints("run").last(), Some(&10), "{fault}");
    }
}

#[test]
fn the_rollouts_run_on_the_cpu_if_asked_or_if_the_host_must_see_each_step() {
    for setting in ["run.actor_device=cpu", "env.tasks=2", "run.log_calls=true"] {
        let settings = format!("{PROBE} policy.hidden=[] algorithm.rollout=1 run.steps=5 {setting}");
        let said = Desk::new().run(&format!("train {} --device gpu", set(&settings))).ends(0, &[]).stderr;
        assert!(!said.contains(STAYS) && !said.contains("cannot stay"), "{said}");
    }
    let looping = format!("{PROBE} policy.hidden=[] algorithm.rollout=1 run.steps=5 env.rounds=500");
    train(&Desk::new(), &looping, "--device gpu", &["cannot stay on the GPU", "does not pay for 5 environments"]);
}
