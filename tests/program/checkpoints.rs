//! The run folder: who may write to it, what is kept, and how far it is trusted.

use std::fs;
use std::process::Command;

use crate::rig::{Desk, Output, SMALL, wait_for};

#[test]
fn old_checkpoints_are_pruned_but_not_the_best_nor_the_last_two_whole_ones() {
    let desk = Desk::new();
    // The reward falls, so the first evaluation stays the best.
    let falling =
        "--set env.reward=[[0,9],[1k,0]] --set eval.every=128 --set checkpoint.every=64 --set checkpoint.keep=2";
    desk.json(&format!("train --env probe-env {SMALL} {falling} --steps 640 --out run"));
    assert_eq!(desk.checkpoints("run"), [128, 576, 640]);
    assert_eq!(desk.json("eval run@best")["step"], 128);
    desk.run("eval run@64").ends(2, &["no checkpoint at step 64", "128, 576, 640"]);

    desk.json("resume run --steps 704 --set checkpoint.keep=3");
    fs::write(desk.checkpoint("run", 640).join("weights.safetensors"), "").unwrap();
    desk.json("resume run --steps 768 --set checkpoint.keep=3");
    assert_eq!(desk.checkpoints("run"), [128, 576, 640, 704, 768]);

    desk.json(&format!("train --env probe-env {SMALL} {falling} --set eval.goal=min --steps 640 --out least"));
    assert_eq!(desk.json("eval least@best")["step"], 640);
}

#[test]
fn the_hash_of_the_weights_is_that_of_their_file() {
    let desk = Desk::new();
    let run = desk.json(&format!("train --env cartpole {SMALL} --steps 64 --out run"));
    let sums = fs::read_to_string(desk.checkpoint("run", 64).join("SHA256SUMS")).unwrap();
    assert!(sums.contains(&format!("{}  weights.safetensors", run["weights_sha256"].as_str().unwrap())));
    let checked =
        Command::new("sha256sum").args(["--check", "SHA256SUMS"]).current_dir(desk.checkpoint("run", 64)).output();
    assert!(checked.unwrap().status.success());
}

#[test]
fn one_writer_holds_a_run_while_readers_come_and_go() {
    let desk = Desk::new();
    let line =
        format!("train --env cartpole {SMALL} --set checkpoint.every=1 --set checkpoint.keep=2 --steps 1G --out run");
    let mut child = desk.start(&line);
    wait_for(&mut child, || desk.path("run/config.toml").exists());
    let (resumed, again) = (desk.run("resume run"), desk.run(&line));
    let reads: Vec<_> = (0..10).map(|_| desk.run("eval run --episodes 1")).collect();
    child.kill().unwrap();
    Output::of(child);
    resumed.ends(2, &["another process is writing to run"]);
    again.ends(2, &["already holds a run"]);
    reads.into_iter().for_each(|read| assert_eq!(read.ends(0, &[]).stderr, ""));
}

#[test]
fn runs_without_a_folder_get_new_ones() {
    let desk = Desk::new();
    let runs = [(); 2].map(|()| desk.json("train cartpole-ppo --device cpu --steps 1")["run"].clone());
    assert_eq!(runs, ["runs/cartpole-ppo", "runs/cartpole-ppo-2"]);
}

#[test]
fn a_strangers_folder_cannot_raise_limits_or_reach_outside_itself() {
    let desk = Desk::new();
    desk.json(&format!("train --env cartpole {SMALL} --set limits.memory_mb=5000 --steps 64 --out run"));
    desk.run("eval run").ends(0, &["cannot raise `limits.memory_mb`"]);
    assert_eq!(desk.run("eval run --set limits.memory_mb=5000").ends(0, &[]).stderr, "");

    desk.json("resume run --steps 65");
    assert!(desk.read("run/config.toml").contains("memory_mb = 5000"));

    desk.write("precious", "mine\n");
    fs::remove_file(desk.path("run/metrics.jsonl")).unwrap();
    std::os::unix::fs::symlink(desk.path("precious"), desk.path("run/metrics.jsonl")).unwrap();
    desk.run("resume run --steps 128").ends(2, &["is a link"]);
    assert_eq!(desk.read("precious"), "mine\n");

    let config = desk.read("run/config.toml");
    let stored: Vec<_> =
        config.lines().filter_map(|line| line.strip_prefix("plugin = \"")?.strip_suffix('"')).collect();
    desk.write("run/config.toml", config.replace(stored[0], &format!("../run/{}", stored[0])));
    desk.run("eval run").ends(2, &["only the plugins in its own folder"]);
    desk.write("run/config.toml", &config);
    fs::copy(desk.path("run").join(stored[1]), desk.path("run").join(stored[0])).unwrap();
    desk.run("eval run").ends(2, &["does not have the hash in its name"]);
}

#[test]
fn a_damaged_entry_of_the_compile_cache_is_rebuilt_and_a_useless_cache_is_skipped() {
    let desk = Desk::new();
    let show = |cache: &str| {
        Output::of(desk.wrapped(&[], "show random").env("SANDLOT_CACHE_DIR", desk.path(cache)).spawn().unwrap())
            .ends(0, &[])
    };
    show("cache");
    let entry = fs::read_dir(desk.path("cache/compiled")).unwrap().next().unwrap().unwrap().path();
    let (whole, written) = (fs::read(&entry).unwrap(), fs::metadata(&entry).unwrap().modified().unwrap());
    show("cache");
    assert_eq!(fs::metadata(&entry).unwrap().modified().unwrap(), written);

    let mut damaged = whole.clone();
    damaged[whole.len() / 3] ^= 1;
    fs::write(&entry, damaged).unwrap();
    show("cache");
    assert!(fs::read(&entry).unwrap() == whole);

    desk.write("file", "");
    show("file");
}
