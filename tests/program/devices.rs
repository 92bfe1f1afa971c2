//! Several GPUs, GPU actors, and what can go wrong with a device.

use std::sync::Arc;

use sandlot_api::device::Decision;
use sandlot_tensor::{Costs, Gpu};
use sandlot_train::{Checkpoints, Hardware, RunFolder, Trainer, Training, Which};
use serde_json::json;

use crate::rig::{Desk, Output, assert_close, job, set};

/// Trains with each set of flags, and compares the weights with those of the first.
fn assert_alike(line: &str, variants: &[&str]) {
    let desk = Desk::new();
    let weights = |(index, flags)| {
        let run = desk.json(&format!("{line} {flags} --out run{index}"));
        desk.weights(&format!("run{index}"), run["steps"].as_u64().unwrap())
    };
    let all = Vec::from_iter(variants.iter().enumerate().map(weights));
    assert_ne!(all[0], desk.weights("run0", 0));
    for (other, flags) in all.iter().zip(variants).skip(1) {
        for (name, expected) in &all[0] {
            let expected = Vec::from_iter(expected.iter().copied().map(f64::from));
            assert_close(
                other[name].clone(),
                &expected,
                5e-5 * expected[0].abs().max(1.0),
                &format!("{flags}: {name}"),
            );
        }
    }
}

#[test]
fn several_devices_train_as_one_does_on_uneven_padding() {
    let game = "env.task=cues run.envs=5 policy.hidden=[8] algorithm.rollout=8 run.steps=120 eval.every=0";
    let ppo = set(&format!("{game} algorithm.minibatch=50 algorithm.epochs=2"));
    assert_alike(&format!("train --env probe-game {ppo}"), &["--device gpu", "--device gpu:0,0,0"]);
    let appo = set(&format!("{game} algorithm.batch=24 pipeline.overlap=false"));
    assert_alike(&format!("train --env probe-game --algorithm appo {appo}"), &["--device cpu", "--device gpu:0,0"]);
}

#[test]
fn actors_on_a_gpu_act_as_those_on_the_cpu() {
    let small = set(
        "run.envs=5 policy.plugin=gru policy.size=4 algorithm.rollout=16 algorithm.epochs=1 run.steps=160 run.threads=2",
    );
    for env in ["pendulum", "connect-four --set agents.player.opponent=past"] {
        assert_alike(&format!("train --env {env} --device cpu {small}"), &["", "--set run.actor_device=gpu"]);
    }
    let all = set("run.actor_device=gpu pipeline.loaders=2 run.steps=3k");
    let run = Desk::new()
        .run(&format!("train --env cartpole --algorithm impala --device gpu:0,0 {all} --json"))
        .ends(0, &["actors on"])
        .json();
    assert!(run["device"].as_str().unwrap().starts_with("gpu:0,0 (") && run["trained_steps"] == 3000);
}

#[test]
fn the_budget_counts_all_that_a_run_holds_on_an_adapter() {
    let train = |flags: &str| {
        let desk = Desk::new();
        let sizes = set("algorithm.batch=2000 policy.hidden=[256] run.steps=1 eval.every=0");
        let output = desk.run(&format!("train --env cartpole --algorithm impala {sizes} {flags}"));
        assert_eq!(desk.path("runs").exists(), output.status == Some(0));
        output
    };
    let refused = ["GPU memory needed is at least", "past the budget of", "raise `run.device_mb`"];
    train("--device gpu --set run.device_mb=20").ends(0, &[]);
    train("--device gpu --set run.device_mb=2").ends(2, &refused);
    train("--device gpu --set run.device_mb=20 --set pipeline.queue=300").ends(2, &refused);
    train("--device gpu:0,7").ends(2, &["there is no GPU adapter 7"]);
    train("--set run.actor_device=gpu:0,0").ends(2, &["is not a device"]);
}

#[test]
fn a_lost_device_is_an_error_that_leaves_the_last_checkpoint_whole() {
    for algorithm in ["algorithm.plugin=ppo algorithm.epochs=1", "algorithm.plugin=appo algorithm.batch=32"] {
        let config = format!(
            "env.plugin=cartpole run.envs=4 policy.hidden=[] checkpoint.every=64 {algorithm} algorithm.rollout=8"
        );
        let (desk, gpu) = (Desk::new(), Arc::new(Gpu::open(0).unwrap()));
        let hardware =
            Hardware { threads: 2, learner: vec![gpu.clone()], actors: None, name: "gpu".into(), remote: None };
        let mut trainer = Trainer::new(job(&Vec::from_iter(config.split_whitespace())), &hardware).unwrap();
        let folder = RunFolder::create(&desk.path("run")).unwrap();
        trainer.begin(&folder).unwrap();
        let mut training = Training::start(&mut trainer, &folder, Arc::default()).unwrap();
        let error = loop {
            match training.step(&mut trainer) {
                Ok(summary) => assert!(summary.is_none(), "the run has outlasted its device"),
                Err(error) => break error.message,
            }
            if trainer.progress().step == 160 {
                gpu.lose();
            }
        };
        assert!(error.contains("GPU ") && error.contains("the device was lost"), "{error}");
        assert_eq!(Checkpoints::of(folder.path()).load(Which::Last).unwrap().progress.step, 128);
    }
}

