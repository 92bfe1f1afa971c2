//! Tasks, candidates, whole episodes, and search.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::{Value, json};

use crate::rig::{Desk, assert_close, number, set, source};
use crate::servers::served;

fn geomean(report: &Value, split: &str) -> f64 {
    number(&report["splits"][split]["geomean"])
}

#[test]
fn the_planted_heuristic_is_learned_to_within_a_tenth_of_a_percent() {
    let desk = Desk::new();
    let best = desk.json("search shortlist-reinforce --method exhaustive --episodes 2k");
    assert!(
        best["tasks"].as_array().unwrap().iter().all(|task| task["exact"] == true) && geomean(&best, "test") > 1.03
    );
    for (run, flags) in [
        ("mean", ""),
        ("best", "--set algorithm.baseline=best"),
        ("mlp", "--policy mlp-scorer --set algorithm.lr=0.01"),
        ("ppo", "--algorithm ppo --set algorithm.lr=0.01 --set algorithm.rollout=16 --set algorithm.epochs=4"),
    ] {
        desk.json(&format!("train shortlist-reinforce --device cpu --out {run} {flags}"));
        let learned = desk.json(&format!("eval {run}"));
        for split in ["train", "test"] {
            assert!(
                (0.999..=1.0001).contains(&(geomean(&learned, split) / geomean(&best, split))),
                "{run}: {}",
                learned["splits"]
            );
        }
    }
    let log = desk.read("mean/parameters.csv");
    let last = BTreeMap::from_iter(log.lines().next().unwrap().split(',').zip(log.lines().last().unwrap().split(',')));
    let weight = |name: &str| last[&*format!("policy.pick.{name}")].parse::<f64>().unwrap();
    assert_close(
        ["cost", "pressure", "size", "noise"].map(|name| 6.0 * weight(name) / weight("uses")),
        &[4.0, -5.0, -2.0, 0.0],
        1.0,
        "the weights",
    );

    let budget = |method| {
        geomean(
            &desk.json(&format!(
                "search --env shortlist {} --method {method} --episodes 300",
                set("env.candidates=24 env.tasks=20")
            )),
            "train",
        )
    };
    assert!(budget("auto") > budget("random"));
}

#[test]
fn whole_episodes_repeat_across_threads_devices_nodes_and_resuming() {
    let (desk, flags) =
        (Desk::new(), "shortlist-reinforce --set algorithm.baseline=best --set run.envs=24 --device cpu");
    let whole = desk.json(&format!("train {flags} --steps 600 --out whole --set run.threads=1"));
    desk.json(&format!("train {flags} --steps 300 --out halves --set run.threads=5"));
    for other in
        [desk.json("resume halves --steps 600"), desk.json(&format!("launch local {flags} --steps 600 --actors 2"))]
    {
        assert_eq!((&other["steps"], &other["weights_sha256"]), (&whole["steps"], &whole["weights_sha256"]));
    }
    assert_eq!(desk.read("halves/parameters.csv"), desk.read("whole/parameters.csv"));
    assert_eq!(desk.read("whole/parameters.csv").lines().count() as f64, number(&whole["updates"]) + 2.0);

    let step =
        desk.json(&format!("train {} --steps 100 --out gpu", flags.replace("cpu", "gpu")))["steps"].as_u64().unwrap();
    desk.json(&format!("train {flags} --steps 100 --out cpu"));
    let [gpu, cpu] =
        ["gpu", "cpu"].map(|run| Vec::from_iter(desk.weights(run, step).into_values().flatten().map(f64::from)));
    assert_close(gpu, &cpu, 1e-4, "the weights");
    desk.run("train shortlist-reinforce --set run.envs=12").ends(2, &["cannot have 8 for each task"]);
    desk.run("train shortlist-reinforce --set eval.episodes=5")
        .ends(2, &["each of the environment's tasks is played once"]);
}

const PICK: &str = "train s.toml --out run --policy linear-softmax --set algorithm.lr=0.1";

#[test]
fn invalid_and_held_out_tasks_are_counted_and_never_trained_on() {
    for flags in [
        "--algorithm reinforce --set run.envs=16 --set algorithm.rollouts=4",
        "--set algorithm.rollout=64 --set algorithm.epochs=4",
    ] {
        let desk = served("corpus = true");
        desk.json(&format!("{PICK} --steps 3k --set eval.every=0 {flags}"));
        assert!(
            !desk.read("resets").contains("held-out")
                && number(&desk.rows("run", "train").pop().unwrap()["invalid_episodes"]) > 0.0
        );
        let report = desk.json("eval run --allow-programs --csv tasks.csv");
        let train = &report["splits"]["train"];
        assert_eq!(
            Value::from_iter(["better", "same", "worse", "invalid"].map(|key| train[key].clone())),
            json!([1, 2, 0, 1]),
            "{flags}"
        );
        assert_close(
            [geomean(&report, "train"), geomean(&report, "test")],
            &[(10.0f64 / 6.0).cbrt(), 10.0 / 6.0],
            1e-6,
            "the geomeans",
        );
        assert!(train["best"]["task"] == "easy" && report["episodes"] == 3);
        assert!(
            desk.read("tasks.csv")
                .contains("\n\"'=hard,one\",train,6.0,6.0,1.0\nempty,train,10.0,10.0,1.0\nbroken,train,,10.0,\n")
        );
    }
}

#[test]
fn a_slow_episode_holds_up_no_other() {
    // The first episode goes on only once the round's other 11 have begun. Those of `empty` are not logged.
    let desk = served("corpus = true, fault = 'dawdle', others = 12");
    let summary = desk.json(&format!(
        "{PICK} --steps 1 --algorithm reinforce {}",
        set("eval.every=0 run.envs=16 algorithm.rollouts=4")
    ));
    let resets = desk.read("resets");
    let words = Vec::from_iter(resets.lines().map(|line| line.split_once(' ').unwrap()));
    assert_eq!(
        (&summary["restarts"], words.len(), BTreeSet::from_iter(words.iter().map(|own| own.1)).len()),
        (&json!(0), 12, 3)
    );
}

#[test]
fn llvms_passes_are_chosen_better_than_at_random() {
    let (desk, example) = (Desk::new(), source("plugins/examples/llvm-size"));
    let mut corpus = Command::new("python3");
    corpus
        .arg(format!("{example}/corpus.py"))
        .arg(desk.path("corpus"))
        .args(["--functions", "24"])
        .env("PYTHONDONTWRITEBYTECODE", "1");
    assert!(corpus.status().unwrap().success());
    desk.json(&format!(
        "train {example}/size.toml --device cpu --steps 8k --out run --set env.options.corpus={}",
        desk.path("corpus").display()
    ));
    let [learned, random] =
        ["", "--policy random"].map(|flags| geomean(&desk.json(&format!("eval run --allow-programs {flags}")), "test"));
    assert!(learned > 1.2 * random, "{learned} against {random}");
}

#[test]
fn a_task_that_crashes_is_named_and_costs_only_its_own_score() {
    let desk = served("corpus = true, fatal = 'held-out', limit = 2");
    let trained =
        desk.run(&format!("{PICK} --algorithm reinforce --set run.envs=8 --steps 1k --set eval.every=100 --json"));
    assert_eq!(trained.ends(0, &["on the task `held-out`"]).json()["restarts"], 2);
    for command in ["eval run --allow-programs", "search s.toml"] {
        let report = desk.json(command);
        // The time limit leaves room for one pick.
        assert!(report["splits"]["test"]["invalid"] == 1 && report["tasks"][0]["score"] == 7.0, "{report}");
    }
}
