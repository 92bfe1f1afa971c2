//! The algorithms' arithmetic on given batches, on both back ends and on two devices.

use std::sync::Arc;

use sandlot_sandbox::{Experience, Steering};
use sandlot_tensor::random::Key;
use sandlot_tensor::{Device, Dtype, Engine, Gpu, Graph, Role, Team, Workload};
use sandlot_train::Job;
use serde_json::{Map, Value, json};

use crate::rig::{assert_close, job, number, numbers};

/// The two devices give each step a dispatch of its own, so that both kinds of kernels are checked.
fn devices() -> [Device; 3] {
    let gpu = |fusion| {
        let mut gpu = Gpu::open(0).expect("the tests need a Vulkan driver");
        gpu.variants.fusion = fusion;
        Arc::new(gpu)
    };
    [Device::Cpu(Team::new(2)), Device::Gpu(gpu(true)), Device::Gpus(vec![gpu(false), gpu(false)])]
}

/// A replay that always draws the batch that is loaded.
struct Loaded;

impl Experience for Loaded {
    fn sample(&mut self, _: Key, _: &mut Engine) -> sandlot_tensor::Result<bool> {
        Ok(true)
    }

    fn prioritize(&mut self, _: &[f32]) {}
}

/// Makes some updates from these weights on this batch.
fn update(job: &Job, device: &Device, weights: &Map<String, Value>, batch: &Value, count: u64) -> (Arc<Graph>, Engine) {
    let (mut algorithm, recording) = job.record(0).unwrap();
    let (graph, (time, size)) = (recording.graph.clone(), recording.data.table(job.settings.run.envs));
    let programs: Vec<_> = graph.programs().filter(|&program| program != recording.acting).collect();
    let workload = Workload {
        programs: &programs,
        time,
        batch: size * if recording.sees_teams() { 1 } else { job.width(0) },
        exploring: true,
        valid: recording.columns.valid.filter(|_| !recording.sees_teams()),
    };
    let mut engine = Engine::new(device, &graph, workload).unwrap();
    engine.write(0, &graph.initial_state(Key::new(1))).unwrap();
    for (name, values) in weights {
        let start = graph.info(graph.find_variable(name).expect(name)).unwrap().range.start;
        engine.write(start, &numbers(values).iter().map(|&value| value as f32).collect::<Vec<_>>()).unwrap();
    }
    for column in engine.inputs().to_vec() {
        let spec = graph.column_spec(column);
        let bytes = numbers(&batch[&spec.name]).into_iter().flat_map(|value| match spec.dtype {
            Dtype::F32 => (value as f32).to_le_bytes().to_vec(),
            Dtype::I32 => (value as i32).to_le_bytes().to_vec(),
            Dtype::U8 => vec![value as u8],
        });
        engine.table_mut().values(column).copy_from_slice(&bytes.collect::<Vec<u8>>());
    }
    engine.upload().unwrap();
    let mut steering = Steering::new(engine, graph.clone(), Key::new(0));
    steering.experience = Some(Box::new(Loaded));
    for earlier in 0..count {
        let outcome;
        (steering, outcome) =
            algorithm.update(steering, (recording.data.steps() * job.settings.run.envs) as u64, earlier);
        outcome.unwrap();
    }
    steering.engine.download().unwrap();
    (graph, steering.engine)
}

#[test]
fn a_whole_update_of_ppo_matches_pytorch() {
    assert_matches_reference(include_str!("../reference/ppo.json"));
}

#[test]
fn a_whole_update_of_dqn_or_sac_matches_pytorch() {
    assert_matches_reference(include_str!("../reference/replay.json"));
}

#[test]
fn a_whole_update_with_v_trace_matches_pytorch() {
    assert_matches_reference(include_str!("../reference/vtrace.json"));
}

#[test]
fn a_whole_update_of_each_further_family_matches_pytorch() {
    assert_matches_reference(include_str!("../reference/families.json"));
}

pub fn assert_matches_reference(file: &str) {
    let cases: Vec<Value> = serde_json::from_str(file).unwrap();
    devices().iter().for_each(|device| assert_matches_reference_on(device, &cases));
}

pub fn assert_matches_reference_on(device: &Device, cases: &[Value]) {
    for case in cases {
        let job = job(&serde_json::from_value::<Vec<String>>(case["config"].clone()).unwrap());
        let (graph, mut engine) = update(
            &job,
            device,
            case["before"].as_object().unwrap(),
            &case["batch"],
            case["updates"].as_u64().unwrap_or(1),
        );
        let state = engine.state().unwrap();
        for weight in
            graph.variables().iter().filter(|variable| matches!(variable.role, Role::Parameter | Role::Statistic))
        {
            assert_close(
                state[weight.range.clone()].to_vec(),
                &numbers(&case["after"][&weight.name]),
                2e-5,
                &weight.name,
            );
        }
        for (name, expected) in case["written"].as_object().into_iter().flatten() {
            assert_close(
                engine.table().values::<f32>(graph.find_column(name).unwrap()).to_vec(),
                &numbers(expected),
                2e-5,
                name,
            );
        }
        for (name, expected) in case["metrics"].as_object().unwrap() {
            let sum = graph.metrics().iter().find(|metric| metric.name == *name).unwrap().range.start;
            assert_close([state[sum] / state[sum + 1]], &[number(expected)], 2e-5, name);
        }
    }
}

