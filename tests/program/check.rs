//! `plugin check`.

use crate::rig::{Desk, number};
use crate::workshop::gauge;

#[track_caller]
fn assert_finds(line: &str, phrase: &str) {
    let report = Desk::new().run(&format!("plugin check {line} --json")).ends(1, &["problem"]).json();
    let problems = report["problems"].as_array().unwrap();
    assert!(problems.len() == 1 && problems[0].as_str().unwrap().contains(phrase), "{line}: {problems:?}");
}

#[test]
fn the_built_ins_pass() {
    for name in
        ["cartpole", "pendulum", "acrobot", "mountain-car", "bricks", "connect-four", "gru", "random", "impala", "dqn"]
    {
        let report = Desk::new().json(&format!("plugin check {name}"));
        assert!(report["ok"] == true && number(&report["steps_per_second"]) > 0.0, "{name}: {report}");
    }
}

#[test]
fn an_environments_mistakes_are_named() {
    for (fault, phrase) in [
        ("bounds", "entry 1 of the observation `seen` is 100, outside its space's -99..99"),
        ("short", "the observation `seen` has 1 values, where its space has 4"),
        ("info", "returned an `info` where `truncated` belongs"),
        ("metric", "the metric `leters` is not among"),
        ("nan", "`obs.seen` is NaN"),
        ("mask", "`mask.one` allows no action"),
        ("global", "not repeatable from its seed: the observation `dice` differs"),
        ("seedless", "ignores its seeds"),
        ("shared", "its environments share state"),
        ("stale", "its episodes share state"),
        ("forgetful", "saved and loaded goes on otherwise"),
    ] {
        assert_finds(&format!("{} --set env.fault={fault}", gauge("py")), phrase);
    }
}

#[test]
fn an_algorithms_mistakes_are_named() {
    for (fault, phrase) in [
        ("idle-parameter", "gets no gradient, since no optimiser has it: `spare`"),
        ("forgetful", "saved and loaded goes on otherwise"),
        ("nan", "the first value that is not finite is node"),
        ("shapes", "`add`"),
    ] {
        assert_finds(&format!("probe-algorithm --set algorithm.fault={fault}"), phrase);
    }
    assert_finds(
        "mlp --set algorithm.value_weight=0 --set policy.hidden=[]",
        "a parameter gets no gradient: `value.value.weight`",
    );
}
