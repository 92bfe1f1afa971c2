//! Tensor environments as their authors write them: from the templates, and in Python.

use serde_json::json;

use crate::rig::{Desk, SMALL, lines, number, source};
use crate::workshop::{generated, written};

/// The kind is spelled out, which gives the plugin another name than the ordinary template's.
fn template(language: &str) -> String {
    generated(&format!("--kind environment --lang {language} --tensor"))
}

fn relay() -> String {
    written("relay", "tests/plugins/relay.py")
}

#[test]
fn the_templates_keep_the_contract_and_are_the_same_walk() {
    let desk = Desk::new();
    let [rust, python] = ["rust", "python"].map(|language| {
        let walk = template(language);
        desk.run(&format!("plugin check {walk}")).ends(0, &[]);
        desk.run(&format!("trace {walk} --steps 300")).ends(0, &[]).stdout
    });
    assert!(rust == python && rust.contains(r#""terminated":true"#) && rust.contains(r#""truncated":true"#));
    for flags in ["--kind policy", "--kind env --lang c"] {
        desk.run(&format!("plugin new other {flags} --tensor")).ends(2, &["is for an environment in Rust or Python"]);
    }
}

#[test]
fn cartpole_in_python_trains_to_the_same_bits_as_in_rust() {
    let python = written("python-cartpole", "plugins/examples/tensor-cartpole/plugin.py");
    let train =
        |env: &str| Desk::new().json(&format!("train --env {env} {SMALL} --steps 640"))["weights_sha256"].clone();
    assert_eq!(train(&python), train("tensor-cartpole"));
}

#[test]
fn the_guides_example_with_a_mask_a_metric_and_a_loop_is_learned() {
    let (desk, desks) = (Desk::new(), source("plugins/examples/tensor-desks"));
    desk.json(&format!("train --env {desks} --device cpu --steps 50k --out run"));
    let (random, trained) = (desk.json(&format!("eval --env {desks} --policy random")), desk.json("eval run"));
    assert_eq!(number(&trained["metrics"]["waited"]), -number(&trained["mean_return"]));
    assert!(number(&trained["metrics"]["waited"]) < number(&random["metrics"]["waited"]) / 2.0, "{trained} {random}");
}

#[test]
fn a_games_agents_take_turns_leave_one_by_one_and_are_cut_off_together() {
    let (desk, relay) = (Desk::new(), relay());
    let steps = lines(&desk.run(&format!("trace {relay} --set env.prize=2 --steps 10")).ends(0, &[]).stdout);
    for (index, step) in steps.iter().enumerate() {
        let on_turn = [&["runner.0"][..], &["runner.1"], &["runner.0"], &["runner.1"], &[]][index % 5];
        let acting = step["action"].as_object().unwrap();
        assert!(acting.len() == on_turn.len() + 1 && on_turn.iter().all(|agent| acting.contains_key(*agent)), "{step}");
        // An agent without the turn has an action of zeros, whatever it chose last.
        let chosen = |agent: &str| step["action"][agent].as_f64().unwrap_or(0.0);
        let rewards = json!({ "runner.0": chosen("runner.0"), "runner.1": 10.0 * chosen("runner.1"), "judge.0": 2.0 });
        let [left, cut] = [index % 5 == 2, index % 5 == 4];
        assert_eq!(step["reward"], rewards);
        assert_eq!(step["terminated"], json!({ "runner.0": left, "runner.1": false, "judge.0": false }));
        assert_eq!(step["truncated"], json!({ "runner.0": false, "runner.1": cut, "judge.0": cut }));
        assert_eq!(step["over"], cut);
    }
    desk.run(&format!("plugin check {relay}")).ends(0, &[]);
    desk.json(&format!("train --env {relay} {SMALL} --steps 128 --out run"));
    assert!(number(&desk.json("eval run --record relay.gif")["metrics"]["total"]) >= 4.0);
}

#[test]
fn mistakes_in_python_are_named() {
    for (fault, phrase) in [
        ("new", "`step` sets `self.last`, which is not in the state"),
        ("list", "`self.board` is part of the state, so it must be a tensor or a number, not a list"),
        ("observe", "`observe` sets `self.steps`"),
        ("return", "`step` must return a list with, for each agent, a TensorStep"),
        ("metric", "exactly the spec's metrics: ['total']"),
        ("branch", "actions[0] == 1"),
        ("spec", "its `spec` may keep lists but no tensors"),
        ("cache", "its methods record other rules when they are called again"),
        ("count", "its methods record other rules when they are called again"),
        ("random", "its methods record other rules when they are called again"),
        ("loop", "so it cannot set `self.steps`"),
    ] {
        let failure = Desk::new().run(&format!("trace {} --set env.fault={fault}", relay()));
        assert!(failure.status != Some(0) && failure.stderr.contains(phrase), "{}", failure.stderr);
    }
}

#[test]
fn an_algorithm_in_python_plans_its_way_home() {
    let (walk, algorithm) = (template("python"), written("lookahead", "tests/plugins/lookahead.py"));
    let desk = Desk::new();
    desk.json(&format!("train --env {walk} --algorithm {algorithm} --device cpu --steps 1k --out run"));
    assert!(
        desk.rows("run", "train")
            .iter()
            .all(|row| row["state_error"] == 0.0 && row["turns"] == 1.0 && row["lag"] == 0.0)
    );
    // The shortest way takes from 1 to 10 steps.
    assert!((number(&desk.json("eval run --episodes 500")["mean_return"]) + 5.5).abs() < 0.5);
}
