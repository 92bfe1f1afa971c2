//! Several agents.

use std::collections::BTreeMap;

use sandlot_contract::Moment;
use sandlot_tensor::{Device, Team};
use sandlot_train::{LocalActors, Wanted, Weights};

use crate::rig::{Desk, job, lines, number, set};

fn train(algorithm: &str, assignments: &str) -> String {
    let batch = if algorithm == "ppo" { "algorithm.minibatch=256 algorithm.epochs=2" } else { "algorithm.batch=128" };
    let flags = set(&format!("run.envs=8 algorithm.rollout=16 {batch} {assignments}"));
    format!("train --env probe-game --algorithm {algorithm} --device cpu {flags}")
}

#[derive(Debug, Clone, PartialEq)]
struct Transition {
    /// The episode, the agent, the step, and its last action.
    obs: Vec<f32>,
    next: Vec<f32>,
    action: i32,
    rewards: [f32; 2],
    start: bool,
    terminated: bool,
    truncated: bool,
    /// Whether padding follows it.
    last: bool,
}

/// The transitions of each row of the batch, over several rollouts.
fn collect(threads: usize, assignments: &str) -> BTreeMap<usize, Vec<Transition>> {
    const TIME: usize = 5;
    let job =
        job(&Vec::from_iter(["env.plugin=probe-game", "run.envs=4"].into_iter().chain(assignments.split_whitespace())));
    let (recording, team) = (job.record(0).unwrap().1, Team::new(threads));
    let (columns, valid) = (&recording.columns, recording.columns.valid.unwrap());
    let stored = [columns.before_step(), columns.after_step(), columns.action.clone(), vec![valid]].concat();
    let wanted = Wanted { recordings: std::slice::from_ref(&recording), columns: &[stored], time: TIME };
    let actors = LocalActors::new(&job, &wanted, threads, &Device::Cpu(Team::new(1))).unwrap();
    actors.reset(0, &Moment::at(0)).unwrap();
    let mut streams = BTreeMap::<_, Vec<_>>::new();
    for step in (0..40).map(|rollout| (rollout * TIME * 4) as u64) {
        actors.collect(&team, &Weights::of(vec![job.initial_state(&recording)], Moment::at(step)), step).unwrap();
        for share in 0..actors.shares() {
            let own = &actors.fragments(share)[0];
            let (table, first) = (&own.tables[0], own.environments.start * job.width(0));
            let flag = |column, row: usize| table.values::<u8>(column).get(row).copied();
            for row in (0..TIME * table.batch()).filter(|&row| flag(valid, row) == Some(1)) {
                streams.entry(first + row % table.batch()).or_default().push(Transition {
                    obs: table.values(columns.observation[0])[row * 4..][..4].to_vec(),
                    next: table.values(columns.next[0])[row * 4..][..4].to_vec(),
                    action: table.values(columns.action[0])[row],
                    rewards: [columns.last_reward, columns.reward].map(|column| table.values(column)[row]),
                    start: flag(columns.start, row) == Some(1),
                    terminated: flag(columns.terminated, row) == Some(1),
                    truncated: flag(columns.truncated, row) == Some(1),
                    last: flag(valid, row + table.batch()) == Some(0),
                });
            }
        }
    }
    streams
}

#[test]
fn a_transition_runs_from_an_action_to_the_next_turn_and_sums_the_rewards_between() {
    let streams = collect(1, "");
    assert_eq!((streams.len(), &streams), (12, &collect(3, "")));
    for (row, stream) in streams {
        assert!(stream[0].start && stream.iter().any(|step| step.rewards[1] > 2.0));
        for (step, after) in stream.iter().zip(&stream[1..]) {
            assert_eq!(step.next, [step.obs[0], (row % 3) as f32, step.obs[2] + step.rewards[1], step.action as f32]);
            let timed_out = step.next[2] == 7.0;
            assert_eq!((step.truncated, after.start), (timed_out || step.last, timed_out || step.terminated));
            if after.start {
                assert!(after.obs[0] != step.obs[0] && (after.obs[3], after.rewards[0]) == (-1.0, 0.0));
            } else {
                assert_eq!((&after.obs, after.rewards[0]), (&step.next, step.rewards[1]));
            }
        }
    }
}

#[test]
fn what_opponents_play_is_not_learned_from() {
    let agents =
        |assignments| Vec::from_iter(collect(2, assignments).into_values().map(|stream| stream[0].obs[1] as u8));
    assert_eq!(agents("agents.left.opponent=random"), [0, 2, 1, 2, 0, 2, 1, 2]);
    assert_eq!(agents("agents.right.opponent=random"), [0, 1, 0, 1, 0, 1, 0, 1]);
    assert_eq!(agents("agents.left.opponent=past agents.right.opponent=past"), [0, 1, 2, 0, 1, 2, 0, 1, 2]);
}

