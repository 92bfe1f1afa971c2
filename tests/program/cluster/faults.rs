//! Nodes that die, freeze or are cut off.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::process::Signal;

use super::relay::Relay;
use super::{Cluster, Process, eventually};
use crate::rig::{SMALL, number};

/// The faults come while the agent is still learning.
fn solves_through_faults(recipe: &str) {
    let mut cluster =
        Cluster::lead(&format!("{recipe} --device cpu --steps 1G --set cluster.actors=3 --set cluster.evaluators=1"));
    let relay = Relay::to(&cluster.address, 2);
    let [killed, frozen, steady, evaluator] =
        ["", "", "", "--role evaluator"].map(|flags| cluster.join_at(&relay.address, flags));
    cluster.advances();
    killed.signal(Signal::KILL);
    frozen.signal(Signal::STOP);
    let added = cluster.join_at(&relay.address, "");
    for node in [&killed, &frozen] {
        assert_eq!(cluster.leader.says(&format!("(pid {}) is lost: ", node.pid())), "it has been silent for 8 s");
    }
    cluster.advances();
    frozen.signal(Signal::CONT);
    cluster.leader.says_times(&format!("(pid {}) has joined", frozen.pid()), 2);
    assert!(relay.wire.lost.load(Relaxed) > 0);

    relay.wire.loss.store(100, Relaxed);
    std::thread::sleep(Duration::from_secs(20));
    assert_eq!(cluster.status()["nodes"].as_array().unwrap().len(), 1);
    relay.wire.loss.store(2, Relaxed);
    let healed = cluster.advances() as f64;
    eventually(|| cluster.leader.log(), || (cluster.status()["nodes"].as_array().unwrap().len() == 5).then_some(()));
    let solved = |line: &str| {
        serde_json::from_str(line).is_ok_and(|row: serde_json::Value| {
            row["kind"] == "eval" && number(&row["step"]) > healed && number(&row["mean_return"]) >= 475.0
        })
    };
    eventually(|| cluster.leader.log(), || cluster.desk.read("run/metrics.jsonl").lines().any(solved).then_some(()));
    cluster.leader.signal(Signal::INT);
    cluster.leader.ends(130, &[]);
    for mut node in [frozen, steady, added, evaluator] {
        node.ends(0, &["no leader at", "the run is over"]);
    }
}

#[test]
fn cartpole_is_solved_through_deaths_packet_loss_and_a_partition() {
    std::thread::scope(|scope| {
        for recipe in ["cartpole-appo", "cartpole-ppo", "cartpole-dqn"] {
            scope.spawn(|| solves_through_faults(recipe));
        }
    });
}

#[test]
fn a_run_outlives_its_leader_and_a_learner() {
    let mut cluster = Cluster::lead(&format!(
        "--env cartpole {SMALL} --steps 1G --set checkpoint.every=640 --set cluster.learners=2 --set cluster.silence_seconds=3"
    ));
    let (mut actor, learner) = (cluster.join(""), cluster.join("--role learner --device cpu"));
    eventually(|| cluster.leader.log(), || cluster.desk.checkpoints("run").into_iter().find(|&step| step > 0));
    learner.signal(Signal::KILL);
    let mut learner = cluster.join("--role learner --device cpu");
    assert_ne!(cluster.leader.says("resuming from the checkpoint at step "), "0");
    cluster.advances();

    cluster.leader.signal(Signal::KILL);
    cluster.leader.child.wait().unwrap();
    let steps = cluster.desk.checkpoints("run").last().unwrap() + 640;
    cluster.leader = Process::start(
        &cluster.desk,
        &[],
        &format!("resume run --steps {steps} --json --listen {} --secret secret", cluster.address),
    );
    assert_eq!(cluster.leader.ends(0, &["resuming from"])["steps"], steps);
    actor.ends(0, &["no leader at"]);
    learner.ends(0, &[]);
}

#[test]
fn every_wait_has_a_limit() {
    let mut cluster =
        Cluster::lead(&format!("--env cartpole {SMALL} --set cluster.actors=2 --set cluster.start_seconds=0.5"));
    cluster.leader.ends(1, &["still needs 2 more actors"]);
    cluster.join("--wait 1").ends(1, &["no leader has answered"]);

    let mut cluster = Cluster::lead(&format!("--env cartpole {SMALL} --steps 1G --set cluster.empty_seconds=0.5"));
    let mut actor = cluster.join("");
    let step = cluster.advances();
    actor.signal(Signal::TERM);
    actor.ends(143, &[]);
    cluster.leader.ends(1, &["it has left", "no actor is left"]);
    assert!(*cluster.desk.checkpoints("run").last().unwrap() >= step);
}

#[test]
fn a_nodes_errors_reach_the_leader_and_the_runs_end_every_node() {
    let lead = |fault: &str| {
        Cluster::lead(&format!(
            "--env probe-env {SMALL} --steps 640 --set eval.every=0 --set env.fault_after=100 --set cluster.actors=2 --set env.fault={fault}"
        ))
    };
    let mut cluster = lead("nan-reward");
    let actors = [cluster.join(""), cluster.join("")];
    cluster.leader.ends(1, &["the actor ", "`reward`", "NaN"]);
    actors.into_iter().for_each(|mut actor| drop(actor.ends(1, &["NaN"])));

    let mut cluster = lead("panic");
    let actors = [cluster.join(""), cluster.join("")];
    assert!(number(&cluster.finish(actors)["restarts"]) > 0.0);
    cluster.leader.says("warning: the actor ");
}
