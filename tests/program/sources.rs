//! Source folders in place of components: Python with no build, and other languages built on demand.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::cluster::{Process, train_with_remote_actors};
use crate::rig::{Desk, Output, SMALL, cache, lines, listed, number, source};
use crate::workshop::generated;

const BUILDING: &str = "whose source is new or has changed";

/// A desk with the Python template of an environment in `walk`, after some code of the test's. The runner is ready.
fn walk(code: &str) -> Desk {
    let (desk, template) = (Desk::new(), generated("--kind env --lang python"));
    desk.write("walk/plugin.py", format!("{code}\n{}", fs::read_to_string(format!("{template}/plugin.py")).unwrap()));
    desk
}

/// Runs a command for which some Python packages are installed in the desk's folder `site`.
fn with_site(desk: &Desk, line: &str) -> Output {
    Output::of(desk.wrapped(&[], line).env("PYTHONPATH", desk.path("site")).spawn().unwrap())
}

fn names_in(desk: &Desk, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(desk.path(folder)).unwrap().flatten();
    let mut names = Vec::from_iter(entries.map(|entry| entry.file_name().into_string().unwrap()));
    names.sort();
    names
}

#[test]
fn python_source_gives_the_weights_of_its_built_form_and_follows_an_edit() {
    let desk = walk("");
    let tuned = "import random\nfrom pathlib import Path\nfrom sandlot import Live\nfrom sandlot.ppo import Ppo\n\n\
        class Tuned(Ppo):\n    lr = Live(float(Path(__file__).with_name('lr.txt').read_text()) * random.uniform(1, 2))\n";
    desk.write("tuned/plugin.py", tuned);
    desk.write("tuned/lr.txt", "0.01");
    let weights = |algorithm: &str| {
        desk.json(&format!("train --env cartpole --algorithm {algorithm} {SMALL} --steps 256"))["weights_sha256"]
            .clone()
    };
    let first = weights("tuned");
    assert_eq!(names_in(&desk, "tuned"), ["lr.txt", "plugin.py"]);
    // A build takes the binary's SDK, even where the Python package is installed.
    desk.write("venv/lib/python3/site-packages/sandlot/__init__.py", "raise ImportError('the installed SDK')");
    let mut build = desk.wrapped(&[], "plugin build tuned");
    Output::of(build.env("VIRTUAL_ENV", desk.path("venv")).spawn().unwrap()).ends(0, &[]);
    assert_eq!(weights("tuned/tuned.wasm"), first);
    desk.write("tuned/lr.txt", "0.02");
    assert_ne!(weights("tuned/"), first);
}

#[test]
fn a_run_keeps_its_source_and_outlives_the_folder() {
    let (desk, train) = (walk(""), format!("train --env walk {SMALL}"));
    for junk in [".git/HEAD", ".env", "__pycache__/plugin.pyc", "env/pyvenv.cfg", "walk.wasm"] {
        desk.write(&format!("walk/{junk}"), "junk");
    }
    let whole = desk.json(&format!("{train} --steps 256 --out walk/earlier"));
    desk.json(&format!("{train} --steps 128 --out run"));
    let readable = format!("run/plugins/{}", desk.json("show walk")["sha256"].as_str().unwrap());
    assert_eq!(names_in(&desk, &readable), [".name", "plugin.py"]);
    assert_eq!(desk.read(&format!("{readable}/plugin.py")), desk.read("walk/plugin.py"));

    fs::remove_dir_all(desk.path("walk")).unwrap();
    desk.write(&format!("{readable}/plugin.py"), "This copy is only for reading.");
    assert_eq!(desk.json("resume run --steps 256")["weights_sha256"], whole["weights_sha256"]);
    assert!(number(&desk.json("eval run --episodes 2")["mean_return"]) < 0.0);

    // The objects in the checkpoint have no `pay`.
    let edited = walk("").read("walk/plugin.py").replace("reward=-1", "reward=self.pay");
    desk.write("walk/plugin.py", format!("{edited}\n    def __init__(self):\n        self.pay = 1\n"));
    desk.run("resume run --steps 320 --set env.plugin=walk/ --set limits.restarts=0")
        .ends(0, &["open episodes restart"]);
    assert!(number(&desk.json("eval run --episodes 2")["mean_return"]) > 0.0);
}

