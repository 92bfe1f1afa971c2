//! `plugin new` and `plugin build`, and the templates of each language.

use std::path::Path;

use crate::rig::{Desk, Output, SMALL, listed, number, set};
use crate::workshop::{build, generated};

#[test]
fn the_same_environment_in_every_language_trains_to_its_target_with_one_recipe() {
    for language in ["rust", "c", "cpp", "go", "python", "js", "ts"] {
        let (desk, plugin) = (Desk::new(), generated(&format!("--kind env --lang {language}")));
        assert_eq!(desk.json(&format!("plugin check {plugin}"))["ok"], true);
        desk.json(&format!("train --env {plugin} --set env.reach=12 --device cpu --steps 20k --out run"));
        // The shortest walks take 6.5 steps on average.
        let earned = number(&desk.json("eval run --episodes 1000")["mean_return"]);
        assert!((-6.8..-6.2).contains(&earned), "{language}: {earned}");
    }
}

#[test]
fn policies_and_algorithms_train_as_they_are_generated() {
    for (kind, language) in [("policy", "rust"), ("policy", "python"), ("algorithm", "rust"), ("algorithm", "python")] {
        let (desk, plugin) = (Desk::new(), generated(&format!("--kind {kind} --lang {language}")));
        assert_eq!(desk.json(&format!("plugin check {plugin}"))["ok"], true);
        let run = desk.json(&format!("train --env cartpole --{kind} {plugin} --device cpu --steps 100k"));
        assert!(number(&run["eval_return"]) > 150.0, "{kind} in {language}: {run}");
    }
}

#[test]
fn wrappers_and_stages_work_as_they_are_generated_and_alike_in_both_languages() {
    let hashes = ["rust", "python"].map(|language| {
        let (desk, [give_up, halve_rate]) =
            (Desk::new(), ["wrapper", "stage"].map(|kind| generated(&format!("--kind {kind} --lang {language}"))));
        for plugin in [&give_up, &halve_rate] {
            assert_eq!(desk.json(&format!("plugin check {plugin}"))["ok"], true);
        }
        // Every step costs 1, so the wrapper cuts each episode short, and the stage never sees a better return.
        let (wrappers, stages) = (
            listed("wrappers", &[&format!("{give_up} patience=4")]),
            listed("stages", &[&format!("{halve_rate} patience=128")]),
        );
        let flags = set("env.reward=-1 env.length=100 algorithm.lr=0.008 run.log_every=64 run.threads=1 eval.every=0");
        let train = format!("train --env probe-env {SMALL} {flags} {wrappers} {stages}");
        desk.json(&format!("{train} --steps 256 --out run"));
        let (resumed, whole) = (desk.json("resume run --steps 512"), desk.json(&format!("{train} --steps 512")));
        assert_eq!(resumed["weights_sha256"], whole["weights_sha256"], "{language}");
        let [last, logged] = ["train", "stage"].map(|kind| desk.rows("run", kind).pop().unwrap());
        assert_eq!(["episode_length", "algorithm.lr"].map(|key| number(&last[key])), [4.0, 0.001], "{language}");
        assert_eq!(number(&logged[format!("stage-{language}.halvings")]), 3.0);
        whole["weights_sha256"].clone()
    });
    assert_eq!(hashes[0], hashes[1]);
}

#[test]
fn a_copy_of_a_built_in_is_that_built_in() {
    let hash = |flags: &str| Desk::new().json(&format!("train {flags} {SMALL} --steps 256"))["weights_sha256"].clone();
    let (env, algorithm) = (generated("--from stateless-cartpole"), generated("--from ppo"));
    assert_eq!(hash(&format!("--env {env} --algorithm {algorithm}")), hash("--env stateless-cartpole"));
    assert_eq!(hash(&format!("--env {}", generated("--from walker"))), hash("--env walker"));

    let steered = |wrapper: &str, stage: &str| {
        let stages = listed("stages", &[&format!("{stage} source=train metric=skipped_steps patience=64")]);
        hash(&format!("--env cartpole --set run.log_every=64 {} {stages}", listed("wrappers", &[wrapper])))
    };
    assert_eq!(
        steered(&generated("--from sticky-actions"), &generated("--from plateau")),
        steered("sticky-actions", "plateau")
    );
}

#[test]
fn a_missing_tool_comes_with_the_command_that_installs_it() {
    for (language, cure) in [
        ("rust", "rustup.rs"),
        ("c", "apt-get install clang-19"),
        ("cpp", "libc++-19-dev-wasm32 libc++abi-19-dev-wasm32"),
        ("go", "go.dev/dl"),
        ("python", "pip install 'componentize-py"),
        ("js", "install nodejs"),
    ] {
        let desk = Desk::new();
        desk.run(&format!("plugin new own --kind env --lang {language}")).ends(0, &["sandlot plugin check own/"]);
        let mut command = desk.wrapped(&[], "plugin build own");
        Output::of(command.env("PATH", "").env_remove("WASI_SDK_PATH").env_remove("GOROOT").spawn().unwrap())
            .ends(2, &["is not installed", cure]);
    }
}

#[test]
fn nothing_is_overwritten_by_a_command_that_fails() {
    let desk = Desk::new();
    desk.run("plugin new own --kind env --lang c").ends(0, &[]);
    let good = std::fs::read(desk.path(build(&desk, "own").ends(0, &[]).stdout.trim())).unwrap();
    desk.write("own/plugin.c", "int broken(");
    build(&desk, "own").ends(1, &["plugin.c:1:", "could not build the plugin"]);
    desk.run("plugin new own --kind env").ends(2, &["is not an empty folder"]);
    assert_eq!(
        (std::fs::read(desk.path("own/own.wasm")).unwrap(), desk.read("own/plugin.c")),
        (good, "int broken(".into())
    );

    for (line, phrase) in [
        ("plugin new other --kind policy --lang c", "has only environments"),
        ("plugin new other --kind wrapper --lang js", "`--kind wrapper` needs `--lang rust` or `--lang python`"),
        ("plugin new other --kind stage --lang c", "`--kind stage` needs `--lang rust` or `--lang python`"),
        ("plugin new other --from plateau --kind wrapper", "of the kind `stage`"),
        ("plugin new other --from mlp --lang python", "has no source in `python`"),
        ("plugin new other --from ppo --kind env", "of the kind `algorithm`"),
        ("plugin new other --from pppo", "did you mean `ppo`?"),
        ("plugin build other", "holds no plugin"),
    ] {
        desk.run(line).ends(2, &[phrase]);
        assert!(!desk.path("other").exists());
    }
}

/// The tests above build and run those files.
#[test]
fn the_guides_code_is_that_of_the_templates() {
    let (root, mut found) = (Path::new(env!("CARGO_MANIFEST_DIR")), 0);
    for guide in [
        "writing-environments",
        "c",
        "cpp",
        "go",
        "writing-policies",
        "writing-algorithms",
        "agents",
        "tasks",
        "wrappers",
        "stages",
        "tensor-environments",
    ] {
        let text = std::fs::read_to_string(root.join(format!("docs/{guide}.md"))).unwrap();
        for block in text
            .split("```")
            .skip(1)
            .step_by(2)
            .filter(|block| !block.starts_with("sh") && !block.starts_with("toml\n"))
        {
            let (heading, code) = block.split_once('\n').unwrap();
            let file = heading.split_whitespace().nth(1).expect("each block names its file");
            assert!(std::fs::read_to_string(root.join(file)).unwrap().contains(code), "{file} has changed");
            found += 1;
        }
    }
    assert!(found >= 12);
}
