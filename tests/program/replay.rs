//! The replay buffer, and the algorithms that learn from it.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use sandlot_contract::{Moment, ReplayPlan};
use sandlot_sandbox::{Experience, Recording};
use sandlot_tensor::random::Key;
use sandlot_tensor::{Column, Device, Engine, Table, Team, Workload};
use sandlot_train::{LocalActors, Replay, SharedReplay, Wanted, Weights};

use crate::rig::{Desk, job, number};

const ENVS: usize = 3;
const BATCH: usize = 2000;
const WINDOW: usize = 3;
const SMALL: &str =
    "--device cpu --set policy.hidden=[8] --set algorithm.minibatch=8 --set algorithm.warmup=40 --set eval.episodes=2";

/// A replay of stacked, masked steps that are all different, beside a plain record of them.
struct Rig {
    recording: std::sync::Arc<Recording>,
    replay: SharedReplay,
    engine: Engine,
    /// The bytes of each step that was added, by environment and then by time.
    record: Vec<Vec<Vec<u8>>>,
}

/// The bytes of some columns in one row of a table, end to end.
fn row(table: &Table, columns: &[Column], index: usize) -> Vec<u8> {
    // Fragments have `start` only so that the replay can see gaps.
    columns
        .iter()
        .filter(|&&column| table.columns().any(|(own, spec)| own == column && spec.name != "start"))
        .flat_map(|&column| table.row(column, index))
        .copied()
        .collect()
}

impl Rig {
    fn filled(steps: usize, capacity: usize, priority_exponent: f64) -> Self {
        let config = "env.plugin=probe-env env.task=counting env.masked=true env.length=12 env.ending=either run.envs=3 \
            preprocess.frame_stack=4 algorithm.plugin=dqn algorithm.n_step=3 algorithm.priority_exponent=1";
        let job = job(&config.split_whitespace().collect::<Vec<_>>());
        let (_, recording) = job.record(0).unwrap();
        let programs: Vec<_> = recording.graph.programs().filter(|&program| program != recording.acting).collect();
        let workload = Workload { programs: &programs, time: WINDOW, batch: BATCH, exploring: true, valid: None };
        let engine = Engine::new(&Device::Cpu(Team::new(1)), &recording.graph, workload).unwrap();
        let plan = ReplayPlan { steps, capacity, warmup: 0, batch: BATCH, window: WINDOW, priority_exponent };
        let mut replay = Replay::new(&job, &recording, plan, engine.inputs()).unwrap();

        let wanted = Wanted { recordings: std::slice::from_ref(&recording), columns: &[replay.columns()], time: steps };
        let actors = LocalActors::new(&job, &wanted, 2, &Device::Cpu(Team::new(1))).unwrap();
        actors.reset(0, &Moment::at(0)).unwrap();
        actors.collect(&Team::new(2), &Weights::of(vec![job.initial_state(&recording)], Moment::at(0)), 0).unwrap();
        let (shares, mut record) = ([0, 1].map(|share| actors.fragments(share)), vec![Vec::new(); ENVS]);
        let fragments = shares.each_ref().map(|own| (&own[0].tables[0], own[0].environments.start));
        replay.add(&fragments);
        for (fragment, first) in fragments {
            (0..steps * fragment.batch()).for_each(|index| {
                record[first + index % fragment.batch()].push(row(fragment, &replay.columns(), index))
            });
        }
        Self { recording, replay: SharedReplay::new(replay), engine, record }
    }

    /// Draws a batch, checks that each window is consecutive steps of the record, and returns where each starts.
    fn draw(&mut self, seed: u64) -> Vec<(usize, usize)> {
        assert!(self.replay.sample(Key::new(seed), &mut self.engine).unwrap());
        let places = self
            .record
            .iter()
            .enumerate()
            .flat_map(|(env, rows)| rows.iter().enumerate().map(move |(time, row)| (row, (env, time))));
        let (places, columns): (HashMap<_, _>, _) = (places.collect(), self.replay.lock().columns());
        let window = |index| {
            let [first, rest @ ..] =
                [0, 1, 2].map(|ahead| places[&row(self.engine.table(), &columns, ahead * BATCH + index)]);
            assert_eq!(rest, [1, 2].map(|ahead| (first.0, first.1 + ahead)));
            first
        };
        (0..BATCH).map(window).collect()
    }
}

#[test]
fn windows_are_what_was_stored_and_come_evenly_from_the_newest_steps() {
    // 10,940 steps wrap around the buffer and evict a block, and the steps that stay lie in two blocks.
    for (steps, exponent) in [(30, 0.0), (10_940, 0.0), (10_940, 1.0)] {
        let (mut rig, mut counts) = (Rig::filled(steps, 40 * ENVS, exponent), HashMap::new());
        (0..20).flat_map(|seed| rig.draw(seed)).for_each(|place| *counts.entry(place).or_insert(0.0) += 1.0);
        let times = steps.saturating_sub(40)..steps - WINDOW + 1;
        let expected = (20 * BATCH) as f64 / (times.len() * ENVS) as f64;
        assert!(counts.len() == times.len() * ENVS && counts.keys().all(|(_, time)| times.contains(time)));
        assert!(counts.values().all(|count: &f64| (count - expected).abs() < 5.0 * expected.sqrt()));
    }
}

