//! Exports, in the runtimes that they are for.

use std::process::Command;

use serde_json::Value;

use crate::rig::{Desk, assert_close, lines, number, numbers, set};

#[test]
fn onnx_exports_reach_their_recipes_returns_in_gymnasium() {
    for (recipe, env, target) in [
        ("cartpole-ppo", "CartPole-v1", 490.0),
        ("cartpole-dqn", "CartPole-v1", 475.0),
        ("pendulum-sac", "Pendulum-v1", -175.0),
        ("stateless-cartpole-ppo", "CartPole-v1 [0,2]", 400.0),
    ] {
        let desk = Desk::new();
        desk.json(&format!("train {recipe} --device cpu --out run"));
        desk.json("export run --format onnx --out agent.onnx");
        let earned = number(&desk.ask("onnx_policy.py", &format!("play agent.onnx {env}")));
        println!("{recipe}: {earned:.1}");
        assert!(earned >= target, "{recipe}: {earned}");
    }
}

/// Each is trained briefly, so that no bias is zero, and its actions still vary.
const AGENTS: [(&str, &str); 8] = [
    ("pendulum", "preprocess.frame_stack=3 preprocess.action_repeat=2 policy.layer_norm=true"),
    ("pendulum", "policy.batch_norm=true policy.dropout=0.1"),
    ("pendulum", "policy.plugin=lstm preprocess.frame_stack=2"),
    ("acrobot", "policy.plugin=gru algorithm.normalize_obs=true preprocess.action_repeat=3"),
    (
        "bricks",
        "policy.plugin=cnn policy.channels=[4] policy.kernels=[3] policy.strides=[2] policy.pad=true policy.hidden=[8] preprocess.frame_stack=2 algorithm.lr=1e-5",
    ),
    ("probe-env", "env.task=match env.masked=true"),
    ("probe-env", "env.task=bounds"),
    ("shortlist", "env.tasks=12"),
];

fn trained(env: &str, settings: &str) -> Desk {
    let (desk, size) = (
        Desk::new(),
        set("run.envs=4 algorithm.rollout=32 algorithm.minibatch=64 algorithm.epochs=2 algorithm.lr=3e-3 eval.every=0"),
    );
    desk.json(&format!("train --env {env} --device cpu --steps 1k --out run {size} {}", set(settings)));
    desk
}

