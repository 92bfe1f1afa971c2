//! What each command prints.

use serde_json::json;

use crate::rig::{Desk, Output, SMALL, lines, number};

#[test]
fn training_reports_and_logs_flat_rows() {
    let desk = Desk::new();
    let line = format!(
        "train --env cartpole {SMALL} --set run.log_every=128 --set eval.every=256 --steps 300 --out run --json"
    );
    let output = desk.run(&line).ends(0, &["steps/s", "left", "busy: rollout", "bottleneck: "]);
    assert!(output.stderr.starts_with("device: cpu") && !output.stderr.contains(['\r', '\x1b']));
    let run = output.json();
    assert_eq!((&run["run"], &run["steps"]), (&json!("run"), &json!(320)));
    assert!((number(&run["steps_per_second"]) * number(&run["seconds"]) - 320.0).abs() < 1e-6);

    let steps = |kind| desk.rows("run", kind).iter().map(|row| number(&row["step"])).collect::<Vec<_>>();
    assert_eq!((steps("train"), steps("eval")), (vec![128.0, 256.0, 320.0], vec![256.0, 320.0]));
    for row in lines(&desk.read("run/metrics.jsonl")) {
        assert!(
            row["seconds"].is_f64()
                && row.as_object().unwrap().values().all(|value| !value.is_object() && !value.is_array())
        );
    }
    desk.run("resume run --steps 384 --verbose").ends(0, &["rollout{step=320}: close time.busy=", "update{step=320}"]);
}

#[test]
fn evaluation_plays_exactly_its_episodes_and_favours_no_length() {
    let desk = Desk::new();
    let play = |flags: &str| desk.json(&format!("eval --env probe-env --policy random {flags}"));
    let found = play("--set env.task=counting --set env.length=99 --episodes 1000");
    assert!(found["episodes"] == 1000 && (number(&found["mean_length"]) - 50.0).abs() < 3.0, "{found}");
    assert_eq!(play("--set env.task=counting"), play("--set env.task=counting --seed 1"));
    assert_ne!(play("--set env.task=counting"), play("--set env.task=counting --seed 2"));

    let endless = play("--set env.length=1M --set eval.max_length=50 --episodes 3");
    assert_eq!([&endless["mean_return"], &endless["std_return"], &endless["unfinished"]].map(number), [50.0, 0.0, 3.0]);
    desk.run("eval --env cartpole --policy random --set algorithm.lr=1").ends(2, &["does not apply"]);
}

#[test]
fn a_trace_shows_true_final_observations_and_replays_from_its_actions() {
    let desk = Desk::new();
    let text = desk.run("trace cartpole --steps 200 --seed 3").ends(0, &[]).stdout;
    let steps = lines(&text);
    assert!(steps.len() == 200 && steps.iter().any(|step| step["terminated"] == true));
    for (step, after) in steps.iter().zip(&steps[1..]) {
        assert_eq!(step["next_obs"] != after["obs"], step["terminated"] == true);
    }
    desk.write(
        "actions",
        steps.iter().map(|step| format!("{}\r\n", step["action"].as_u64().unwrap())).collect::<String>(),
    );
    assert_eq!(desk.run("trace cartpole --seed 3 --actions actions").ends(0, &[]).stdout, text);
    desk.run("trace cartpole --actions actions --steps 201").ends(2, &["has 200 actions"]);
}

#[test]
fn a_trace_checks_its_actions_before_it_starts() {
    let desk = Desk::new();
    for (line, phrase) in
        [("2", "is 2, outside 0..1"), ("0.5", "whole numbers"), ("[0, 1]", "cannot be [0,1]"), ("left", "not JSON")]
    {
        desk.write("actions", format!("0\n{line}\n"));
        assert_eq!(desk.run("trace cartpole --actions actions").ends(2, &[phrase, "actions:2"]).stdout, "");
    }
    desk.write("actions", "[5]\n-0.5\n");
    let steps = lines(&desk.run("trace pendulum --actions actions").ends(0, &[]).stdout);
    assert_eq!([&steps[0]["action"], &steps[1]["action"]], [&json!([2.0]), &json!([-0.5])]);

    let action = json!({ "one": 1, "several": [2, 0], "switches": [0, 1, 1], "dial": [1.5] });
    desk.write("actions", action.to_string());
    assert_eq!(
        desk.run("trace probe-env --set env.task=match --actions actions").ends(0, &[]).json()["action"],
        action
    );
}

#[test]
fn plugins_and_devices_describe_themselves() {
    let desk = Desk::new();
    let printed = |line: &str, phrases: &[&str]| {
        let text = desk.run(line).ends(0, &[]).stdout;
        phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no {phrase:?} in:\n{text}"));
    };
    printed("list", &["cartpole-ppo", "mountain-car-continuous", "mlp", "Proximal"]);
    printed("show ppo", &["lr = 0.0003", "or a schedule", "sandlot:plugin/tensors@1.1.0"]);
    printed("show file:pendulum", &["gravity = 10", "action: box [1] of f32: -2..2"]);
    printed(
        "show probe-env --set env.task=match --set env.masked=true",
        &["several: multi-discrete [3, 2]; masked", "critics only"],
    );
    printed("devices", &["cpu ", "gpu:0 "]);
    assert_eq!(desk.json("show cartpole")["spec"]["action"][0]["space"], json!({ "type": "discrete", "n": 2 }));
    desk.run("show ppp").ends(2, &["did you mean `ppo`?"]);
}

#[test]
fn the_version_names_each_format_and_shells_get_completions() {
    let desk = Desk::new();
    let version = desk.run("--version").ends(0, &[]).stdout;
    assert!(
        ["WIT package 1.1.0", "cluster protocol", "server protocol 1", "checkpoint format 1"]
            .iter()
            .all(|part| version.contains(part)),
        "{version}"
    );
    desk.write(
        "complete.sh",
        desk.run("completions bash").ends(0, &[]).stdout
            + "COMP_WORDS=(sandlot swe); COMP_CWORD=1; _sandlot sandlot swe sandlot; echo $COMPREPLY",
    );
    assert_eq!(std::process::Command::new("bash").arg(desk.path("complete.sh")).output().unwrap().stdout, b"sweep\n");
    for shell in ["bash", "zsh", "fish"] {
        let script = desk.run(&format!("completions {shell}")).ends(0, &[]).stdout;
        assert!(script.contains("json") && !script.contains("drive") && !script.contains("predict"), "{shell}");
        let offers = |flag: &str| script.contains(&format!("--{flag}")) || script.contains(&format!("-l {flag} "));
        assert!(offers("init") && !["trial", "adopt", "pin"].into_iter().any(offers), "{shell}");
    }
}

#[test]
fn a_suggested_command_works_in_a_shell_whatever_the_folder_is_called() {
    let desk = Desk::new();
    let suggests = |line: &str, path: &str| {
        let said = Output::of(desk.wrapped(&[], line).arg(path).spawn().unwrap()).ends(0, &[]).stderr;
        said.split_once("next, try `sandlot ").unwrap().1.split('`').next().unwrap().to_owned()
    };
    assert_eq!(suggests("plugin new --kind env --lang c", "my games/walk"), "plugin check 'my games/walk'");
    let next = suggests(&format!("train --env cartpole {SMALL} --steps 64 --out"), "Ann's $run");
    let script = format!("exec \"$0\" {next} --episodes 1");
    Output::of(desk.wrapped(&["sh", "-c", &script], "").spawn().unwrap()).ends(0, &[]);
}
