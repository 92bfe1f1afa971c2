//! The built-in tensor environments against the components that they are named after.

use sandlot_envs::Environments;
use sandlot_tensor::random::Key;
use serde_json::{Value, json};

use crate::rig::{Desk, SMALL, assert_close, job, lines, numbers};

fn open(name: &str, count: usize) -> Environments {
    let job = job(&[format!("env.plugin={name}")]);
    Environments::open(&job.sandbox, &job.env, Key::new(0), 0..count).unwrap()
}

fn floats(bytes: &[u8]) -> Vec<f64> {
    bytemuck::pod_collect_to_vec::<u8, f32>(bytes).into_iter().map(f64::from).collect()
}

#[test]
fn they_have_their_namesakes_specs_and_options_and_keep_the_contract() {
    let desk = Desk::new();
    for name in ["cartpole", "pendulum", "connect-four"] {
        let [tensor, component] = [format!("tensor-{name}"), name.into()].map(|own| desk.json(&format!("show {own}")));
        for key in ["observation", "action", "groups", "metrics", "time_limit"] {
            assert_eq!(tensor["spec"][key], component["spec"][key], "{name}: {key}");
        }
        assert_eq!(tensor["options"], component["options"], "{name}");
        desk.run(&format!("plugin check tensor-{name}")).ends(0, &[]);
    }
}

/// Before each step the component is loaded with the tensor environment's state, so that rounding cannot add up.
#[test]
fn every_step_of_cartpole_and_pendulum_agrees_with_the_component() {
    const COUNT: usize = 16;
    let cases = [("cartpole", &["position", "velocity", "angle", "spin"][..]), ("pendulum", &["angle", "spin"])];
    for (name, fields) in cases {
        let (mut tensor, mut component) = (open(&format!("tensor-{name}"), COUNT), open(name, COUNT));
        tensor.reset(&[0; COUNT]).unwrap();
        let mut ended = 0;
        for step in 0..210 {
            let as_json = |saved: Vec<u8>| {
                // A saved state is the episode's seed in two numbers, its fields, and its count of steps.
                let values = floats(&saved).split_off(2);
                let episode = Value::from_iter(fields.iter().copied().zip(values.iter().copied()));
                json!({ "episode": episode, "steps": values[fields.len()] as u32 }).to_string().into_bytes()
            };
            let states = Vec::from_iter(tensor.save().unwrap().unwrap().into_iter().map(as_json));
            component.load(tensor.episodes(), &states).unwrap();
            let action = |row| match Key::new(step / 4).uniform(row, 0) {
                drawn if name == "cartpole" => i32::from(drawn < 0.5).to_le_bytes(),
                drawn => (4.0 * drawn - 2.0).to_le_bytes(),
            };
            let actions = Vec::from_iter((0..COUNT as u32).flat_map(action));
            let [found, expected] = [&mut tensor, &mut component].map(|own| {
                own.step(|_| &actions).unwrap();
                let (results, mut next) = (own.results(), own.results().observation(0).to_vec());
                results.next_observation(0, &mut next);
                (
                    floats(&[&next, results.reward_bytes()].concat()),
                    [results.terminated(), results.truncated()].concat(),
                )
            });
            assert_close(found.0, &expected.0, 1e-5, name);
            assert_eq!(found.1, expected.1, "{name} at step {step}");
            ended += tensor.results().ended().len();
        }
        assert!(ended >= COUNT, "{name}");
    }
}

#[test]
fn their_starts_have_the_components_distribution() {
    const COUNT: usize = 10_001;
    for (name, width) in [("cartpole", 4), ("pendulum", 3)] {
        let [found, expected] = [format!("tensor-{name}"), name.into()].map(|own| {
            let mut environments = open(&own, COUNT);
            environments.reset(&[0; COUNT]).unwrap();
            floats(environments.results().observation(0))
        });
        let deciles = |starts: &[f64], of: &dyn Fn(&[f64]) -> f64| {
            let mut values = Vec::from_iter(starts.chunks(width).map(of));
            values.sort_by(f64::total_cmp);
            Vec::from_iter(values.into_iter().step_by(COUNT / 10))
        };
        // The sum of two entries shows that they are drawn independently.
        for (a, b) in (0..width).flat_map(|a| (a..width).map(move |b| (a, b))) {
            let [found, expected] = [&found, &expected].map(|starts| deciles(starts, &|row| row[a] + row[b]));
            let tolerance = 0.03 * (expected[10] - expected[0]);
            assert_close(found, &expected, tolerance, &format!("{name}[{a}] + [{b}]"));
        }
    }
}

#[test]
fn connect_four_plays_and_trains_exactly_as_the_component() {
    let desk = Desk::new();
    let [found, expected] = ["tensor-connect-four", "connect-four"].map(|name| {
        let steps = lines(&desk.run(&format!("trace {name} --steps 12k")).ends(0, &[]).stdout);
        (steps, desk.json(&format!("train --env {name} {SMALL} --steps 1k"))["weights_sha256"].clone())
    });
    assert!(found == expected);
    let is_draw = |step: &Value| step["over"] == true && step["reward"]["player.0"] == 0.0;
    let is_full = |step: &Value| numbers(&step["next_obs"]["player.0"]).iter().sum::<f64>() == 42.0;
    assert!(found.0.iter().any(|step| is_draw(step) && is_full(step)), "no game was drawn");
}

#[test]
fn they_are_drawn_as_their_namesakes_are() {
    let [mut tensor, mut component] = ["tensor-connect-four", "connect-four"].map(|name| open(name, 2));
    let [found, expected] = [&mut tensor, &mut component].map(|own| {
        own.reset(&[0, 0]).unwrap();
        [[0, 0, 2, 2], [1, 1, 2, 2], [1, 1, 6, 6]]
            .iter()
            .for_each(|step| own.step(|_| bytemuck::cast_slice::<i32, u8>(step)).unwrap());
        own.render(1).unwrap().pixels
    });
    assert!(found == expected && found != tensor.render(0).unwrap().pixels);
    for name in ["tensor-cartpole", "tensor-pendulum"] {
        let mut environments = open(name, 2);
        environments.reset(&[0, 0]).unwrap();
        assert!(environments.render(0).unwrap().pixels != environments.render(1).unwrap().pixels, "{name}");
    }
}
