//! The parts of the plugin contract that no built-in uses yet, through the probes.

use crate::rig::{Desk, SMALL, number};

const PROBES: &str = "train --env probe-env --set env.task=counting --set env.ending=either --algorithm probe-algorithm \
    --policy gru --set policy.size=3 --set policy.encoder.hidden=[4] --set run.envs=6 --set run.log_every=1";

#[test]
fn a_users_files_take_the_place_of_the_built_ins() {
    let train =
        |plugins: &str| Desk::new().json(&format!("train {plugins} {SMALL} --steps 256"))["weights_sha256"].clone();
    assert_eq!(train("--env file:cartpole --policy file:mlp --algorithm file:ppo"), train("--env cartpole"));
}

#[test]
fn recurrent_state_is_the_same_for_actors_and_learner_and_a_copy_stays_frozen() {
    for device in ["cpu", "gpu"] {
        let desk = Desk::new();
        desk.json(&format!("{PROBES} --device {device} --steps 192 --out run"));
        let rows = desk.rows("run", "train");
        assert!(rows.iter().all(|row| number(&row["actor_gap"]) < 1e-5), "{rows:?}");
        assert!(number(&rows[0]["copy_gap"]) == 0.0 && number(&rows[3]["copy_gap"]) > 0.01, "{rows:?}");
        let (first, last) = (desk.weights("run", 0), desk.weights("run", 192));
        assert_eq!(last["frozen.encoder.layer0.weight"], first["policy.encoder.layer0.weight"]);
        assert_ne!(last["policy.state.bias"], first["policy.state.bias"]);
    }
}

#[test]
fn an_algorithms_own_state_and_its_agents_memory_survive_a_resume() {
    let desk = Desk::new();
    desk.json(&format!("{PROBES} --device cpu --steps 96 --out run"));
    let (resumed, whole) =
        (desk.json("resume run --steps 192"), desk.json(&format!("{PROBES} --device cpu --steps 192")));
    assert_eq!(resumed["weights_sha256"], whole["weights_sha256"]);
    let last = desk.rows("run", "train").pop().unwrap();
    assert_eq!(["own_count", "variable_count", "host_count"].map(|name| number(&last[name])), [4.0; 3]);
}
