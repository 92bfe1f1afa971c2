//! Plugins that go wrong in mid-run. Each ends in exit 1 and an error that names it, with nothing poisoned.

use crate::rig::{Desk, RAW, SMALL, set};

/// The 174th step of 8 environments in turn is the 22nd of environment 5, in the third update.
fn faulty(fault: &str) -> String {
    format!(
        "train --env probe-env {SMALL} --set run.threads=1 --set env.fault={fault} --set env.fault_after=173 \
         --set limits.restarts=0 --out run"
    )
}

#[test]
fn a_faulty_environment_is_named_and_the_work_so_far_is_saved() {
    let cases: [(_, &[_]); 9] = [
        ("wrong-type", &["the space holds F32, not I32 at probes/"]),
        ("nan-obs", &["in environment 5, `obs.obs` is NaN at entry 1"]),
        ("nan-reward", &["in environment 5, `reward` is NaN"]),
        ("empty-mask --set env.task=match --set env.masked=true", &["in environment 5, `mask.one` allows no action"]),
        ("short", &["`obs.obs` has 72 bytes, where 8 environments need 12 each"]),
        ("panic", &["the probe gave up at probes/probe-env/src/lib.rs:"]),
        ("spin --set limits.call_seconds=2", &["a call took more than 2 s", "limits.call_seconds"]),
        ("sleep", &["a call took more than 30 s"]),
        ("hog --set limits.memory_mb=64", &["more than 64 MiB of memory", "limits.memory_mb"]),
    ];
    for (fault, phrases) in cases {
        let desk = Desk::new();
        desk.run(&faulty(fault)).ends(1, phrases).ends(1, &["error: at step 176: environment `probe-env`: "]);
        assert_eq!(desk.checkpoints("run"), [0, 128]);
        assert!(desk.weights("run", 128).values().flatten().all(|weight| weight.is_finite()));
        desk.run("resume run --steps 256 --set env.fault=none").ends(0, &["at step 128; open episodes restart"]);
    }
}

#[test]
fn a_run_that_ends_before_ten_skipped_steps_says_that_it_has_skipped_some() {
    let line = faulty("huge-reward") + &set(&format!("run.steps=192 {RAW}")) + " --json";
    let done = Desk::new().run(&line).ends(0, &[]);
    assert_eq!(done.stderr.matches("warning: a gradient step was skipped").count(), 1, "{}", done.stderr);
    assert!(done.json()["hints"][0].as_str().unwrap().starts_with("Gradient steps were skipped"));
}

#[test]
fn gradients_that_are_not_finite_are_skipped_and_ten_in_a_row_end_the_run() {
    for device in ["cpu", "gpu"] {
        let desk = Desk::new();
        let line =
            faulty("huge-reward").replace("cpu", device) + &set(&format!("run.log_every=1 checkpoint.every=64 {RAW}"));
        desk.run(&line).ends(1, &["algorithm `ppo`", "not finite 10 times in a row", "failed-batch.safetensors"]);
        assert_eq!(desk.rows("run", "train").last().unwrap()["skipped_steps"], 6);
        assert_eq!(desk.weights("run", 192), desk.weights("run", 128));
        let batch = std::fs::read(desk.path("run/failed-batch.safetensors")).unwrap();
        assert_eq!(
            safetensors::SafeTensors::deserialize(&batch).unwrap().tensor("obs.obs").unwrap().shape(),
            [8, 8, 3]
        );
    }
}

#[test]
fn a_faulty_algorithm_is_named() {
    let train = "train --env cartpole --algorithm probe-algorithm --device cpu --set limits.call_seconds=2 --set algorithm.fault";
    Desk::new().run(&format!("{train}=spin")).ends(1, &["algorithm `probe-algorithm`: a call took more than 2 s"]);
    Desk::new()
        .run(&format!("{train}=bad-action"))
        .ends(1, &["`probe-algorithm`: in environment 0, the action `action` is 99, outside 0..1"]);
}

#[test]
fn what_a_plugin_prints_is_tagged_tamed_and_kept_off_stdout() {
    let done = Desk::new()
        .run(&(faulty("print") + " --steps 2k --json"))
        .ends(0, &["[probe-env] the probe \u{fffd}[31msays hello", "dropping"]);
    assert!(done.stderr.lines().count() < 500);
    assert_eq!(done.json()["steps"], 2048);
}
