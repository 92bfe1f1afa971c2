//! What a cluster learns.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use super::{Cluster, eventually, train_with_remote_actors};
use crate::rig::{Desk, SMALL, assert_close, number, set};

#[test]
fn lock_step_training_gives_the_weights_of_one_process() {
    for flags in [
        format!("--env cartpole {SMALL} --steps 640"),
        format!("--env cartpole {SMALL} --steps 256 {}", set("policy.batch_norm=true policy.dropout=0.2")),
        "cartpole-dqn --device cpu --steps 2k".into(),
        "pendulum-sac --device cpu --steps 1200 --set run.envs=4".into(),
    ] {
        let (together, alone) = (train_with_remote_actors(&flags, 3), Desk::new().json(&format!("train {flags}")));
        for key in ["steps", "updates", "episodes", "mean_return", "eval_return", "weights_sha256"] {
            assert_eq!(together[key], alone[key], "{flags}: {key}");
        }
    }
}

#[test]
fn asynchronous_steps_are_counted_exactly() {
    for recipe in ["cartpole-impala", "stateless-cartpole-appo"] {
        let mut cluster = Cluster::lead(&format!("{recipe} --device cpu --steps 20k --set cluster.actors=3"));
        let actors = [(); 3].map(|()| cluster.join(""));
        let summary = cluster.finish(actors);
        let [steps, sampled, trained, dropped] =
            ["steps", "sampled_steps", "trained_steps", "dropped_steps"].map(|key| number(&summary[key]));
        assert!((20_000.0..21_100.0).contains(&steps) && steps == trained && sampled == trained + dropped, "{summary}");
    }
}

#[test]
fn two_learners_make_one_learners_updates() {
    for flags in [
        format!("--env pendulum {SMALL} --steps 256"),
        format!("--env pendulum {SMALL} --steps 256 {}", set("policy.batch_norm=true policy.dropout=0.2")),
        "cartpole-dqn --device cpu --steps 1100".into(),
    ] {
        let mut cluster = Cluster::lead(&format!("{flags} --set cluster.learners=2"));
        let nodes = [cluster.join("--role learner --device cpu"), cluster.join("")];
        let (step, desk) = (cluster.finish(nodes)["steps"].as_u64().unwrap(), &cluster.desk);
        desk.json(&format!("train {flags} --out alone"));
        let (together, first) = (desk.weights("run", step), desk.weights("alone", 0));
        assert_ne!(together, first);
        for (name, values) in desk.weights("alone", step) {
            let values = Vec::from_iter(values.into_iter().map(f64::from));
            let scale = values.iter().fold(1.0, |most: f64, value| most.max(value.abs()));
            assert_close(together[&name].iter().copied(), &values, 2e-5 * scale, &name);
        }
    }
}

#[test]
fn images_arrive_the_same_compressed_and_spooled() {
    let flags = format!(
        "--env bricks --device cpu --steps 128{}",
        set("env.view=pixels run.envs=4 algorithm.rollout=16 algorithm.minibatch=64 algorithm.epochs=1 eval.every=0")
    );
    let spool = Desk::new();
    let spooled = format!("--spool {}", spool.path("").display());
    spool.write("sandlot-spool-1/lock", "");
    spool.write("sandlot-spool-1/2/up.1", "what a crash has left");
    let expected = Desk::new().json(&format!("train {flags}"))["weights_sha256"].clone();
    for (leader, actor) in [("--set cluster.compress=true", ""), (&spooled, &spooled)] {
        let mut cluster = Cluster::lead(&format!("{flags} {leader}"));
        let mut actor = cluster.join(actor);
        assert_eq!(cluster.leader.ends(0, &[])["weights_sha256"], expected);
        actor.ends(0, &[]);
        assert!(!actor.log().contains("warning"), "{}", actor.log());
    }
    assert_eq!(spool.path("").read_dir().unwrap().count(), 0);
}

