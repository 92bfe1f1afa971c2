//! The Python and Rust SDKs are level: what is written in one gives the results of its twin in the other.

use std::path::Path;
use std::process::{Command, Stdio};

use sandlot_tensor::{Device, Team};
use serde_json::{Value, json};

use crate::rig::{Desk, Output, SMALL, assert_close, lines, listed, number, set, source};
use crate::updates::assert_matches_reference_on;
use crate::workshop::{generated, written};

fn copied(algorithm: &str) -> String {
    generated(&format!("--from {algorithm} --lang python"))
}

/// A file of `tests/plugins`.
fn python(path: &str) -> String {
    written(&path.replace(['/', '_'], "-"), &format!("tests/plugins/{path}.py"))
}

/// Trains with each of two plugins in place of `PLUGIN`. The weights must have moved, and be the same.
#[track_caller]
fn assert_same_weights(flags: &str, plugins: [&str; 2]) {
    let [rust, python] = plugins.map(|plugin| {
        let desk = Desk::new();
        let run = desk.json(&format!("train {} --device cpu --out run", flags.replace("PLUGIN", plugin)));
        let weights = desk.weights("run", run["steps"].as_u64().unwrap());
        assert_ne!(weights, desk.weights("run", 0));
        weights
    });
    assert_eq!(Vec::from_iter(rust.keys()), Vec::from_iter(python.keys()));
    for (name, values) in rust {
        let tolerance = 1e-5 * values.iter().fold(1.0, |most, value| f64::from(value.abs()).max(most));
        let expected = Vec::from_iter(values.into_iter().map(f64::from));
        assert_close(python[&name].clone(), &expected, tolerance, &format!("{name}, with {flags}"));
    }
}

#[test]
fn v_trace_and_replay_in_python_match_the_references_of_the_rust_built_ins() {
    let files = [include_str!("../reference/vtrace.json"), include_str!("../reference/replay.json")];
    let mut cases =
        Vec::from_iter(files.into_iter().flat_map(|file| serde_json::from_str::<Vec<Value>>(file).unwrap()));
    for config in cases.iter_mut().map(|case| case["config"].as_array_mut().unwrap()) {
        let name = config.iter().find_map(|line| line.as_str()?.strip_prefix("algorithm.plugin=")).unwrap();
        config.push(format!("algorithm.plugin={}", copied(name.trim_matches('"'))).into());
    }
    assert_matches_reference_on(&Device::Cpu(Team::new(2)), &cases);
}

#[test]
fn the_algorithms_in_python_have_the_options_and_abilities_of_the_rust_ones() {
    for name in ["ppo", "impala", "appo", "dqn", "sac", "td3", "pqn", "reinforce"] {
        let [rust, python] = [name, &copied(name)].map(|plugin| {
            let shown = Desk::new().json(&format!("show {plugin}"));
            let keys = ["name", "type", "default", "min", "choices", "live", "only_if", "default_if"];
            let options = shown["options"].as_array().unwrap().iter().map(|option| json!(keys.map(|key| &option[key])));
            let all = options.chain(shown["abilities"].as_array().unwrap().iter().cloned());
            std::collections::BTreeSet::from_iter(all.map(|entry| entry.to_string()))
        });
        assert_eq!(rust, python, "{name}");
    }
}

