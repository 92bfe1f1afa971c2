//! Frame stacking and action repeat, against the plain trace of the same episodes.

use serde_json::Value;

use crate::rig::{Desk, SMALL, assert_close, lines, number, numbers};

fn ended(step: &Value) -> bool {
    step["terminated"] == true || step["truncated"] == true
}

#[test]
fn a_stack_holds_the_last_frames_of_its_own_episode_along_the_last_axis() {
    for (env, part, channels) in
        [("probe-env --set env.task=picture", Some("picture"), 2), ("bricks", None, 1), ("cartpole", None, 4)]
    {
        let trace = |flags| lines(&Desk::new().run(&format!("trace {env} --steps 40 {flags}")).ends(0, &[]).stdout);
        let frame = |observation: &Value| numbers(part.map_or(observation, |part| &observation[part]));
        let stack = |frames: &[Vec<f64>]| {
            let pixels = (0..frames[0].len()).step_by(channels);
            Vec::from_iter(pixels.flat_map(|at| {
                frames[frames.len() - 3..].iter().flat_map(move |frame| frame[at..at + channels].to_vec())
            }))
        };
        let (plain, mut frames) = (trace(""), Vec::new());
        assert!(plain.iter().any(ended));
        for (plain, stacked) in plain.iter().zip(trace("--set preprocess.frame_stack=3")) {
            frames.resize(frames.len().max(3), frame(&plain["obs"]));
            assert_eq!(frame(&stacked["obs"]), stack(&frames));
            frames.push(frame(&plain["next_obs"]));
            assert_eq!(frame(&stacked["next_obs"]), stack(&frames));
            frames.retain(|_| !ended(plain));
        }
    }
}

#[test]
fn a_repeated_action_sums_its_rewards_and_stops_at_the_end_of_its_episode() {
    let desk = Desk::new();
    desk.write("actions", "2\n".repeat(200));
    let env = "probe-env --set env.task=counting --set env.length=9 --set env.ending=either --actions actions";
    let trace = |flags| lines(&desk.run(&format!("trace {env} {flags}")).ends(0, &[]).stdout);
    let plain = trace("");
    let groups = plain.split_inclusive(ended).flat_map(|episode| episode.chunks(3));
    for (group, step) in groups.zip(trace("--steps 50 --set preprocess.action_repeat=3")) {
        assert_eq!(step["obs"], group[0]["obs"]);
        ["next_obs", "terminated", "truncated"]
            .into_iter()
            .for_each(|key| assert_eq!(step[key], group[group.len() - 1][key]));
        assert_close(
            [number(&step["reward"])],
            &[group.iter().map(|step| number(&step["reward"])).sum()],
            1e-6,
            "reward",
        );
    }
}

/// Environments end at different repeats, so those that wait are mixed with those that go on.
#[test]
fn a_preprocessed_run_resumes_exactly_however_its_environments_are_shared_out() {
    let desk = Desk::new();
    let train = format!(
        "train --env probe-env --set env.task=counting --set env.length=20 {SMALL} --set algorithm.normalize_obs=true \
         --set preprocess={{frame_stack=3,action_repeat=2}}"
    );
    desk.json(&format!("{train} --steps 128 --out run"));
    let (resumed, alone) =
        (desk.json("resume run --steps 256"), desk.json(&format!("{train} --set env.max_slots=1 --steps 256")));
    for key in ["weights_sha256", "mean_return", "eval_return"] {
        assert_eq!(resumed[key], alone[key]);
    }
}
