//! `plugin check`.

use crate::rig::{Desk, number, set};
use crate::workshop::gauge;

#[track_caller]
fn assert_finds(line: &str, phrase: &str) {
    let report = Desk::new().run(&format!("plugin check {line} --json")).ends(1, &["problem"]).json();
    let problems = report["problems"].as_array().unwrap();
    assert!(problems.len() == 1 && problems[0].as_str().unwrap().contains(phrase), "{line}: {problems:?}");
}

#[test]
fn the_built_ins_pass() {
    for name in [
        "cartpole",
        "pendulum",
        "acrobot",
        "mountain-car",
        "bricks",
        "connect-four",
        "lander",
        "walker",
        "gru",
        "random",
        "impala",
        "dqn",
    ] {
        let report = Desk::new().json(&format!("plugin check {name}"));
        assert!(report["ok"] == true && number(&report["steps_per_second"]) > 0.0, "{name}: {report}");
    }
}

#[test]
fn a_game_in_which_nobody_ever_waits_is_pointed_out() {
    for together in [false, true] {
        let report = Desk::new().run(&format!("plugin check probe-game --set env.together={together}")).ends(0, &[]);
        assert_eq!(report.stdout.contains("no `has_turn`"), together, "{}", report.stdout);
    }
}

#[test]
fn a_wrapper_is_tried_on_each_environment_that_it_accepts() {
    let desk = Desk::new();
    for (flags, accepted) in [
        ("scale-reward", "`cartpole`, `pendulum`, `bricks`, `shortlist`, `connect-four`\n"),
        ("sticky-actions", "`cartpole`, `pendulum`, `bricks`, `shortlist`, `connect-four`\n"),
        ("hide-observations --set wrappers.0.entries=[3]", "`cartpole`\n"),
        ("probe-wrapper --env probe-game --set wrappers.0.bonus=1 --set wrappers.0.cut_after=3", "probe-game.wasm`\n"),
    ] {
        let said = desk.run(&format!("plugin check {flags}")).ends(0, &[]).stdout;
        assert!(said.contains(accepted), "{flags}: {said}");
        assert!(said.contains("saved and loaded goes on the same") && said.contains("steps/s"), "{flags}: {said}");
    }
    desk.run("plugin check hide-observations").ends(2, &["needs the option `entries`"]);
    desk.run("plugin check hide-observations --set wrappers.0.entries=[0] --env bricks")
        .ends(2, &["a box of one axis"]);
}

#[test]
fn a_wrappers_mistakes_are_named() {
    for (fault, phrase) in [
        ("panic", "on `cartpole`: at step 1: wrapper `probe-wrapper`: the probe gave up"),
        ("nan-reward", "`reward` is NaN"),
        ("bad-action", "the action `action` is 1000000"),
        ("bounds --env cartpole", "entry 0 of the observation `obs` is 100, outside its space's"),
        ("unseeded", "not repeatable from its seeds: the reward differs"),
        ("shared", "its slots share state"),
        ("forgetful", "saved and loaded goes on otherwise"),
    ] {
        assert_finds(&format!("probe-wrapper --set wrappers.0.fault={fault}"), phrase);
    }
}

#[test]
fn the_built_in_stages_pass_and_refuse_options_that_cannot_work() {
    let desk = Desk::new();
    let curriculum = set("stages.0.option=env.gravity stages.0.values=[4,7,10] stages.0.mark=-300");
    for flags in [
        "plateau".into(),
        format!("plateau {}", set("stages.0.source=train stages.0.metric=entropy")),
        format!("curriculum --env pendulum {curriculum}"),
    ] {
        assert_eq!(desk.json(&format!("plugin check {flags}"))["ok"], true, "{flags}");
    }
    desk.run(&format!("plugin check curriculum {curriculum}")).ends(2, &["`env.gravity` is not a live option"]);
}

#[test]
fn a_stages_mistakes_are_named() {
    for (options, phrase) in [
        ("action=panic", "stage `probe-stage`: the probe gave up"),
        ("action=nan-log", "it logged NaN"),
        ("action=nan-set", "it set `algorithm.lr` to NaN"),
        ("action=set --set stages.0.value=-1", "it set `algorithm.lr` to -1"),
        ("action=set --set stages.0.key=env.gravity", "it set `env.gravity`, which is no live option"),
        ("action=timed-set", "it is not repeatable"),
        ("restless=true", "saving changes the stage's state"),
        ("forgetful=true", "saved and loaded goes on otherwise"),
    ] {
        assert_finds(&format!("probe-stage --set stages.0.{options}"), phrase);
    }
}

#[test]
fn an_environments_mistakes_are_named() {
    for (fault, phrase) in [
        ("bounds", "entry 1 of the observation `seen` is 100, outside its space's -99..98"),
        ("short", "the observation `seen` has 1 values, where its space has 4"),
        ("info", "returned an `info` where `truncated` belongs"),
        ("metric", "the metric `leters` is not among"),
        ("nan", "`obs.seen` is NaN"),
        ("mask", "`mask.one` allows no action"),
        ("global", "not repeatable from its seed: the observation `dice` differs"),
        ("seedless", "ignores its seeds"),
        ("shared", "its environments share state"),
        ("stale", "its episodes share state"),
        ("restless", "saving changes the state"),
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