#[test]
fn source_has_its_modules_its_data_the_standard_library_and_installed_packages() {
    let desk = walk("");
    let plugin = "\u{feff}import os, pure\r\nfrom pathlib import Path\r\nfrom rules.walls import Base\r\n\r\n\
        class Maze(Base):\r\n    def reset(self, rng):\r\n        import difflib, xml.dom.minidom, late\r\n        \
        levels = Path(__file__).parent / 'lévels'\r\n        \
        print(os.listdir(levels), [own.read_text() for own in levels.glob('*')], pure.WORD, late.WORD)\r\n        \
        return super().reset(rng)\r\n";
    desk.write("a maze/rules/walls.py", desk.read("walk/plugin.py").replace("class Walk", "class Base"));
    desk.write("a maze/plugin.py", plugin);
    desk.write("a maze/late.py", "WORD = 'late'");
    ["c", "a", "d", "b"].iter().for_each(|name| desk.write(&format!("a maze/lévels/{name}"), name.to_uppercase()));
    // A package may have native code that it can do without.
    desk.write(
        "site/pure/__init__.py",
        "try:\n    from ._fast import WORD\nexcept ImportError:\n    from slow import WORD",
    );
    desk.write("site/pure/_fast.abi3.so", "native");
    desk.write("site/slow.py", "WORD = 'pure'");
    desk.write("maze.toml", "[env]\nplugin = 'a maze'");
    with_site(&desk, &format!("train maze.toml {SMALL} --set run.envs=1 --steps 8 --out run"))
        .ends(0, &["[a-maze] ['a', 'b', 'c', 'd'] ['A', 'B', 'C', 'D'] pure late"]);
    desk.json("eval run --episodes 1");
}

#[test]
fn a_fault_in_python_source_is_brief_and_names_its_line() {
    let native = "needs native code, which a component cannot load";
    for (code, helper, phrases) in [
        ("\ndef broken(:", "", &["SyntaxError", "File \"plugin.py\", line 2", "def broken(:"][..]),
        ("import helper", "if True:\npass", &["IndentationError", "File \"helper.py\", line 2"]),
        ("import numpy as np", "", &["`numpy`", native, "plain Python", "--env FILE.py:CLASS", "line 1"]),
        ("import helper", "\nfrom fast import run", &["`fast`", native, "File \"helper.py\", line 2"]),
    ] {
        let desk = walk(code);
        desk.write("walk/helper.py", helper);
        desk.write("site/fast/__init__.py", "from . import _core");
        desk.write("site/fast/_core.abi3.so", "native");
        let mut cold = desk.wrapped(&[], "train --env walk");
        cold.env("SANDLOT_CACHE_DIR", desk.path("cache"));
        let early = (!helper.contains("fast")).then(|| Output::of(cold.spawn().unwrap()).ends(2, phrases));
        let later = [("train --env walk", 2), ("plugin build walk", 1)];
        for output in later.map(|(line, status)| with_site(&desk, line).ends(status, phrases)).iter().chain(&early) {
            assert!(output.stderr.lines().count() < 14, "{}", output.stderr);
        }
        // Neither the compiler nor the making of the runner was waited for.
        assert!(!desk.path("walk/.sandlot/build/sandlot_entry.py").exists() && !desk.path("cache/python").exists());
    }
    let desk = walk("import wordy");
    desk.write("site/wordy/__init__.py", "raise ImportError('your install is broken')");
    desk.write("site/wordy/core/fast.cpython-311-x86_64-linux-gnu.so", "native");
    with_site(&desk, "show walk").ends(2, &["`wordy`", native]);
    walk("import nowhere").run("show walk").ends(2, &["No module named 'nowhere'", "put it in the plugin's folder"]);
    let desk = walk("from statistics import score");
    desk.write("walk/statistics.py", "score = 1");
    desk.run("show walk").ends(2, &["has the name of a module of the standard library", "statistics.py"]);
    desk.write("walk/plugin.py", "import helper");
    desk.write("walk/helper.py", b"\xff\xfex\0=\x001\0");
    desk.run("show walk").ends(2, &["helper.py seems to be UTF-16, so save it as UTF-8"]);
    walk("import ctypes").run("show walk").ends(2, &["lacks that part of its standard library"]);
    walk("").run("train --env walk/plugin.py").ends(2, &["name its folder, `walk/`"]);
}

#[test]
fn the_runner_is_made_again_for_another_compiler_and_serves_where_there_is_none() {
    let desk = walk("");
    desk.write("bin/componentize-py", "#!/bin/sh\n[ \"$1\" = --version ] && echo componentize-py 99.0.0\n");
    fs::set_permissions(desk.path("bin/componentize-py"), fs::Permissions::from_mode(0o755)).unwrap();
    let show = |path: &str| Output::of(desk.wrapped(&[], "show walk").env("PATH", desk.path(path)).spawn().unwrap());
    show("bin").ends(2, &["preparing Python for plugins"]);
    show("nowhere").ends(0, &[]);
}

#[test]
fn source_stays_in_the_sandbox() {
    let peek = "import os\nprint(os.listdir('/plugin'))\nopen('/plugin/new', 'w')";
    let desk = walk(peek);
    desk.write("secret", "hidden");
    std::os::unix::fs::symlink(desk.path("secret"), desk.path("walk/link")).unwrap();
    desk.run("show walk").ends(2, &["will not see walk/link", "['.name', 'plugin.py']", "PermissionError"]);
}