#[test]
fn the_mask_that_follows_a_step_is_its_own_episodes() {
    let mut rig = Rig::filled(100, 1000, 0.0);
    rig.draw(0);
    let (table, columns) = (rig.engine.table(), &rig.recording.columns);
    for (next, mask) in
        table.values::<f32>(columns.next[0]).chunks(12).zip(table.values::<u8>(columns.next_mask[0].unwrap()).chunks(4))
    {
        assert_eq!(mask, [0, 1, 2, 3].map(|choice| u8::from(choice != next[10] as u32 % 4)));
    }
}

#[test]
fn priorities_set_the_chance_of_each_window() {
    let mut rig = Rig::filled(22, 1000, 0.5);
    let errors: Vec<_> = rig.draw(0).iter().map(|&(env, _)| [1.0, -4.0, 25.0][env]).collect();
    rig.replay.prioritize(&errors);
    let drawn = rig.draw(1);
    for (env, share) in [1.0, 2.0, 5.0].into_iter().enumerate() {
        let chances = rig.engine.table().values::<f32>(rig.recording.columns.chance).iter().zip(&drawn);
        let own: Vec<_> = chances.filter(|(_, place)| place.0 == env).map(|(chance, _)| *chance).collect();
        assert!(
            (own.len() as f32 - BATCH as f32 * share / 8.0).abs() < 20.0
                && own.iter().all(|chance| (chance - share * 3.0 / 8.0).abs() < 1e-4)
        );
    }
}

#[test]
fn a_draw_from_a_game_has_all_agents_of_one_environment_and_takes_a_column_back() {
    const AGENTS: usize = 3;
    let job = job(&["env.plugin=probe-game", "run.envs=4"]);
    let (recording, device) = (job.record(0).unwrap().1, Device::Cpu(Team::new(1)));
    let (obs, action) = (recording.columns.observation[0], recording.columns.action[0]);
    let workload =
        Workload { programs: &[recording.acting], time: 1, batch: 50 * AGENTS, exploring: true, valid: None };
    let mut engine = Engine::new(&device, &recording.graph, workload).unwrap();
    let plan = ReplayPlan { steps: 20, capacity: 100, warmup: 0, batch: 50, window: 1, priority_exponent: 0.0 };
    let mut replay = SharedReplay::new(Replay::new(&job, &recording, plan, &[obs, action]).unwrap());

    let wanted = Wanted { recordings: std::slice::from_ref(&recording), columns: &[replay.lock().columns()], time: 20 };
    let actors = LocalActors::new(&job, &wanted, 1, &device).unwrap();
    actors.reset(0, &Moment::at(0)).unwrap();
    actors.collect(&Team::new(1), &Weights::of(vec![job.initial_state(&recording)], Moment::at(0)), 0).unwrap();
    let fragment = actors.fragments(0)[0].tables[0].clone();
    replay.lock().add(&[(&fragment, 0)]);

    assert!(replay.sample(Key::new(0), &mut engine).unwrap());
    let drawn = engine.table().values::<u8>(obs).to_vec();
    let environment_bytes = AGENTS * fragment.row(obs, 0).len();
    let stored = Vec::from_iter(fragment.values::<u8>(obs).chunks(environment_bytes));
    assert!(drawn.iter().any(|&byte| byte != 0) && drawn.chunks(environment_bytes).all(|own| stored.contains(&own)));

    replay.lock().write_back(action, &9i32.to_ne_bytes().repeat(50 * AGENTS)).unwrap();
    assert!(replay.lock().write_back(obs, &drawn).is_err());
    assert!(replay.sample(Key::new(0), &mut engine).unwrap());
    assert_eq!((engine.table().values::<i32>(action), engine.table().values(obs)), (&[9; 50 * AGENTS][..], &drawn[..]));
}

#[test]
fn a_time_out_is_not_a_death() {
    let dqn = "--algorithm dqn --set algorithm.target_every=40 --set algorithm.updates_per_step=1";
    let sac = "--algorithm sac --set env.task=dial --set algorithm.tau=0.05 --set algorithm.entropy_weight=1e-9";
    let td3 = "--algorithm td3 --set env.task=dial --set algorithm.tau=0.1 --set algorithm.warmup=100";
    let pqn = "--algorithm pqn --set algorithm.epsilon=1";
    let recurrent =
        format!("{dqn} --policy mingru --set policy.size=4 --set algorithm.sequence=2 --set algorithm.burn_in=1");
    for algorithm in [
        &format!("{dqn} --set algorithm.n_step=1"),
        &format!("{dqn} --set algorithm.n_step=3"),
        &recurrent,
        sac,
        td3,
        pqn,
    ] {
        for (ending, length, expected) in [("truncated", 2, 10.0), ("terminated", 1, 1.0)] {
            let desk = Desk::new();
            let small = if algorithm == pqn { SMALL.replace("warmup=40", "rollout=4") } else { SMALL.into() };
            desk.json(&format!(
                "train --env probe-env {algorithm} {small} --set env.ending={ending} --set env.length={length} --set run.envs=4 \
                 --set algorithm.gamma=0.9 --set algorithm.lr=[[0,0.02],[8k,1e-4]] --set run.log_every=100 --steps 8k --out run {}",
                crate::rig::set(crate::rig::RAW)
            ));
            let value = number(&desk.rows("run", "train").last().unwrap()["q"]);
            assert!((value - expected).abs() < 0.05, "{value} when {ending}, with {algorithm}");
        }
    }
}

