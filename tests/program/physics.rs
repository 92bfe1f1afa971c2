//! `lander` and `walker` against Gymnasium's Box2D tasks, from `reference/physics.py`.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::{Map, Value};

use crate::rig::{Desk, Output, SMALL, cache, lines, number, numbers, source};

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Contacts are chaotic, so a few episodes end otherwise than Gymnasium's. The means must agree to within
/// `most_bias` and three standard errors, and half of the episodes to within `typical_gap`.
fn assert_alike(found: &[f64], expected: &[f64], [most_bias, typical_gap]: [f64; 2], what: &str) {
    let mut gaps = Vec::from_iter(found.iter().zip(expected).map(|(found, expected)| found - expected));
    let bias = mean(&gaps);
    let error = (gaps.iter().map(|gap| (gap - bias).powi(2)).sum::<f64>()).sqrt() / gaps.len() as f64;
    gaps.sort_by(|a, b| a.abs().total_cmp(&b.abs()));
    assert!(bias.abs() <= most_bias + 3.0 * error && gaps[gaps.len() / 2].abs() <= typical_gap, "{what}: {gaps:?}");
}

#[test]
fn spaces_trajectories_and_returns_are_gymnasiums() {
    let mut python = Command::new("python3");
    python.args(["-B", &source("tests/reference/physics.py"), "--built-in"]).env("SANDLOT_CACHE_DIR", cache());
    python.env("PYTHONPATH", source("plugins/sdk/gymnasium")).env("SANDLOT", env!("CARGO_BIN_EXE_sandlot"));
    let played = Output::of(python.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()).ends(0, &[]).json();
    let answers: Map<String, Value> = serde_json::from_str(include_str!("../reference/physics.json")).unwrap();
    assert_eq!(answers.len(), 4);
    for (name, answer) in &answers {
        let found = &played[name];
        for key in ["observation", "action", "time_limit"] {
            assert_eq!(found[key], answer[key], "{name}: {key}");
        }
        // The order in which contacts are solved may differ, and that parts two walkers at once.
        let [ours, theirs] = [found, answer].map(|side| numbers(&side["trajectories"]));
        let trajectories = ours.chunks(theirs.len() / 5).zip(theirs.chunks(theirs.len() / 5));
        let alike = trajectories.filter(|(ours, theirs)| ours.iter().zip(*theirs).all(|(a, b)| (a - b).abs() <= 0.02));
        assert!(alike.count() >= if name.starts_with("lander") { 5 } else { 4 }, "{name}:\n{ours:?}\n{theirs:?}");
        // The walking agent's episodes are long, and its last bits differ between processors.
        let tolerances =
            if name.starts_with("lander") { [[0.5, 1.0], [0.5, 5.0]] } else { [[5.0, 30.0], [60.0, 200.0]] };
        for (player, expected) in answer["outcomes"].as_object().unwrap() {
            for (row, measure) in ["returns", "lengths"].into_iter().enumerate() {
                let [found, expected] = [&found["outcomes"][player], expected].map(|rows| numbers(&rows[row]));
                assert_alike(&found, &expected, tolerances[row], &format!("{name}, {player}, {measure}"));
            }
        }
    }
}

#[test]
fn a_run_resumes_bit_for_bit_in_mid_episode() {
    // The lander's gravity changes while episodes are open, and they must keep their own.
    for env in
        ["lander --set env.enable_wind=true --set env.gravity=[[0,-10],[2k,-8]]", "walker --set env.hardcore=true"]
    {
        let (desk, train) = (Desk::new(), format!("train --env {env} {SMALL}"));
        desk.json(&format!("{train} --steps 320 --out run"));
        desk.json("resume run --steps 640");
        let (resumed, whole) = (desk.json("resume run --steps 960"), desk.json(&format!("{train} --steps 960")));
        assert_eq!(resumed["weights_sha256"], whole["weights_sha256"], "{env}");
    }
}

#[test]
fn ended_episodes_leave_no_memory_behind() {
    // The stack takes half of the limit, and the worlds of these episodes would fill the rest several times.
    for (env, episodes) in [("lander", 500), ("walker --set env.time_limit=3", 200)] {
        let limits = "--set limits.memory_mb=2 --set limits.restarts=0";
        let steps = if env == "lander" { 90 * episodes } else { 3 * episodes };
        let trace = lines(&Desk::new().run(&format!("trace {env} {limits} --steps {steps}")).ends(0, &[]).stdout);
        let ended = trace.iter().filter(|step| step["terminated"] == true || step["truncated"] == true).count();
        assert!(ended * 10 > episodes * 9, "{env}: {ended}");
    }
}

#[test]
fn the_metrics_tell_how_episodes_end() {
    let metrics = |env| Desk::new().json(&format!("eval --env {env} --policy random --episodes 5"))["metrics"].clone();
    let (lander, walker) = (metrics("lander"), metrics("walker --set env.time_limit=20"));
    assert_eq!([&lander["landed"], &lander["crashed"], &walker["fell"]].map(number), [0.0, 1.0, 0.0]);
    assert!((0.001..0.5).contains(&number(&walker["distance"]).abs()), "{walker}");
}

#[test]
fn wind_is_not_set_in_vain() {
    Desk::new()
        .run("train lander-ppo --set env.wind_power=5")
        .ends(2, &["`wind_power` has no effect", "`enable_wind`"]);
}

#[test]
fn a_users_own_lander_or_walker_wins() {
    let desk = Desk::new();
    for name in ["lander", "walker"] {
        desk.write(
            &format!("own/{name}.wasm"),
            fs::read(concat!(env!("SANDLOT_COMPONENTS"), "/pendulum.wasm")).unwrap(),
        );
        let run =
            |line: &str| Output::of(desk.wrapped(&[], line).env("SANDLOT_PATH", desk.path("own")).spawn().unwrap());
        assert_eq!(run(&format!("show {name} --json")).ends(0, &[]).json()["name"], "pendulum");
        let step = run(&format!("trace {name} --steps 1")).ends(0, &[]).json();
        assert_eq!(numbers(&step["obs"]).len(), 3);
    }
}