#[test]
fn groups_learn_apart_with_masks_memory_and_images_at_once() {
    let networks = "env.task=cues policy.plugin=gru policy.size=16 algorithm.shared=true algorithm.lr=5e-3 algorithm.gamma=0.5 \
                    policy.encoder={plugin='cnn',channels=[4],kernels=[2],strides=[1],hidden=[]} run.steps=20k eval.every=0";
    let fines = |algorithm, more: &str| {
        let desk = Desk::new();
        desk.json(&format!("{} --out run", train(algorithm, &format!("{networks} {more}"))));
        let metrics = desk.json("eval run")["metrics"].clone();
        -number(&metrics["left/return"]) - number(&metrics["right/return"])
    };
    for (algorithm, apart) in
        [("ppo", "agents.right.size=12"), ("impala", "env.unlike=true"), ("appo", "agents.left.plugin=gru")]
    {
        assert!(fines(algorithm, apart) < 0.05, "{algorithm}");
    }
    // The groups must answer one picture differently.
    assert!(fines("ppo", "") > 1.0);
}

#[test]
fn self_play_resumes_bit_for_bit_on_any_number_of_threads() {
    let desk = Desk::new();
    let game = "env.task=cues env.unlike=true policy.plugin=gru policy.size=4 agents.left.opponent=past self_play.every=256 \
                self_play.keep=3 algorithm.lr=0.02 algorithm.normalize_reward=true";
    let hash = |flags: &str| desk.json(&format!("{} {flags}", train("ppo", game)))["weights_sha256"].clone();
    let expected = hash("--steps 2560 --set run.threads=1");
    hash("--steps 1280 --set run.threads=3 --out halves");
    assert_eq!(desk.json("resume halves --steps 2560 --set run.threads=2")["weights_sha256"], expected);
    assert_eq!(desk.json("train halves/config.toml")["weights_sha256"], expected);
    assert_ne!(hash("--steps 2560 --set self_play.keep=1"), expected);
    let names = Vec::from_iter(desk.weights("halves", 2560).into_keys());
    assert!(names.contains(&"left/policy.state.weight".into()) && names.contains(&"right/policy.state.weight".into()));
}

#[test]
fn a_trace_shows_each_agent_and_plays_again() {
    let desk = Desk::new();
    let first = desk.run("trace probe-game --steps 60").ends(0, &[]).stdout;
    let steps = lines(&first);
    assert!(
        steps.iter().any(|step| step["over"] == true) && steps.iter().any(|step| step["obs"].get("right.0").is_none())
    );
    desk.write("actions", steps.iter().map(|step| format!("{}\n", step["action"])).collect::<String>());
    assert_eq!(desk.run("trace probe-game --actions actions").ends(0, &[]).stdout, first);
}

#[test]
fn a_fault_names_the_group_and_the_environment() {
    Desk::new()
        .run(&train("ppo", "env.nan=true"))
        .ends(1, &["environment `probe-game`", "in environment", "`left/obs.obs` is NaN"]);
}

#[test]
fn what_a_game_cannot_do_is_refused_by_name() {
    for (line, phrase) in [
        (
            "train --env connect-four --algorithm muzero".into(),
            "algorithm `muzero` cannot handle this environment's several agents",
        ),
        (train("ppo", "agents.lfet.opponent=random"), "did you mean `left`?"),
        (train("ppo", "agents.left.opponent=mlp"), "takes a scripted policy"),
        (train("ppo", "agents.left.opponent=connect-four-blocker"), "it plays only `connect-four`"),
        (train("ppo", "agents.right.opponent=random agents.right.hidden=[3]"), "`hidden` does not apply"),
        (train("ppo", "self_play.keep=2"), "only for games with"),
        (train("ppo", "eval.opponent=past"), "only a scripted opponent"),
        (train("ppo", "preprocess.frame_stack=2"), "cannot be preprocessed"),
        (train("ppo", "env.unlike=true agents.right.opponent=past run.envs=1"), "`right` would be played by opponents"),
        ("train cartpole-ppo --set agents.agent.opponent=random".into(), "it has only one agent"),
        ("train cartpole-ppo --set eval.opponent=random".into(), "no other team"),
    ] {
        let desk = Desk::new();
        desk.run(&line).ends(2, &[phrase]);
        assert!(!desk.path("runs").exists());
    }
}

#[test]
fn a_runs_config_builds_each_groups_networks_again() {
    let desk = Desk::new();
    desk.json(&format!(
        "{} --steps 128 --out run",
        train("ppo", "agents.right.hidden=[5] networks.value.activation=relu")
    ));
    assert_eq!(desk.weights("run", 128)["right/value.layer0.bias"].len(), 5);
    desk.json("resume run --steps 256 --set agents.left.opponent=random");
    desk.run("resume run --set agents.right.activation=relu").ends(2, &["`agents.right` does not apply to `resume`"]);
}
