//! Environments in outside programs.

use std::io::Write;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::cluster::{Process, eventually};
use crate::rig::{Desk, Output, assert_close, is_running, lines, number, set, source};

/// A desk whose `s.toml` runs the tests' server with these options.
pub fn served(options: &str) -> Desk {
    let (desk, script) = (Desk::new(), source("tests/plugins/server.py"));
    let env = format!("plugin = 'server'\ncommand = ['python3', '{script}']\nservers = 2\noptions = {{ {options} }}");
    desk.write("s.toml", format!("[run]\nenvs = 4\ndevice = 'cpu'\n[env]\n{env}"));
    desk
}

const TRAIN: &str = "train s.toml --out run --set algorithm.rollout=20 --set algorithm.epochs=1 --set eval.every=0";

#[test]
fn the_manuals_server_trains_with_every_kind_of_algorithm() {
    let (example, manual) =
        (source("plugins/examples/walk-server"), std::fs::read_to_string(source("docs/servers.md")).unwrap());
    let script = std::fs::read_to_string(format!("{example}/server.py")).unwrap();
    assert!(manual.contains(&script) && script.lines().count() <= 30);
    for (command, flags) in [
        ("train", "ppo"),
        ("train", "appo --steps 20k"),
        ("train", "dqn"),
        ("train", "reinforce --steps 5k"),
        ("launch local --actors 2", "ppo"),
    ] {
        let run = Desk::new().run(&format!("{command} {example}/walk.toml --device cpu --json --algorithm {flags}"));
        let summary = run.ends(0, &["outside the sandbox"]).json();
        assert!(number(&summary["eval_return"]) >= -3.0, "{flags}: {summary}");
    }
}

#[test]
fn prints_and_the_number_of_servers_change_nothing() {
    let hash = |options, flags| served(options).json(&format!("{TRAIN} --steps 160 {flags}"))["weights_sha256"].clone();
    let plain = hash("", "");
    assert_eq!(
        [hash("fault = 'chatter'", ""), hash("", "--set env.servers=1"), hash("slots = 1", "--set env.servers=0")],
        [(); 3].map(|()| plain.clone())
    );
    served("slots = 1").run(TRAIN).ends(2, &["2 servers, which hold 1 each, cannot hold 4"]);
}

#[test]
fn on_a_gpu_the_actions_of_half_the_servers_are_chosen_at_once() {
    let train = |servers: usize, device: &str| {
        let (desk, flags) =
            (served(""), set(&format!("env.servers={servers} run.actor_device={device} policy.hidden=[]")));
        let dispatches = desk.json(&format!("{TRAIN} --steps 160 {flags}"))["gpu"]["dispatches"].clone();
        (Vec::from_iter(desk.weights("run", 160).into_values().flatten().map(f64::from)), dispatches)
    };
    let [cpu, two, three, four] = [(2, "cpu"), (2, "gpu"), (3, "gpu"), (4, "gpu")].map(|(n, device)| train(n, device));
    assert!(two.1.is_u64() && two == three && two == four, "{} {} {}", two.1, three.1, four.1);
    assert_close(two.0, &cpu.0, 1e-4, "the weights");
}

#[test]
fn a_server_that_goes_wrong_is_replaced_and_its_last_words_are_shown() {
    for (fault, phrase) in [
        ("exit", "it exited with status 3"),
        ("hang", "it gave no reply for 2 s"),
        ("garble", "its reply is not JSON"),
        ("late", "where request"),
        ("long", "its `obs` has 2 values"),
        ("done", "its reply has `done`"),
        ("error", "I give up"),
    ] {
        let limit = if fault == "hang" { "--set limits.call_seconds=2" } else { "" };
        let run = served(&format!("fault = '{fault}'")).run(&format!("{TRAIN} --steps 160 --json {limit}"));
        let summary = run.ends(0, &[phrase, "| these are my last words"]).json();
        assert!(summary["restarts"] == 1 && summary["mean_return"] == 5.0, "{fault}: {summary}");
    }
    served("fault = 'nan'").run(TRAIN).ends(1, &["environment `server` at train/", "`reward` is NaN", "at step"]);

    let desk = served("fault = 'exit', always = true");
    desk.run(&format!("{TRAIN} --set limits.restarts=1")).ends(1, &["`limits.restarts`"]);
    desk.run("replay run/calls/env-0-1.jsonl --allow-programs").ends(1, &["the failure is reproduced", "status 3"]);
}

