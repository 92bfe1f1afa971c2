//! Holds the SDKs level. One environment and one game, written in each language, must give the same results.

use std::sync::Arc;

use sandlot_contract::{Group, Spec};
use serde_json::{Value, json};

use crate::rig::{Desk, SMALL, lines, set};
use crate::workshop::{gauge, written};

/// The languages, by their files' extensions. The first is the one that the others are compared with.
const LANGUAGES: [&str; 6] = ["rs", "c", "cpp", "go", "py", "js"];

fn trace(desk: &Desk, env: &str, flags: &str) -> Vec<Value> {
    lines(&desk.run(&format!("trace {env} --steps 60 {}", set(flags))).ends(0, &[]).stdout)
}

/// A spec as the host reads it, whichever keys its JSON has left out.
fn understood(json: &Value) -> String {
    let spec = Arc::new(Spec::parse(&json.to_string()).unwrap());
    let describe =
        |Group { name, teams, spec }: &Group| format!("{name} {teams:?} {:?}", [&spec.observation, &spec.action]);
    let groups = Vec::from_iter(spec.groups().iter().map(describe));
    format!("{groups:?} {:?}", (&spec.metrics, spec.time_limit, spec.max_slots, &spec.corpus))
}

/// What a random policy scores.
fn scores(desk: &Desk, env: &str, flags: &str) -> Value {
    desk.json(&format!("eval --env {env} --policy random {flags}"))
}

/// Checks a plugin, and that a run resumes bit for bit in mid-episode, also on another number of threads.
#[track_caller]
fn assert_is_sound(desk: &Desk, env: &str, flags: &str) {
    assert_eq!(desk.json(&format!("plugin check {env}"))["ok"], true, "{env}");
    let train = format!("train --env {env} {SMALL} {flags} --set run.threads=1");
    let whole = desk.json(&format!("{train} --steps 256"));
    desk.json(&format!("{train} --steps 128 --out half"));
    let resumed = desk.json("resume half --steps 256 --set run.threads=2");
    assert_eq!(resumed["weights_sha256"], whole["weights_sha256"], "{env}");
}

#[track_caller]
fn assert_alike(found: &Value, expected: &Value, language: &str) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&found[key], value, "`{key}` in {language}");
    }
}

#[test]
fn every_sdk_gives_the_same_environment() {
    let results = LANGUAGES.map(|language| {
        let (desk, env) = (Desk::new(), gauge(language));
        assert_is_sound(&desk, &env, "--set env.length=5");
        desk.run(&format!("trace {env} --set env.length=13")).ends(2, &["13 is unlucky", "env.length"]);
        desk.run(&format!("trace {env} --set env.length=1001")).ends(2, &["env.length", "1000"]);
        desk.run(&format!("trace {env} --set env.levels=three")).ends(2, &["env.levels", "two"]);
        let shown = desk.json(&format!("show {env} --set env.levels=two"));
        let options = shown["options"].as_array().unwrap().iter().filter(|option| option["name"] != "fault");
        let steps = |length| trace(&desk, &env, &format!("env.length={length} env.negate=true env.pay=[[0,0],[16,4]]"));
        let mut steps = [steps(4), steps(9)];
        // Each SDK has its own generator.
        for step in steps.iter_mut().flatten() {
            (step["obs"]["dice"], step["next_obs"]["dice"]) = (Value::Null, Value::Null);
        }
        let scored = scores(&desk, &env, r#"--set env.label=a"b\c --record film.gif"#);
        json!({
            "spec": understood(&shown["spec"]),
            "options": Vec::from_iter(options.map(|own| ["name", "type", "default", "help", "live", "choices"].map(|key| &own[key]))),
            "steps": steps,
            "scores": scored,
            "tasks": scores(&desk, &env, "--set env.levels=two"),
            "film": std::fs::read(desk.path("film.gif")).unwrap(),
        })
    });
    let (short, long) = (&results[0]["steps"][0], &results[0]["steps"][1]);
    assert!(short[3]["terminated"] == true && long[5]["truncated"] == true && short[8]["reward"] == -2.0);
    assert_eq!(short[1]["next_obs"]["seen"][3], short[1]["action"]["dial"][0]);
    assert_eq!(results[0]["scores"]["metrics"]["letters"], 5.0);
    // The second task pays 1 more for each of the four steps.
    assert_eq!(results[0]["tasks"]["tasks"][1]["score"], 8.0);
    LANGUAGES.iter().zip(&results).for_each(|(language, found)| assert_alike(found, &results[0], language));
}

#[test]
fn every_sdk_that_has_games_gives_the_same_game() {
    let languages = Vec::from_iter(LANGUAGES.into_iter().filter(|language| *language != "js"));
    let play = |language: &&str| {
        let (desk, env) =
            (Desk::new(), written(&format!("tally-{language}"), &format!("tests/plugins/tally.{language}")));
        assert_is_sound(&desk, &env, "");
        desk.run(&format!("eval --env {env} --policy random --record film.gif")).ends(1, &["cannot be drawn"]);
        json!({
            "spec": understood(&desk.json(&format!("show {env}"))["spec"]),
            "steps": trace(&desk, &env, ""),
            "scores": scores(&desk, &env, "--episodes 200"),
        })
    };
    let results = Vec::from_iter(languages.iter().map(play));
    let steps = results[0]["steps"].as_array().unwrap();
    assert!(steps.iter().any(|step| step["terminated"]["runner.0"] == true && step["over"] == false));
    assert!(steps.iter().any(|step| step["truncated"]["judge.0"] == true && step["over"] == true));
    languages.iter().zip(&results).for_each(|(language, found)| assert_alike(found, &results[0], language));
}

#[test]
fn a_trap_shows_the_guests_own_message_and_stack() {
    for (language, phrases) in [
        ("py", &["KeyError: 'missing'", "File \"plugin.py\", line", "in stumble\n    return {}[\"missing\"]"][..]),
        ("js", &["RangeError: missing\n    in stumble\n    in step", "[gauge-js] about to stumble"]),
        ("c", &["missing\n", "    in stumble\n", "[gauge-c] about to stumble"]),
        ("cpp", &["missing\n", "    in Gauge::stumble()\n", "[gauge-cpp] about to stumble"]),
        ("go", &["missing\n    in main.stumble at ", "plugin.go:", "[gauge-go] about to stumble"]),
    ] {
        Desk::new().run(&format!("trace {} --set env.label=raise", gauge(language))).ends(1, phrases);
    }
    let phrases = ["the probe gave up at probes/probe-env/src/lib.rs:", "\n    in probe_env::misbehave\n"];
    Desk::new().run("trace probe-env --set env.fault=panic").ends(1, &phrases);
}

#[test]
fn a_go_field_that_cannot_be_saved_is_named_and_costs_only_the_open_episodes() {
    let (desk, env) = (Desk::new(), gauge("go"));
    desk.run(&format!("train --env {env} {SMALL} --set env.label=closure --steps 128 --out run"))
        .ends(0, &["episodes will restart on resuming, since the field `unsavable` holds a func()"]);
    desk.run("resume run --steps 256").ends(0, &[]);
}

#[test]
fn go_collects_its_garbage_between_and_within_calls() {
    // These episodes allocate many times the limit.
    let flags = "--episodes 60000 --set limits.memory_mb=32";
    assert_eq!(scores(&Desk::new(), &gauge("go"), flags)["mean_return"], 4.0);
}