#[test]
fn an_update_takes_one_upload_and_one_read_back_and_a_minibatch_6_dispatches() {
    let counts = |settings: &str| {
        let line = format!(
            "train --env cartpole --device gpu {}",
            set(&format!("run.envs=16 algorithm.rollout=32 eval.every=0 {settings}"))
        );
        let counts = Desk::new().json(&line)["gpu"].clone();
        ["dispatches", "submits", "uploads", "read_backs", "objects"].map(|name| counts[name].as_u64().unwrap())
    };
    let [one, longer, twice] = ["1 run.steps=512", "2 run.steps=512", "1 run.steps=1024"]
        .map(|rest| counts(&format!("algorithm.minibatch=512 algorithm.epochs={rest}")));
    assert!((1..=6).contains(&(longer[0] - one[0])), "{one:?} {longer:?}");
    assert_eq!([1, 2, 3].map(|index| twice[index] - one[index]), [1; 3]);
    assert_eq!(twice[4], 0);
}

#[test]
fn lower_precision_is_only_for_a_gpu() {
    let train = |device: &str| {
        Desk::new().run(&format!("train cartpole-ppo --steps 1 --device {device} --set run.precision=f16"))
    };
    train("cpu").ends(2, &["`run.precision` does not apply"]);
    match sandlot_tensor::adapters()[0].variants.half {
        true => train("gpu").ends(0, &[]),
        false => train("gpu").ends(2, &["cannot compute in f16"]),
    };
}

/// Round figures for a discrete card beside a desktop's CPU. They were not measured.
const DISCRETE_CARD: Costs = Costs {
    dispatch_seconds: 5e-6,
    round_trip_seconds: 1e-4,
    bytes_per_second: 1e10,
    operations_per_second: 5e12,
    cpu_operations_per_second: 8e10,
};

#[test]
fn a_discrete_card_gets_large_work_and_the_cpu_keeps_small_work() {
    for (settings, takes_gpu) in [
        ("env.plugin=bricks env.view=pixels preprocess.frame_stack=4 policy.plugin=cnn run.envs=8", true),
        ("env.plugin=tensor-cartpole run.envs=4096 algorithm.rollout=32 algorithm.minibatch=32768", true),
        ("env.plugin=pendulum algorithm.plugin=sac policy.hidden=[64,64] run.envs=1", false),
        ("env.plugin=cartpole run.envs=8", false),
    ] {
        let decision =
            Decision::by_costs(&job(&Vec::from_iter(settings.split(' '))), "a card", &DISCRETE_CARD, 8).unwrap();
        assert_eq!(decision.takes_gpu, takes_gpu, "{settings}: {}", decision.reason);
    }
}

#[test]
fn a_costly_reset_counts_against_the_gpu_until_the_rollout_would_leave_it() {
    let [short, long, too_long] = ["env.rounds=10", "env.rounds=20", "env.rounds=2000"].map(|rounds| {
        sandlot_train::update_size(&job(&["env.plugin=probe-tensor-env", "algorithm.rollout=8", rounds])).unwrap()
    });
    assert!(DISCRETE_CARD.on_gpu(&long) > DISCRETE_CARD.on_gpu(&short), "{short:?} {long:?}");
    assert_eq!(DISCRETE_CARD.on_cpu(&long, 2), DISCRETE_CARD.on_cpu(&short, 2));
    assert!(too_long.kernels() < short.kernels());
}

#[test]
fn an_adapters_costs_can_be_measured() {
    let costs = Costs::measure(Arc::new(Gpu::open(0).unwrap())).unwrap();
    assert!(costs.are_valid(), "{costs:?}");
}

#[test]
fn an_adapters_record_decides_what_auto_takes_and_a_resumed_run_keeps_its_device() {
    let desk = Desk::new();
    let run = |line: &str| {
        let mut command = desk.wrapped(&[], line);
        Output::of(command.env("SANDLOT_CACHE_DIR", desk.path("cache")).spawn().unwrap())
    };
    let train = |flags: &str| run(&format!("train cartpole-ppo --steps 512 --set eval.every=0 {flags}"));
    train("--device gpu --out checked").ends(0, &[]);
    let file = desk.path("cache/adapters").read_dir().unwrap().next().unwrap().unwrap().path();
    let record = |verdict, costs: Costs| {
        std::fs::write(&file, json!({ "name": "", "verdict": verdict, "costs": costs }).to_string()).unwrap();
    };
    let (right, slow_cpu) = (json!({ "right_without": [] }), Costs { cpu_operations_per_second: 1e6, ..DISCRETE_CARD });

    record(right.clone(), slow_cpu);
    train("--out first").ends(0, &["device: gpu:0", "because a pass over a batch"]);
    record(right, DISCRETE_CARD);
    train("--out second").ends(0, &["device: cpu", "because a pass over a batch"]);
    run("resume first --steps 1024").ends(0, &["device: gpu:0", "stays on the kind of device"]);

    record(json!({ "right_without": ["fusion"] }), slow_cpu);
    train("--out third").ends(0, &["device: gpu:0", "with fusion", "so the run does not use that"]);
    record(json!("wrong"), slow_cpu);
    train("--out fourth").ends(0, &["device: cpu", "does not compute a small update as the CPU does", "using the CPU"]);
    assert_ne!(train("--device gpu --out fifth").status, Some(0));
}
