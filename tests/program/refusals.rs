//! What is refused before a run starts: each with one error, exit 2, and no run folder.

use crate::rig::{Desk, Output};

#[track_caller]
fn assert_refused(desk: &Desk, output: Output, phrases: &[&str]) {
    let output = output.ends(2, phrases);
    assert!(output.stderr.starts_with("error: ") && output.stderr.matches("error: ").count() == 1, "{}", output.stderr);
    assert!(output.stdout.is_empty() && !desk.path("out").exists() && !desk.path("runs").exists());
}

#[track_caller]
fn refuses(desk: &Desk, cases: &[(&str, &[&str])]) {
    cases.iter().for_each(|(flags, phrases)| {
        assert_refused(desk, desk.run(&format!("train {flags} --out out --json")), phrases)
    });
}

#[test]
fn an_unknown_option_is_shown_with_its_line_and_the_nearest() {
    let desk = Desk::new();
    desk.write("snake.toml", "[env]\nplugin = \"cartpole\"\n\n[algorithm]\nlearning_rate = 0.1\n");
    assert_eq!(
        desk.run("train snake.toml").ends(2, &[]).stderr,
        "error: unknown option `learning_rate` for algorithm `ppo`\n  --> snake.toml:5:1\n\
         help: did you mean `lr`? `sandlot show ppo` lists the options\n"
    );
}

#[test]
fn bad_files() {
    let desk = Desk::new();
    for (text, phrases) in [
        ("[run]\nsteps = ", &["not valid TOML", "bad.toml:4:"][..]),
        ("[runn]\nsteps = 5", &["unknown key `runn`", "bad.toml:3:2", "did you mean `run`?"]),
        ("[run]\nstep = 5", &["unknown key `step` in `[run]`", "bad.toml:4:1", "did you mean `steps`?"]),
        ("[run]\nsteps = 5\nSTEPS = 6", &["given twice", "bad.toml:5:1"]),
        ("[eval]\ngoal = 5\nstop_at = 6", &["and so is `stop_at`"]),
        ("[algorithm]\nbatch_size = 5", &["did you mean `minibatch`?"]),
        ("[algorithm]\nzzz = 5", &["help: its options are rollout, "]),
        ("[run]\nsteps = 1.5", &["`steps` in `[run]` takes a whole number from 1 up, not 1.5"]),
        ("[algorithm]\ngamma = nan", &["not finite", "bad.toml:4:1"]),
        ("[algorithm]\nepochs = [[0, 1], [5, 2]]", &["`epochs`", "takes a whole number"]),
        ("[algorithm]\nlog_std = 0.0", &["does not apply: it is only for continuous actions", "bad.toml:4:1"]),
        ("[networks.critic]\nhidden = [3]", &["has no network `critic`", "policy, value", "bad.toml:3:"]),
        ("[policy.encoder]\nhidden = [3]", &["unknown option `encoder` for policy `mlp`"]),
        ("[eval.env]\ngravity = 1", &["unknown option `gravity` for environment `cartpole`"]),
    ] {
        desk.write("bad.toml", format!("[env]\nplugin = 'cartpole'\n{text}"));
        refuses(&desk, &[("bad.toml", phrases)]);
    }
    desk.write("binary.toml", [0xc3, 0x28]);
    refuses(&desk, &[("binary.toml", &["not text"]), ("missing.toml", &["cannot read missing.toml"])]);
}

#[test]
fn bad_flags() {
    refuses(
        &Desk::new(),
        &[
            ("", &["no environment is given"]),
            ("cartpol-ppo", &["did you mean `cartpole-ppo`?"]),
            ("cartpole", &["`--env cartpole`"]),
            ("--env cartpol", &["no plugin `cartpol`", "did you mean `cartpole`?"]),
            ("cartpole-ppo --set lr", &["KEY=VALUE"]),
            ("cartpole-ppo --set seed=1", &["did you mean `run.seed`?"]),
            ("cartpole-ppo --set algorithm=ppo", &["must be a table"]),
            ("cartpole-ppo --set algorithm.gamma=1.5", &["from 0 to 1", "--> --set algorithm.gamma=1.5"]),
            ("cartpole-ppo --set policy.activation=elu", &["tanh or relu"]),
            ("cartpole-ppo --set policy.hidden=[0]", &["from 1 to 65536"]),
            ("cartpole-ppo --set eval.metric=fun", &["no metric `fun`"]),
            ("cartpole-ppo --set eval.every=0 --set eval.stop_at=5", &["needs evaluations"]),
            ("cartpole-ppo --set eval.env.plugin=pendulum", &["changes the environment's spaces"]),
            ("cartpole-ppo --set checkpoint.keep=1", &["from 2 up"]),
            ("cartpole-ppo --set run.envs=1M --set algorithm.rollout=1000", &["past the limit"]),
            ("cartpole-ppo --steps many", &["--> --steps many"]),
            ("cartpole-ppo --device tpu", &["`tpu` is not a device"]),
            ("cartpole-ppo --device gpu:99", &["no GPU adapter 99"]),
            ("cartpole-ppo --init nowhere", &["cannot read nowhere"]),
            ("--env probe-env --set env.masked=true", &["this task has no masks", "--> --set env.masked=true"]),
        ],
    );
}