#[test]
fn replay_and_whole_episodes_in_python_give_the_weights_of_the_rust_built_ins() {
    let replay =
        "run.envs=2 eval.episodes=2 policy.hidden=[8] algorithm.warmup=40 algorithm.minibatch=16 algorithm.rollout=3";
    let rainbow = "algorithm.dueling=true algorithm.priority_exponent=0.6 algorithm.noise_persistence=0.5";
    for (name, env, assignments) in [
        ("dqn", "cartpole", format!("{replay} {rainbow} algorithm.target_every=49")),
        ("dqn", "probe-env", format!("{replay} env.task=counting env.masked=true algorithm.n_step=1")),
        ("sac", "pendulum", format!("{replay} algorithm.noise_persistence=0.5 algorithm.updates_per_step=0.3")),
        ("td3", "pendulum", format!("{replay} algorithm.noise_persistence=0.5 algorithm.updates_per_step=0.3")),
        (
            "dqn",
            "stateless-cartpole",
            format!("{replay} policy.plugin=mingru algorithm.sequence=4 algorithm.quantiles=3"),
        ),
        ("pqn", "cartpole", "run.envs=2 eval.episodes=2 policy.hidden=[8] algorithm.optimizer=muon".into()),
        ("reinforce", "shortlist", "run.envs=16 env.tasks=4 algorithm.baseline=best".into()),
    ] {
        let flags = format!("--env {env} --algorithm PLUGIN {} --steps 300", set(&assignments));
        assert_same_weights(&flags, [name, &copied(name)]);
    }
}

#[test]
fn several_value_heads_and_every_optimiser_setting_work_alike() {
    for assignments in ["optimizer=adamw", "optimizer=rmsprop algorithm.shared=true", "optimizer=sgd policy.plugin=gru"]
    {
        let flags = format!(
            "--env pendulum --algorithm PLUGIN {} --steps 128",
            set(&format!("run.envs=4 eval.episodes=2 algorithm.{assignments}"))
        );
        assert_same_weights(&flags, ["probe-values", &python("twins/two_values")]);
    }
}

#[test]
fn recurrent_and_scoring_policies_in_python_give_the_weights_of_the_rust_built_ins() {
    let small = set("run.envs=4 algorithm.rollout=16 algorithm.epochs=2 policy.size=5 policy.encoder.plugin=lstm");
    assert_same_weights(&format!("--env cartpole --policy PLUGIN {small} --steps 128"), ["gru", &python("twins/gru")]);
    let flags =
        format!("--env {} --policy PLUGIN --algorithm reinforce --set run.envs=16 --steps 200", python("bargains"));
    assert_same_weights(&flags, ["linear-softmax", &python("twins/linear_softmax")]);
}

#[test]
fn a_game_in_python_plays_trains_resumes_and_draws_as_the_rust_one() {
    let [rust, python] = ["connect-four", &python("twins/connect_four")].map(|env| {
        let desk = Desk::new();
        let trace = lines(&desk.run(&format!("trace {env} --steps 200")).ends(0, &[]).stdout);
        desk.json(&format!("train --env {env} {SMALL} --set agents.player.opponent=past --steps 192 --out run"));
        let hash = desk.json("resume run --steps 384")["weights_sha256"].clone();
        desk.json(&format!("eval --env {env} --policy random --record film.gif --set eval.max_length=3 --episodes 1"));
        (trace, hash, std::fs::read(desk.path("film.gif")).unwrap())
    });
    assert_eq!((rust.0, rust.1), (python.0, python.1));
    assert!(rust.2 == python.2, "the pictures differ");
}

#[test]
fn a_game_in_python_has_groups_and_agents_that_leave_and_a_scripted_policy_has_memory() {
    let (desk, relay, counter) = (Desk::new(), python("runners"), python("counter"));
    assert_eq!(desk.json(&format!("plugin check {relay}"))["ok"], true);
    let steps = lines(&desk.run(&format!("trace {relay} --steps 7 --set env.length=9")).ends(0, &[]).stdout);
    let acting = Vec::from_iter(steps.iter().map(|step| step["action"].as_object().unwrap().len()));
    assert_eq!(acting, [3, 2, 2, 1, 2, 1, 3]);
    assert!(steps[1]["terminated"]["runner.0"] == true && steps[4]["over"] == false && steps[5]["over"] == true);
    assert!(steps[5]["truncated"]["runner.1"] == true && steps[5]["truncated"]["coach.0"] == true);

    // A runner earns its action, which is 2 except at the third step. The coach earns 1 on its turn, and else loses 1.
    let metrics = desk.json(&format!("eval --env {relay} --policy {counter} --episodes 20"))["metrics"].take();
    assert_eq!(["runner/return", "coach/return", "steps"].map(|key| number(&metrics[key])), [5.5, 0.0, 4.0]);
    desk.run(&format!("eval --env {relay} --policy {counter} --set policy.refuse=true")).ends(2, &["refuses to play"]);
}