#[test]
fn killing_and_freezing_servers_loses_only_their_open_episodes_and_the_log_replays() {
    let desk = served("");
    let flags = set("env.servers=4 run.log_calls=true limits.call_seconds=2");
    let mut run = Process::start(&desk, &[], &format!("{TRAIN} --steps 1G --json {flags}"));
    let working = |restarts: [u64; 4]| {
        let ready = |all: &Vec<Value>| {
            all.len() == 4
                && all
                    .iter()
                    .zip(restarts)
                    .all(|(own, count)| own["restarts"] == count && number(&own["requests"]) > 99.0)
        };
        let status = || {
            serde_json::from_str::<Value>(&desk.run("status run --json").stdout).ok()?["servers"].as_array().cloned()
        };
        eventually(|| run.log(), || status().filter(ready))
    };
    let before = working([0; 4]);
    for key in ["latency_seconds", "cpu_seconds", "memory_bytes"] {
        assert!(number(&before[0][key]) > 0.0, "{}", before[0]);
    }
    assert!(desk.run("status run").stdout.contains("train/3"));
    let pid = |server: &Value| number(&server["pid"]) as i32;
    for (server, signal) in before.iter().zip([Signal::KILL, Signal::STOP]) {
        kill_process(Pid::from_raw(pid(server)).unwrap(), signal).unwrap();
    }
    let after = working([1, 1, 0, 0]);
    assert!(!is_running(pid(&before[1])) && (2..4).all(|index| pid(&before[index]) == pid(&after[index])));
    run.signal(Signal::INT);
    let summary = run.ends(130, &["signal 9", "gave no reply"]);
    // Each episode has five steps. The others are those of the two that were lost, and of the four that are open.
    assert!(number(&summary["steps"]) - 5.0 * number(&summary["episodes"]) <= 2.0 * 4.0 + 2.0 * 4.0, "{summary}");
    desk.run("status run").ends(2, &["no run with servers"]);

    let logs = Vec::from_iter(desk.path("run/calls").read_dir().unwrap().map(|entry| entry.unwrap().path()));
    assert_eq!(logs.len(), 6);
    for log in logs {
        _ = std::fs::remove_dir_all(desk.path(".data"));
        desk.run(&format!("replay {}", log.display())).ends(2, &["--allow-programs"]);
        let replayed = desk.json(&format!("replay {} --allow-programs", log.display()));
        assert!(replayed["outcome"] == "same" && number(&replayed["calls"]) > 50.0, "{replayed}");
    }
    desk.write(
        "other.jsonl",
        desk.read("run/calls/env-2-1.jsonl").replacen(
            "\"options\":{}",
            "\"options\":{\"fault\":\"long\",\"always\":1}",
            1,
        ),
    );
    desk.run("replay other.jsonl --allow-programs").ends(1, &["the first difference"]);
}

#[test]
fn no_process_of_a_servers_tree_survives() {
    for killed in [false, true] {
        let desk = served("children = true");
        let mut run = Process::start(&desk, &[], &format!("{TRAIN} --steps {}", if killed { "1G" } else { "80" }));
        run.says("steps/s");
        if killed {
            run.signal(Signal::KILL)
        } else {
            drop(run.ends(0, &[]))
        }
        let pids = Vec::from_iter(desk.read("pids").split_whitespace().map(|pid| pid.parse::<i32>().unwrap()));
        assert_eq!(pids.len(), 9);
        eventually(|| format!("{pids:?}"), || (!pids.iter().any(|&pid| is_running(pid))).then_some(()));
    }
}

#[test]
fn a_config_from_elsewhere_starts_no_program_unless_it_is_allowed() {
    let desk = served("children = true");
    desk.run(&format!("{TRAIN} --steps 80")).ends(0, &[]);
    desk.run("secret secret").ends(0, &[]);
    let leader =
        Process::start(&desk, &[], "train s.toml --steps 1 --listen 127.0.0.1:0 --secret secret --set eval.every=0");
    let join = format!("join {} --secret secret", leader.says("listening on "));
    let lines = ["resume run --steps 160", "eval run", "eval run --env server", "show run/config.toml", &join];
    // A leader's config and a file that is only shown are never the user's own, whatever they have started.
    for line in &lines[3..] {
        desk.run(line).ends(2, &["outside the sandbox", "--allow-programs"]);
    }
    std::fs::remove_dir_all(desk.path(".data")).unwrap();
    desk.write("pids", "");
    for line in lines {
        desk.run(line).ends(2, &["outside the sandbox", "--allow-programs"]);
    }
    assert_eq!(desk.read("pids"), "");
    for line in lines {
        desk.run(&format!("{line} --allow-programs")).ends(0, &[]);
    }
    desk.run("train --env server --set env.command=[./absent]").ends(2, &["cannot start `./absent`"]);
    desk.run("train --env server --set env.command=[/bin/true]").ends(2, &["exited with status 0"]);
}

#[test]
fn a_served_component_is_the_same_environment() {
    let desk = Desk::new();
    let mut child = desk.wrapped(&[], "serve cartpole").stdin(Stdio::piped()).spawn().unwrap();
    let requests = [
        json!({ "call": "step" }),
        json!({ "call": "open", "slots": 2, "options": { "time_limit": 1 } }),
        json!({ "call": "reset", "slot": 1, "seed": 5 }),
        json!({ "call": "step", "slot": 1, "action": 7 }),
        json!({ "call": "step", "slot": 2, "action": 0 }),
        json!({ "call": "step", "slot": 1, "action": 1 }),
    ];
    for (id, mut request) in requests.into_iter().enumerate() {
        request["id"] = id.into();
        writeln!(child.stdin.as_mut().unwrap(), "{request}").unwrap();
    }
    let replies = lines(&Output::of(child).ends(0, &[]).stdout);
    assert_eq!(
        Vec::from_iter(replies.iter().map(|reply| reply["error"].is_string())),
        [true, false, false, true, true, false]
    );
    assert!(
        replies[5]["reply"] == 5
            && replies[5]["truncated"] == true
            && number(&replies[5]["obs"][1]) > number(&replies[2]["obs"][1]) + 0.15
    );

    for (env, key, least) in
        [("cartpole", "eval_return", 100.0), ("connect-four", "episodes", 500.0), ("shortlist", "episodes", 500.0)]
    {
        let command = format!("--set env.command=[{},serve,{env}]", env!("CARGO_BIN_EXE_sandlot"));
        let summary = desk.json(&format!("train --env server {command} --device cpu --steps 20k"));
        assert!(number(&summary[key]) > least && summary["restarts"] == 0, "{summary}");
    }
}