#[test]
fn files_that_are_no_plugins_and_plugins_that_do_not_fit() {
    let desk = Desk::new();
    desk.write("text.wasm", "hello");
    desk.write("module.wasm", b"\0asm\x01\0\0\0");
    desk.write("empty.wasm", b"\0asm\x0d\0\x01\0");
    desk.write("cut.wasm", &std::fs::read(concat!(env!("SANDLOT_COMPONENTS"), "/cartpole.wasm")).unwrap()[..5000]);
    desk.json("train cartpole-ppo --device cpu --steps 1 --out other");
    refuses(
        &desk,
        &[
            ("--env text.wasm", &["`text.wasm` is not a WebAssembly component"]),
            ("--env module.wasm", &["a WebAssembly module, not a component", "wasm32-wasip2"]),
            ("--env empty.wasm", &["no plugin"]),
            ("--env cut.wasm", &["a damaged component"]),
            ("--env missing.wasm", &["cannot read missing.wasm"]),
            ("--env file:mlp", &["`env.plugin` takes an environment, but `mlp` is a policy"]),
            ("--env cartpole --policy random", &["takes a policy, but `random` is a scripted policy"]),
            ("--env cartpole --algorithm cartpole", &["takes an algorithm, but `cartpole` is an environment"]),
            (
                "--env probe-env --set env.task=integers --algorithm dqn",
                &["`dqn` cannot handle this environment's integer-box actions"],
            ),
            ("--env pendulum --algorithm probe-algorithm", &["cannot handle this environment's continuous actions"]),
            ("--env cartpole --policy cnn", &["policy `cnn`: no input is an image"]),
            (
                "--env bricks --set env.view=grid --set policy.kernels=[8,8]",
                &["too small for a kernel of 8", "fitted to the image"],
            ),
            ("--env bricks --set policy.strides=[1]", &["an entry for each of the 3", "--> --set policy.strides=[1]"]),
            ("--env cartpole --policy lstm --set algorithm.sequence=7", &["must divide `rollout`"]),
            ("--env cartpole --set algorithm.sequence=8", &["only for recurrent policies"]),
            ("--env probe-env --set env.task=match --policy gru", &["for critics only"]),
            (
                "--env probe-env --set env.task=match --set env.masked=true --set preprocess.action_repeat=2",
                &["cannot be repeated"],
            ),
            ("--env pendulum --algorithm dqn", &["`dqn` cannot handle this environment's continuous actions"]),
            ("--env pendulum --algorithm sac --policy lstm", &["`sac` cannot train the recurrent policy `lstm`"]),
            ("--env probe-env --set env.task=bounds --algorithm sac", &["needs finite bounds"]),
            (
                "--env bricks --algorithm dqn --set algorithm.replay=1G --set limits.replay_mb=1G",
                &["a replay of 1000000000 steps needs", "this machine has"],
            ),
            ("--env bricks --algorithm dqn --set limits.replay_mb=100", &["`limits.replay_mb` allows 100"]),
            (
                "--env bricks --algorithm dqn --set algorithm.replay=2k --set run.envs=500 --set limits.replay_mb=100",
                &["allows 100"],
            ),
            ("--env cartpole --algorithm dqn --set algorithm.priority_correction=1", &["needs a `priority_exponent`"]),
            ("--env cartpole --policy gru --set policy.encodr.hidden=[3]", &["did you mean `encoder`?"]),
            ("--env cartpole --algorithm dqn --set algorithm.replay=3", &["holds no window"]),
            ("--env acrobot --init other", &["`policy.layer0.weight` is [4, 64], not [6, 64]"]),
        ],
    );
}

#[test]
fn algorithms_that_record_nonsense() {
    let desk = Desk::new();
    for (fault, phrase) in [
        ("shapes", "[batch, 4] (`obs.obs`)"),
        ("shapes", "[7] (`seven`)"),
        ("shapes", "at probes/probe-algorithm/src/lib.rs:"),
        ("no-action", "does not give `action.action`"),
        ("pooled-acting", "reduces over the batch"),
        ("huge-tensor", "past the limit"),
    ] {
        let flags = format!("--env cartpole --algorithm probe-algorithm --set algorithm.fault={fault}");
        for flags in [format!("{flags} --debug-numerics"), flags] {
            refuses(&desk, &[(&flags, &["algorithm `probe-algorithm`", phrase])]);
        }
    }
}

#[test]
fn without_an_adapter_gpu_is_refused_and_auto_takes_the_cpu() {
    let desk = Desk::new();
    let run = |flags: &str| {
        let mut command = desk.wrapped(&[], &format!("train cartpole-ppo --steps 1 --json {flags}"));
        Output::of(
            command
                .env("VK_ICD_FILENAMES", "none")
                .env("VK_DRIVER_FILES", "none")
                .env("WGPU_BACKEND", "vulkan")
                .spawn()
                .unwrap(),
        )
    };
    assert_refused(&desk, run("--device gpu"), &["no GPU adapter was found", "--device cpu"]);
    run("").ends(0, &["device: cpu"]);
}