/// Makes a JavaScript module in `out` of `agent.wasm`.
pub fn transpile(desk: &Desk) {
    desk.write("out/package.json", r#"{ "type": "module" }"#);
    let mut jco = Command::new("jco");
    jco.args(["transpile", "agent.wasm", "--quiet", "-o", "out"]).current_dir(desk.path(""));
    assert!(jco.status().unwrap().success());
}

#[test]
fn a_wasm_export_plays_as_its_run_does() {
    for (env, settings) in AGENTS {
        let (desk, episodes) = (trained(env, settings), if env == "shortlist" { "" } else { "--episodes 4" });
        desk.json("export run --out agent.wasm");
        assert_eq!(desk.json("show agent.wasm")["imports"], Value::Array(Vec::new()));
        let plain = set("preprocess.frame_stack=1 preprocess.action_repeat=1");
        let [own, exported] = [String::new(), format!("--policy agent.wasm {plain}")]
            .map(|flags| desk.json(&format!("eval run {episodes} {flags}")));
        for key in ["mean_return", "std_return"] {
            assert_close(
                [number(&exported[key])],
                &[number(&own[key])],
                2e-3 * number(&own["mean_return"]).abs(),
                &format!("{settings}: {key}"),
            );
        }
        desk.json(&format!("eval run {episodes} --policy agent.wasm --explore {plain}"));
        desk.run("eval --env cartpole --policy agent.wasm").ends(2, &["its observation must be"]);
    }
}

#[test]
fn both_exports_give_the_same_actions_under_onnxruntime_and_node() {
    for (env, settings) in &AGENTS[..5] {
        let desk = trained(env, settings);
        ["onnx", "wasm"].into_iter().for_each(|format| drop(desk.json(&format!("export run --out agent.{format}"))));
        desk.write("trace.jsonl", desk.run(&format!("trace {env} --steps 250")).ends(0, &[]).stdout);
        desk.write("spec.json", desk.json(&format!("show {env}"))["spec"].to_string());
        transpile(&desk);
        let expected = numbers(&desk.ask("onnx_policy.py", "follow agent.onnx trace.jsonl"));
        assert!(expected.len() == 250 && expected.iter().any(|&action| action != expected[0]), "{settings}");
        assert_close(numbers(&desk.ask("wasm_policy.mjs", "spec.json trace.jsonl")), &expected, 1e-4, settings);
    }
}

#[test]
fn a_masked_export_keeps_to_its_mask_and_can_be_an_opponent() {
    let desk = trained("connect-four", "");
    ["onnx", "wasm"].into_iter().for_each(|format| drop(desk.json(&format!("export run --out agent.{format}"))));
    desk.json("eval run --opponent agent.wasm --episodes 200");
    desk.json("train --env connect-four --device cpu --steps 2k --set agents.player.opponent=agent.wasm");

    let mut turns = lines(&desk.run("trace connect-four --steps 70").stdout);
    for (index, turn) in turns.iter_mut().enumerate() {
        let (seen, mask) = (
            turn["obs"].as_object().unwrap().values().next().unwrap(),
            Vec::from_iter((0..7).map(|column| column == index % 7)),
        );
        *turn = serde_json::json!({ "obs": seen, "mask": mask, "terminated": false, "truncated": false });
    }
    desk.write("trace.jsonl", String::from_iter(turns.iter().map(|turn| turn.to_string() + "\n")));
    assert_eq!(
        numbers(&desk.ask("onnx_policy.py", "follow agent.onnx trace.jsonl")),
        Vec::from_iter((0..70).map(|index| f64::from(index % 7)))
    );
}

#[test]
fn safetensors_hold_the_weights_the_normalisers_and_the_bounds() {
    let desk = trained("pendulum", "preprocess.frame_stack=2");
    let step = desk.json("export run --format safetensors --out deep/agent")["step"].as_u64().unwrap();
    let bytes = std::fs::read(desk.path("deep/agent")).unwrap();
    let file = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    let values = |name: &str| bytemuck::pod_collect_to_vec::<u8, f32>(file.tensor(name).unwrap().data());
    desk.weights("run", step).into_iter().for_each(|(name, own)| assert_eq!(values(&name), own));
    assert!(values("action.action.high") == [2.0] && values("obs.obs.mean").len() == 6);
    let (_, header) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
    assert!(header.metadata().as_ref().unwrap()["preprocess"].contains("\"frame_stack\":2"));
    for _ in 0..3 {
        desk.json("export run --out again.safetensors");
        assert!(std::fs::read(desk.path("again.safetensors")).unwrap() == bytes, "the bytes of an export vary");
    }
    desk.run("export run --out agent").ends(2, &["--format"]);
    desk.run("export nowhere --out agent.onnx").ends(2, &["holds no run"]);
}

#[test]
fn a_wasm_export_refuses_what_is_not_finite_on_the_way_in_and_on_the_way_out() {
    let desk = trained("cartpole", "policy.activation=relu algorithm.normalize_obs=false");
    desk.json("export run --out agent.wasm");
    desk.write("spec.json", desk.json("show cartpole")["spec"].to_string());
    transpile(&desk);
    for (observation, phrase) in [
        (r#"[0, "NaN", 0, 0]"#, "for agent 0, `obs.obs` is NaN at entry 1"),
        (r#"[0, 0, "-Infinity", 0]"#, "`obs.obs` is -inf at entry 2"),
        ("[3.4e38, -3.4e38, 3.4e38, 3.4e38]", "the action `action` is 2 at entry 0, outside 0..1"),
    ] {
        desk.write("trace.jsonl", format!(r#"{{ "obs": {observation} }}"#));
        desk.reader("wasm_policy.mjs", "spec.json trace.jsonl").ends(1, &[phrase]);
    }
}