/// `probe-env` panics if it is given a masked action.
#[test]
fn no_masked_action_is_taken_in_a_million_steps() {
    let flags = "--set run.envs=256 --set algorithm.epsilon=0.5 --set algorithm.noise_persistence=0.5 --set algorithm.updates_per_step=0.001 --steps 1M --out run";
    let desk = Desk::new();
    desk.json(&format!(
        "train --env probe-env --set env.task=counting --set env.masked=true --algorithm dqn {SMALL} {flags}"
    ));
    assert_eq!(desk.json("eval run --episodes 2000")["episodes"], 2000);
}

#[test]
fn masked_runs_pass_debug_numerics_and_resume_exactly() {
    let dqn = format!("dqn {SMALL} --set algorithm.updates_per_step=0.1");
    for algorithm in [&dqn, "pqn --set policy.hidden=[8] --set algorithm.rollout=4 --device cpu"] {
        let (desk, env) = (Desk::new(), "--env probe-env --set env.task=counting --set env.masked=true");
        let train = format!("train {env} --algorithm {algorithm} --set run.envs=4");
        let whole = desk.json(&format!("{train} --steps 512 --debug-numerics"));
        desk.json(&format!("{train} --steps 256 --out run"));
        assert_eq!(desk.json("resume run --steps 512")["weights_sha256"], whole["weights_sha256"], "{algorithm}");
    }
}

#[test]
fn two_halves_equal_the_whole_with_the_replay_and_its_priorities() {
    let dqn = "--env cartpole --algorithm dqn --set algorithm.priority_exponent=0.6 --set algorithm.n_step=3 --set preprocess.frame_stack=2";
    let others =
        ["sac", "td3"].map(|name| format!("--env pendulum --algorithm {name} --set algorithm.noise_persistence=0.9"));
    let recurrent =
        "--env stateless-cartpole --algorithm dqn --policy mingru --set policy.size=4 --set algorithm.sequence=4";
    for algorithm in [dqn, &others[0], &others[1], recurrent] {
        let desk = Desk::new();
        let train =
            format!("train {algorithm} {SMALL} --set algorithm.replay=10k --set algorithm.updates_per_step=0.02");
        desk.json(&format!("{train} --steps 30k --set run.threads=1 --out run"));
        let resumed = desk.json("resume run --steps 60k --set run.threads=3");
        assert_eq!(resumed["weights_sha256"], desk.json(&format!("{train} --steps 60k"))["weights_sha256"]);
    }
}

#[test]
fn checkpoints_share_their_replay_and_survive_its_loss() {
    let desk = Desk::new();
    let flags =
        "--set algorithm.updates_per_step=0.01 --set algorithm.priority_exponent=0.5 --set checkpoint.every=20k";
    desk.json(&format!("train --env cartpole --algorithm dqn {SMALL} {flags} --steps 40k --out run"));
    let files = fs::read_dir(desk.checkpoint("run", 40_000)).unwrap().map(|entry| entry.unwrap().path());
    let shared: Vec<_> = files.filter(|path| fs::metadata(path).unwrap().nlink() == 2).collect();
    assert_eq!(shared.len(), 1);

    fs::write(&shared[0], "").unwrap();
    desk.run("resume run --steps 41k").ends(0, &["1 of the replay's 3 files", "at step 40000"]);
    assert!(!desk.run("resume run --steps 42k").ends(0, &[]).stderr.contains("warning"));
    desk.run("resume run --steps 43k --set run.envs=4")
        .ends(0, &["2 of the replay's 2 files", "open episodes restart"]);

    // An emptied replay warms up again.
    desk.json(
        "resume run --steps 43100 --set run.envs=2 --set algorithm.warmup=500 --set algorithm.updates_per_step=1",
    );
    assert!(desk.rows("run", "train").last().unwrap()["loss"].is_null());
}

#[test]
fn weights_that_cannot_act_are_not_saved() {
    let desk = Desk::new();
    desk.run("train cartpole-dqn --device cpu --set algorithm.lr=1e30 --out run").ends(1, &["DIR@best"]);
    assert_eq!(desk.checkpoints("run"), [0]);
}