#[test]
fn a_node_fetches_the_plugins_and_status_shows_it() {
    let mut cluster =
        Cluster::lead(&format!("--env probe-env {SMALL} --steps 1G --set cluster.evaluators=1 --set eval.every=640"));
    assert_eq!(cluster.desk.path("secret").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    cluster.desk.run("secret secret").ends(2, &["cannot write secret"]);
    let (own, line) =
        (Desk::new(), format!("join {} --secret {}", cluster.address, cluster.desk.path("secret").display()));
    let mut nodes =
        [super::Process::start(&own, &[("SANDLOT_CACHE_DIR", "cache")], &line), cluster.join("--role evaluator")];
    let busy = |status: &serde_json::Value| {
        status["nodes"].as_array().is_some_and(|all| all.len() == 3 && all.iter().all(|node| node["steps"] != 0))
    };
    let status = eventually(|| cluster.leader.log(), || Some(cluster.status()).filter(busy));
    for (role, pid) in [("learner", cluster.leader.pid()), ("actor", nodes[0].pid()), ("evaluator", nodes[1].pid())] {
        let node = status["nodes"].as_array().unwrap().iter().find(|node| node["role"] == role).unwrap();
        assert!(
            node["pid"] == pid
                && node["device"].as_str().unwrap().starts_with("cpu")
                && number(&node["bytes_sent"]) > 0.0,
            "{node}"
        );
    }
    assert_eq!(own.path("cache/fetched/plugins").read_dir().unwrap().count(), 3);
    assert!(cluster.desk.run(&format!("status {} --secret secret", cluster.address)).stdout.contains("evaluator"));
    cluster.join("--role learner").ends(2, &["the job has its 1 learners"]);
    cluster.leader.signal(Signal::INT);
    cluster.leader.ends(130, &[]);
    nodes.iter_mut().for_each(|node| drop(node.ends(0, &[])));
    cluster.desk.json("eval run@best --episodes 2");
    cluster.desk.json(&format!("resume run --steps {}", cluster.desk.checkpoints("run").last().unwrap() + 64));
}

#[test]
fn a_node_grants_a_folder_only_if_its_own_command_line_does() {
    let data = Desk::new();
    let mut cluster =
        Cluster::lead(&format!("--env cartpole {SMALL} --steps 64 --set folders.env={}", data.path("").display()));
    cluster.join("").ends(2, &["--allow-dir"]);
    cluster.leader.says("a plugin would be able to read");
    let actor = cluster.join("--allow-dir");
    cluster.finish([actor]);
}

#[test]
fn settings_that_cannot_apply_are_refused() {
    let desk = Desk::new();
    desk.run("secret secret").ends(0, &[]);
    desk.write("short", "hunter2");
    for (line, phrase) in [
        ("train cartpole-ppo --set cluster.actors=2", "only for runs that lead a cluster"),
        ("train cartpole-ppo --listen 127.0.0.1:0", "--secret"),
        ("train cartpole-ppo --listen 127.0.0.1 --secret secret", "is no address"),
        ("train cartpole-ppo --listen 127.0.0.1:0 --secret short", "at least 32 characters"),
        ("train cartpole-appo --listen 127.0.0.1:0 --secret secret --set pipeline.overlap=false", "always overlap"),
        ("launch local cartpole-ppo --actors 17", "17 actors cannot share 16 environments"),
        ("join 127.0.0.1:1 --secret secret --set algorithm.lr=1", "does not apply to `join`"),
    ] {
        desk.run(line).ends(2, &[phrase]);
    }
    assert!(!desk.path("runs").exists());
}

#[test]
fn an_actor_may_store_infinities_as_one_process_may() {
    let desk = Desk::new();
    let flags = crate::executors::prepare(&desk).1 + " --device cpu --set algorithm.stores_infinity=true";
    let mut cluster = Cluster::lead_at(desk, &flags);
    let actor = cluster.join("--allow-programs");
    cluster.finish([actor]);
    assert_eq!(cluster.desk.rows("run", "train")[0]["finite"], 0.0);
}

#[test]
fn a_slow_actor_is_named_and_loses_its_environments() {
    let cluster =
        Cluster::lead(&format!("--env cartpole {SMALL} --steps 1G --set cluster.actors=3 --set eval.every=0"));
    let actors = [(); 3].map(|()| cluster.join(""));
    let (slow, named) = (&actors[1], format!("(pid {}) is ", actors[1].pid()));
    cluster.advances();
    eventually(
        || cluster.leader.log(),
        || {
            slow.signal(Signal::STOP);
            std::thread::sleep(std::time::Duration::from_millis(400));
            slow.signal(Signal::CONT);
            cluster.leader.log().contains(&named).then_some(())
        },
    );
    assert!(cluster.leader.says(&named).contains("times as slow as the others"), "{}", cluster.leader.log());
    let status = cluster.status();
    let node = status["nodes"].as_array().unwrap().iter().find(|node| node["pid"] == slow.pid()).unwrap();
    assert!(number(&node["envs"]) < 2.0, "{status}");
    cluster.advances();
}