#[test]
fn tic_tac_toe_in_python_is_learned_by_self_play() {
    let example = |name: &str| written(name, &format!("plugins/examples/{name}/plugin.py"));
    let (desk, game, minimax) = (Desk::new(), example("tic-tac-toe"), example("tic-tac-toe-minimax"));
    let config = source("plugins/examples/tic-tac-toe/self-play.toml");
    desk.json(&format!("train {config} --env {game} --device cpu --set eval.every=0 --out run"));
    let rate = |opponent: &str, kind: &str| {
        number(&desk.json(&format!("eval run --opponent {opponent} --episodes 1000"))["metrics"][kind])
    };
    let (wins, draws) = (rate("random", "win_rate"), rate(&minimax, "draw_rate"));
    assert!(wins > 0.85 && draws > 0.85, "{wins} {draws}");
}

#[test]
fn tasks_and_candidates_in_python_are_searched_and_learned() {
    let (desk, env) = (Desk::new(), python("bargains"));
    assert_eq!(desk.json(&format!("plugin check {env}"))["ok"], true);
    let best = desk.json(&format!("search --env {env}"));
    desk.json(&format!("train shortlist-reinforce --env {env} --device cpu --steps 20k --out run"));
    let learned = desk.json("eval run");
    let scores =
        |found: &Value| Vec::from_iter(found["tasks"].as_array().unwrap().iter().map(|row| number(&row["score"])));
    assert_eq!(scores(&learned), scores(&best));
    assert!(scores(&best).len() == 12 && number(&best["splits"]["test"]["geomean"]) > 1.0, "{best}");
    assert!(desk.read("run/parameters.csv").contains("stop.spent"));
}

#[test]
fn a_watching_stage_and_a_sticky_wrapper_in_python_work_as_the_rust_built_ins() {
    let [rust, python] =
        [["plateau".into(), "sticky-actions chance=1".into()], ["twins/plateau", "twins/sticky_actions"].map(python)]
            .map(|[stage, wrapper]: [String; 2]| {
                let (desk, wrappers) = (Desk::new(), listed("wrappers", &[&wrapper]));
                let stages = listed("stages", &[&format!("{stage} source=train metric=entropy patience=192")]);
                let train = format!("train --env connect-four {SMALL} --set run.log_every=64 {wrappers} {stages}");
                desk.json(&format!("{train} --steps 128 --out run"));
                // The resumed run watches another metric, which never improves.
                let run = desk.json("resume run --steps 4096 --set stages.0.metric=skipped_steps");
                desk.run(&format!("{train} --steps 128 --set stages.0.metric=nonsense"))
                    .ends(1, &["no training row has had"]);
                (run["steps"].clone(), run["weights_sha256"].clone())
            });
    assert_eq!(rust, python);
    assert_eq!(rust.0, 384);
}

#[test]
fn a_rust_environment_and_a_game_are_unit_tested_with_plain_cargo() {
    let desk = Desk::new();
    desk.run("plugin new walk --kind env --lang rust").ends(0, &[]);
    desk.write("walk/src/harness.rs", include_str!("../plugins/harness.rs"));
    desk.write("walk/src/lib.rs", desk.read("walk/src/lib.rs") + "#[cfg(test)]\nmod harness;\n");
    // With this profile, target and folder, the SDK's macros are those that the other tests' plugins were built with.
    let mut cargo = Command::new("cargo");
    cargo.args(["test", "--release", "--target", "host-tuple"]).current_dir(desk.path("walk"));
    cargo.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("plugins"));
    cargo.env_remove("CARGO_PROFILE_RELEASE_INCREMENTAL").env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0");
    let done = Output::of(cargo.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    assert!(done.status == Some(0) && done.stdout.contains("9 passed"), "{}\n{}", done.stdout, done.stderr);
    assert!(!done.stderr.contains("warning"), "{}", done.stderr);
}
