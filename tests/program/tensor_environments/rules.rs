//! What the host adds to a tensor environment's rules, and what it refuses.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::rig::{Desk, SMALL, lines, number, numbers, set};

fn trace(assignments: &str, steps: usize) -> Vec<Value> {
    lines(&Desk::new().run(&format!("trace probe-tensor-env --steps {steps} {}", set(assignments))).ends(0, &[]).stdout)
}

#[test]
fn the_probe_keeps_the_contract() {
    let report = Desk::new().run("plugin check probe-tensor-env --set env.tasks=3").ends(0, &[]).stdout;
    assert!(report.contains("saved and loaded") && report.contains("share no state"), "{report}");
}

#[test]
fn the_time_limit_truncates_with_the_true_final_observation() {
    let steps = trace("", 400);
    for pair in steps.windows(2) {
        let (taken, is_over) =
            (number(&pair[0]["next_obs"]["steps"]), pair[0]["terminated"] == true || pair[0]["truncated"] == true);
        assert_eq!(taken, number(&pair[0]["obs"]["steps"]) + 1.0);
        assert!(taken < 7.0 || pair[0]["truncated"] == true);
        assert!(if is_over { pair[1]["obs"]["steps"] == 0 } else { pair[1]["obs"] == pair[0]["next_obs"] });
    }
    let cut_at = |taken: u32| steps.iter().any(|step| step["truncated"] == true && step["next_obs"]["steps"] == taken);
    assert!(cut_at(7) && (1..7).any(cut_at) && steps.iter().any(|step| step["terminated"] == true));
    assert!(trace("env.time_limit=0", 400).iter().any(|step| number(&step["next_obs"]["steps"]) > 7.0));
}

#[test]
fn no_random_number_is_used_twice_and_all_are_uniform() {
    for flags in ["", "env.rounds=2"] {
        let drawn =
            Vec::from_iter(trace(flags, 500).iter().flat_map(|step| numbers(&step["obs"]["numbers"])[2..5].to_vec()));
        let different = BTreeSet::from_iter(drawn.iter().map(|value| value.to_bits()));
        assert!(different.len() + 2 >= drawn.len(), "{} of {}", different.len(), drawn.len());
        for quarter in 0..4 {
            let count = drawn.iter().filter(|&value| (value * 4.0) as i32 == quarter).count();
            assert!(count.abs_diff(375) < 60, "{count} in quarter {quarter}");
        }
    }
}

#[test]
fn live_options_and_tasks_reach_the_programs() {
    let steps = trace("env.bonus=[[0,0],[100,100]] env.tasks=3", 100);
    for (step, bonus) in steps.iter().zip(0..) {
        let next = numbers(&step["next_obs"]["numbers"]);
        assert!((next[5] - f64::from(bonus)).abs() < 1e-4, "{step}");
        assert!((number(&step["reward"]) - next[5] + next[0].abs()).abs() < 1e-4, "{step}");
    }
    let tasks = BTreeSet::from_iter(steps.iter().map(|step| numbers(&step["obs"]["numbers"])[1] as u32));
    assert_eq!(tasks, [0, 1, 2].into());
}

#[test]
fn rules_that_cannot_be_compiled_are_refused_before_a_run_is_made() {
    for (fault, phrase) in [
        ("shape", "the observation `numbers` is [batch, 7], where each environment needs the shape [6]"),
        ("state", "`task` after `step` is [batch, 2], where each environment needs one number"),
        ("pool", "it reduces over the batch"),
        ("variable", "it makes a variable or uses a program"),
        ("none --set env.rounds=1M", "the count of a `loop`"),
        ("none --set env.time_limit=20M", "its time limit is 20000000"),
    ] {
        let desk = Desk::new();
        let line = format!("train --env probe-tensor-env {SMALL} --out run --set env.fault={fault}");
        desk.run(&line).ends(2, &["environment `probe-tensor-env`", phrase]);
        assert!(!desk.path("run").exists());
    }
}

/// The faults come in the third rollout, after two that have gone well in the fused program.
#[test]
fn a_value_that_is_not_allowed_ends_the_run_with_a_log_that_replays() {
    for (fault, phrase) in [
        ("nan", "numbers` is NaN at entry 0"),
        ("reward", "`reward` is inf"),
        ("byte", "pixels` has a value outside 0..255"),
        ("mask", "`mask.way` allows no action"),
    ] {
        let (desk, flags) = (Desk::new(), format!("env.fault={fault} algorithm.rollout=1 run.threads=1"));
        let line = format!("train --env probe-tensor-env {SMALL} --out run {}", set(&flags));
        let failure = desk.run(&line).ends(1, &["at step 24: environment `probe-tensor-env`", phrase]).stderr;
        let log = failure.split("`sandlot replay ").nth(1).and_then(|rest| rest.split('`').next()).unwrap();
        desk.run(&format!("replay {log}")).ends(1, &[phrase]);
    }
}
