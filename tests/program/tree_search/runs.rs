//! Training, evaluating and exporting agents that search.

use serde_json::{Value, json};

use super::Weights;
use crate::cluster::train_with_remote_actors;
use crate::rig::{Desk, RAW, lines, number, numbers, set};
use crate::updates::assert_matches_reference;

/// The flags of a small run of an algorithm.
fn small(env: &str, algorithm: &str) -> String {
    let own = if algorithm == "muzero" { "algorithm.warmup=128 algorithm.hidden=[8]" } else { "algorithm.epochs=2" };
    let sizes = "run.envs=16 policy.hidden=[8] algorithm.rollout=8 algorithm.minibatch=32 algorithm.simulations=6";
    format!("--env {env} --algorithm {algorithm} --device cpu {}", set(&format!("{sizes} {own} eval.episodes=2")))
}

#[test]
fn a_whole_update_matches_pytorch() {
    assert_matches_reference(include_str!("../../reference/search.json"));
}

/// Both environments have masks, and a run fails at any action that its mask forbids.
#[test]
fn threads_nodes_and_resuming_change_no_bit() {
    let counting = format!("{} {}", small("probe-env", "muzero"), set("env.task=counting env.masked=true"));
    for flags in [small("tensor-connect-four", "alphazero"), counting] {
        let desk = Desk::new();
        let whole = desk.json(&format!("train {flags} --steps 768 --set run.threads=1"));
        let half = desk.json(&format!("train {flags} --steps 384 --set run.threads=3 --out run"));
        assert_ne!(half["weights_sha256"], whole["weights_sha256"]);
        let resumed = desk.json("resume run --steps 768 --set run.threads=2");
        for other in [resumed, train_with_remote_actors(&format!("{flags} --steps 768"), 2)] {
            for key in ["weights_sha256", "episodes", "mean_return"] {
                assert_eq!(other[key], whole[key], "{flags}: {key}");
            }
        }
    }
}

#[test]
fn a_wasm_export_searches_as_its_run_does() {
    let desk = Desk::new();
    desk.json(&format!("train {} --steps 128 --out run", small("tensor-connect-four", "alphazero")));
    let play = |flags: &str| {
        let found = desk.json(&format!("eval {flags} --opponent connect-four-blocker --episodes 20"));
        (number(&found["mean_return"]), number(&found["mean_length"]))
    };
    let mut scores = Vec::new();
    for (simulations, env) in [(0, "connect-four"), (200, "tensor-connect-four")] {
        let flag = format!("--set algorithm.simulations={simulations}");
        desk.json(&format!("export run --out {simulations}.wasm {flag}"));
        let own = play(&format!("run {flag}"));
        assert_eq!(play(&format!("--env {env} --policy {simulations}.wasm")), own, "{simulations}");
        scores.push(own.0);
    }
    assert!(scores[0] < -0.5 && scores[1] > 0.0, "{scores:?}");

    // An export that searches needs the environment's state, which it also gets as the opponent of an agent that does not.
    desk.json("export run --out agent.wasm");
    desk.run("eval --env connect-four --policy agent.wasm").ends(2, &["plans with the environment's rules"]);
    let opponent =
        set("run.envs=2 algorithm.rollout=16 algorithm.minibatch=32 agents.player.opponent=agent.wasm eval.every=0");
    desk.json(&format!("train --env tensor-connect-four --device cpu --steps 32 {opponent} --out rival"));
    desk.json("export rival --out rival.wasm");
    desk.json("eval --env connect-four --policy rival.wasm --episodes 2");
}

#[test]
fn an_onnx_export_has_the_network_alone_and_says_so() {
    let (desk, plain) = (Desk::new(), set(&format!("{RAW} policy.activation=relu algorithm.lr=0")));
    desk.json(&format!("train {} {plain} --steps 128 --out run", small("tensor-cartpole", "alphazero")));
    desk.run("export run --out agent.onnx").ends(0, &["has the network alone", "algorithm.simulations=0"]);
    desk.write("trace.jsonl", desk.run("trace cartpole --steps 100").ends(0, &[]).stdout);
    let weights = Weights(desk.weights("run", 128));
    let favourite = |step: &Value| {
        let [logits] = weights.heads("policy", ["logits"], &numbers(&step["obs"]));
        f64::from(logits[1] > logits[0])
    };
    let expected = Vec::from_iter(lines(&desk.read("trace.jsonl")).iter().map(favourite));
    assert!(expected.contains(&0.0) && expected.contains(&1.0));
    assert_eq!(numbers(&desk.ask("onnx_policy.py", "follow agent.onnx trace.jsonl")), expected);
}

#[test]
fn an_onnx_export_searches_on_request() {
    let desk = Desk::new();
    desk.json(&format!("train {} --set algorithm.lr=0.01 --steps 4k --out run", small("cartpole", "muzero")));
    desk.write("trace.jsonl", desk.run("trace cartpole --steps 100").ends(0, &[]).stdout);
    desk.write("spec.json", desk.json("show cartpole")["spec"].to_string());
    desk.json("export run --out agent.wasm");
    crate::export::transpile(&desk);
    let searched = desk.ask("wasm_policy.mjs", "spec.json trace.jsonl");
    for (flags, searches) in [("", false), ("--set algorithm.simulations=6", true)] {
        let said = desk.run(&format!("export run --out agent.onnx {flags}")).ends(0, &[]).stderr;
        assert_eq!(said.contains("network alone"), !searches, "{said}");
        let actions = desk.ask("onnx_policy.py", "follow agent.onnx trace.jsonl");
        assert_eq!(numbers(&actions) == numbers(&searched), searches, "{}", json!([actions, searched]));
    }
}

#[test]
fn what_a_search_cannot_do_is_refused() {
    let (desk, flags) = (Desk::new(), small("tensor-cartpole", "alphazero"));
    desk.json(&format!("train {flags} --steps 128 --out run"));
    for (line, phrases) in [
        ("eval run --set algorithm.lr=1", &["`algorithm.lr` does not apply to `eval`", "algorithm.simulations"][..]),
        ("eval run --set algorithm.plugin=ppo", &["`algorithm.plugin` does not apply to `eval`"]),
        ("eval run --policy random --set algorithm.simulations=1", &["does not apply to `eval`"]),
        ("eval run --set algorithm.simulations=5000", &["simulations", "4096"]),
        ("export run --out agent.safetensors --set algorithm.simulations=1", &["does not apply to `export`"]),
        ("train --env cartpole --algorithm alphazero", &["has not recorded as tensor math"]),
        ("train --env connect-four --algorithm muzero", &["cannot handle"]),
    ] {
        desk.run(line).ends(2, phrases);
    }
    let unsearched = desk.run(&format!("train {flags} --steps 128 --set algorithm.simulations=0"));
    assert!(unsearched.status != Some(0) && unsearched.stderr.contains("no better policy"), "{}", unsearched.stderr);
}