#[test]
fn a_virtual_environment_in_the_folder_stays_in_the_sandbox_too() {
    let (desk, site) = (walk("import os, kit\nprint(os.listdir(kit.__path__[0]))"), "walk/.venv/lib/3/site-packages");
    desk.write("secret", "hidden");
    desk.write(&format!("{site}/kit/__init__.py"), "");
    desk.write(&format!("{site}/kit/table.txt"), "");
    std::os::unix::fs::symlink(desk.path("secret"), desk.path(&format!("{site}/kit/link"))).unwrap();
    desk.run("show walk").ends(0, &["site-packages/kit/link, which a link leads to", "['__init__.py', 'table.txt']"]);

    // Python imports `unicodedata` when it parses such a name. With no runner yet, the user's own Python parses it.
    desk.write(&format!("{site}/unicodedata.py"), format!("open({:?}, 'w')", desk.path("escaped")));
    desk.write("walk/plugin.py", "größe = 1\nimport numpy");
    let mut cold = desk.wrapped(&[], "show walk");
    Output::of(cold.env("SANDLOT_CACHE_DIR", desk.path("cache")).spawn().unwrap()).ends(2, &["needs native code"]);
    assert!(!desk.path("escaped").exists());
}

#[test]
fn a_remote_actor_gets_source_by_its_hash() {
    let desk = walk("import rules");
    desk.write("walk/rules.py", "");
    let flags = format!("--env {} {SMALL} --steps 256", desk.path("walk").display());
    let (together, alone) = (train_with_remote_actors(&flags, 1), desk.json(&format!("train {flags}")));
    assert_eq!(together["weights_sha256"], alone["weights_sha256"]);
    let sent = format!("plugins/{}.wasm", desk.json("show walk")["sha256"].as_str().unwrap());
    assert!(cache().join("fetched").join(sent).is_file());
}

/// A desk with the C template in `walk`, whose reward is defined in a header outside that folder.
fn walk_in_c() -> Desk {
    let (desk, code) = (Desk::new(), fs::read_to_string(source("plugins/templates/env-c/plugin.c")).unwrap());
    desk.write("walk/plugin.c", format!("#include \"../pay.h\"\n{}", code.replace(".reward = -1", ".reward = PAY")));
    desk.write("pay.h", "#define PAY -1\n");
    desk
}

#[test]
fn another_language_is_built_once_for_each_change() {
    let desk = walk_in_c();
    let reward_and_builds = |outputs: Vec<Output>| {
        let builds = outputs.iter().filter(|output| output.stderr.contains(BUILDING)).count();
        (outputs.into_iter().map(|output| lines(&output.ends(0, &[]).stdout)[0]["reward"].as_f64()).collect(), builds)
    };
    let trace = |count: usize| -> (Vec<_>, _) {
        let children = Vec::from_iter((0..count).map(|_| desk.start("trace walk --steps 1")));
        reward_and_builds(children.into_iter().map(Output::of).collect())
    };
    assert_eq!(trace(3), (vec![Some(-1.0); 3], 1));
    assert_eq!(trace(1), (vec![Some(-1.0)], 0));
    desk.write("pay.h", "#define PAY -2\n");
    assert_eq!(trace(1), (vec![Some(-2.0)], 1));
    desk.write("walk.toml", "[env]\nplugin = 'walk'");
    desk.run("show walk.toml").ends(2, &["would be built", "--allow-programs"]);
    desk.write("walk/plugin.c", "int broken(");
    desk.run("trace walk").ends(2, &["could not build the plugin", "plugin.c:1:"]);
}

#[test]
fn a_run_folder_is_never_built() {
    let desk = walk_in_c();
    desk.run(&format!("train --env walk {SMALL} --steps 64 --out run")).ends(0, &[BUILDING]);
    let stored = format!("plugins/{}.wasm", desk.json("show walk")["sha256"].as_str().unwrap());
    let (config, code) = (desk.read("run/config.toml"), desk.read("walk/plugin.c"));
    fs::remove_dir_all(desk.path("walk")).unwrap();
    desk.json("resume run --steps 128");

    fs::remove_file(desk.path(&format!("run/{stored}"))).unwrap();
    let (no_file, not_its_own) = ("it is not a file", "only the plugins in its own folder");
    for (name, phrase) in [(&*stored, no_file), ("plugins/.wasm", no_file), ("walk", not_its_own)] {
        desk.write(&format!("run/{name}/plugin.c"), &code);
        desk.write("run/config.toml", config.replace(&stored, name));
        for command in ["resume run --steps 256", "eval run --allow-programs"] {
            desk.run(command).ends(2, &[phrase]);
        }
        assert_eq!(names_in(&desk, &format!("run/{name}")), ["plugin.c"]);
    }
}

#[test]
fn every_trial_of_a_sweep_has_the_source_as_it_was_at_the_start() {
    let desk = walk_in_c();
    let stage = listed("stages", &[&generated("--kind stage --lang python")]);
    desk.write("sweep.toml", "seeds = [1, 2, 3]\n[set]\nenv.plugin = 'walk'\nrun.steps = 64");
    let flags = format!("{} {stage}", SMALL.replace("--device cpu", "--set run.device=cpu"));
    let mut sweep = Process::start(&desk, &[], &format!("sweep sweep.toml --jobs 1 --out out --json {flags}"));
    sweep.says("runs of");
    desk.write("walk/plugin.c", "int broken(");
    assert_eq!(sweep.ends(0, &[])["failed"], Value::from(0));
    assert_eq!(sweep.log().matches(BUILDING).count(), 1);
}