#[test]
fn advantages_match_a_scalar_reference_with_an_episode_end_at_every_position() {
    const TIME: usize = 7;
    // An environment for each position and each way to end, and one that never ends.
    const ENVS: usize = 3 * TIME + 1;
    let (gamma, lambda) = (0.9, 0.7);
    let options = [
        format!("gamma={gamma}"),
        format!("gae_lambda={lambda}"),
        format!("rollout={TIME}"),
        "normalize_advantage=false".into(),
        "normalize_reward=false".into(),
    ];
    let mut config = options.map(|option| format!("algorithm.{option}")).to_vec();
    config.extend(["env.plugin=cartpole".into(), format!("run.envs={ENVS}")]);

    let noise = |purpose, width| Vec::from_iter((0..(TIME * ENVS * width) as u32).map(|i| Key::new(purpose).normal(i)));
    let ends = |ways: [usize; 2]| {
        Vec::from_iter(
            (0..TIME * ENVS).map(|row| u8::from(row % ENVS / 3 == row / ENVS && ways.contains(&(row % ENVS % 3)))),
        )
    };
    let (reward, terminated, truncated, zeros) = (noise(0, 1), ends([0, 2]), ends([1, 2]), vec![0; TIME * ENVS]);
    let batch = json!({
        "obs.obs": noise(1, 4), "next.obs": noise(2, 4), "action.action": zeros, "log_prob": zeros,
        "reward": reward, "terminated": terminated, "truncated": truncated,
    });
    for device in devices() {
        let (graph, engine) = update(&job(&config), &device, &Map::new(), &batch, 1);
        let column = |name| engine.table().values::<f32>(graph.find_column(name).unwrap());
        let advantage = |mut row: usize| {
            let (mut sum, mut weight) = (0.0, 1.0);
            loop {
                let following = if terminated[row] == 1 { 0.0 } else { gamma * column("next_value")[row] };
                sum += weight * (reward[row] + following - column("value")[row]);
                if terminated[row] == 1 || truncated[row] == 1 || row / ENVS == TIME - 1 {
                    return f64::from(sum);
                }
                (row, weight) = (row + ENVS, weight * gamma * lambda);
            }
        };
        assert_close(column("advantage").to_vec(), &Vec::from_iter((0..TIME * ENVS).map(advantage)), 1e-5, "advantage");
    }
}

#[test]
fn padded_steps_add_exactly_nothing() {
    const LENGTHS: [usize; 4] = [4, 0, 1, 3];
    const ROWS: usize = 16;
    let real = |row: usize| row / 4 < LENGTHS[row % 4];
    let batch = |padding: u64| {
        let noise = |purpose: u64, width: usize| {
            let value = |i: usize| Key::new(purpose + if real(i / width) { 0 } else { padding }).normal(i as u32);
            Vec::from_iter((0..ROWS * width).map(value))
        };
        let flags = |purpose| Vec::from_iter(noise(purpose, 1).into_iter().map(|x| u8::from(x > 0.5)));
        json!({
            "obs.obs": noise(0, 4), "next.obs": noise(1, 4), "reward": noise(2, 1), "earned": noise(3, 1),
            "log_prob": noise(4, 1), "state.policy0": noise(5, 3), "state.value0": noise(6, 3), "start": flags(7),
            "action.action": flags(8), "terminated": flags(9), "mask.action": vec![1; ROWS * 4],
            "truncated": Vec::from_iter((0..ROWS).map(|row| u8::from(!real(row + 4)))),
            "valid": Vec::from_iter((0..ROWS).map(|row| u8::from(real(row)))),
        })
    };
    for algorithm in
        ["ppo algorithm.sequence=2", "impala algorithm.batch=16", "appo algorithm.batch=16 algorithm.kl_weight=1"]
    {
        let config = format!(
            "env.plugin=probe-game agents.left.opponent=random agents.right.opponent=random run.envs=4 policy.plugin=gru \
             policy.size=3 policy.encoder.hidden=[] algorithm.plugin={algorithm} algorithm.rollout=4 algorithm.minibatch=8 \
             algorithm.epochs=2 algorithm.normalize_obs=true algorithm.normalize_reward=true algorithm.entropy_weight=0.1"
        );
        let (job, device) = (job(&Vec::from_iter(config.split_whitespace())), Device::Cpu(Team::new(1)));
        let [one, other] =
            [100, 200].map(|padding| update(&job, &device, &Map::new(), &batch(padding), 1).1.state().unwrap());
        assert!(one == other && one.iter().all(|value| value.is_finite()), "{algorithm}");
    }
}
