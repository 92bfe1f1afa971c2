//! Games that exist already, in C and C++: their folders, their heaps, and their own saving.

use std::process::Command;

use crate::rig::{Desk, SMALL, number, source};
use crate::workshop::build;

/// Copies an example to a folder of the desk.
fn copy_example(desk: &Desk, example: &str, to: &str) {
    let from = source(&format!("plugins/examples/{example}"));
    assert!(Command::new("cp").arg("-R").arg(from).arg(desk.path(to)).status().unwrap().success());
}

/// Builds the folder `own` with some lines taken out of its `plugin.c`, as `NAME.wasm`.
fn build_without(desk: &Desk, name: &str, lines: &[&str]) {
    let whole = desk.read("own/plugin.c");
    let less = lines.iter().fold(whole.clone(), |text, line| text.replace(line, ""));
    desk.write("own/plugin.c", format!("#pragma clang diagnostic ignored \"-Wunused-function\"\n{less}"));
    build(desk, &format!("own --out {name}.wasm")).ends(0, &[]);
    desk.write("own/plugin.c", whole);
}

#[test]
fn a_game_with_a_heap_runs_in_flat_memory_and_resumes_bit_for_bit() {
    let desk = Desk::new();
    copy_example(&desk, "snake-c", "own");
    build(&desk, "own --out snake.wasm").ends(0, &["leaves out: game/src/main.c"]);
    assert_eq!(desk.json("plugin check snake.wasm")["ok"], true);

    // The stack takes 1 MiB. A leak of one block in each episode, or of each step's actions, would take more than the rest.
    let play = "--policy random --episodes 100000 --set limits.memory_mb=2";
    assert_eq!(desk.json(&format!("eval --env snake.wasm {play}"))["episodes"], 100_000);
    build_without(&desk, "leaky", &[".release = release,"]);
    desk.run(&format!("eval --env leaky.wasm {play}")).ends(1, &["more than 2 MiB"]);

    let train = format!("{SMALL} --set env.side=20 --set run.threads=1");
    let whole = desk.json(&format!("train --env snake.wasm {train} --steps 1024"));
    desk.json(&format!("train --env snake.wasm {train} --steps 512 --out half"));
    assert_eq!(desk.json("resume half --steps 1024 --set run.threads=2")["weights_sha256"], whole["weights_sha256"]);

    // With no way to save its pointers, it says so, and resumes with new episodes.
    for (name, lines, phrase) in [
        ("unsaved", &[".save = save,", ".load = load,"][..], "its state owns memory"),
        ("raw", &[".save = save,", ".load = load,", ".release = release,"], "its state holds a pointer at byte 16"),
    ] {
        build_without(&desk, name, lines);
        desk.run(&format!("train --env {name}.wasm {train} --steps 512 --out {name}"))
            .ends(0, &[phrase, "give `sandlot_env` a `save` and a `load`"]);
        assert_eq!(desk.json(&format!("resume {name} --steps 1024"))["restarts"], 0);
    }
}

/// A plugin whose reward is `pay()`, and whose state is a struct with these fields, which `reset` sets.
fn plugin(before: &str, fields: &str, reset: &str) -> String {
    format!(
        r#"#include <sandlot.h>
{before}
typedef struct {{ {fields} }} game;
static sandlot_spec spec(void) {{
    return (sandlot_spec){{.observation = {{{{SANDLOT_FLOATS, {{1}}}}}}, .action = {{{{SANDLOT_DISCRETE, {{2}}}}}}, .time_limit = 5}};
}}
static void reset(sandlot_episode *episode) {{ game *own = episode->state; (void)own; {reset} }}
static sandlot_step step(sandlot_episode *episode) {{ game *own = episode->state; (void)own; return (sandlot_step){{.reward = pay()}}; }}
const sandlot_environment sandlot_env = {{"", "1", true, {{{{0}}}}, sizeof(game), spec, reset, step}};
"#
    )
}

#[test]
fn a_state_is_saved_as_it_is_unless_it_truly_holds_a_pointer() {
    let desk = Desk::new();
    let table = "#include <stdlib.h>\nstatic int *table;\n#define pay() (table[0] + own->dice[1] % 2)";
    let fill = "if (!table) *(table = malloc(1 << 16)) = 7; for (int i = 0; i < 600; i++) own->dice[i] = sandlot_bits(&episode->rng) % 3000000;";
    for (name, text, has_pointer) in [
        ("numbers", plugin(table, "unsigned dice[600];", fill), false),
        ("inward", plugin("#define pay() *own->at", "int cells[4], *at;", "own->at = own->cells + 2;"), true),
        ("lent", plugin("#define pay() *own->seen", "float *seen;", "own->seen = episode->observation[0];"), true),
    ] {
        desk.write("own/plugin.c", text);
        build(&desk, "own").ends(0, &[]);
        let train = format!("train --env own/own.wasm {SMALL} --set run.threads=2");
        let half = desk.run(&format!("{train} --steps 128 --out {name}")).ends(0, &[]);
        assert_eq!(half.stderr.matches("holds a pointer").count(), usize::from(has_pointer), "{name}: {}", half.stderr);
        let (resumed, whole) =
            (desk.json(&format!("resume {name} --steps 256")), desk.json(&format!("{train} --steps 256")));
        assert!(has_pointer || resumed["weights_sha256"] == whole["weights_sha256"]);
    }
}

#[test]
fn a_games_folders_are_taken_as_they_are() {
    let desk = Desk::new();
    let before = "#include \"odds/rules.h\"\n#include <bonus.h>\n#include \"unity/part.c\"\n#define pay() (rules() + bonus() + part() + EXTRA)";
    for (path, text) in [
        ("plugin.c", &*plugin(before, "int unused;", "")),
        ("build_flags.txt", "\u{feff}# Flags\r\n-DEXTRA=(4000 + 4000)\r\n-I ../other place\r\n"),
        ("../other place/outside.h", "#define OUTSIDE 20\n"),
        ("my game/include/odds/rules.h", "\u{feff}int rules(void);\r\n"),
        ("my game/include/time.h", "#define OWN_TIME 1\n"),
        (
            "my game/the rules.c",
            "#include \"time.h\"\n#include <time.h>\nint rules(void) { return OWN_TIME + !CLOCKS_PER_SEC; }\nint main(void) {}\n",
        ),
        ("my game/the rules.o", "\x7fELF"),
        ("lib/bonus.h", "int bonus(void);\n"),
        (
            "lib/bonus.c",
            "#include <outside.h>\nint bonus(void) { return OUTSIDE; }\nint main(int n, char **w) { return n + !w; }\n",
        ),
        ("unity/part.c", "int part(void) { return 300; }\n"),
        ("tests/mock.c", "int part(void) { return 0; }\nint main(void) { return part(); }\n"),
        ("window.c", "#include <SDL2/SDL.h>\n"),
        ("window.o", "\x7fELF"),
    ] {
        desk.write(&format!("own/{path}"), text);
    }
    let pay = || number(&desk.run("trace own/own.wasm --steps 1").ends(0, &[]).json()["reward"]);
    build(&desk, "own").ends(0, &["window.c (which does not compile: 'SDL2/SDL.h' file not found)", "tests/mock.c"]);
    assert_eq!(pay(), 8321.0);

    desk.write("other place/outside.h", "#define OUTSIDE 50\n");
    build(&desk, "own").ends(0, &[]);
    assert_eq!(pay(), 8351.0);

    desk.write("own/lib/bonus.c", "int bonus(void) { return oops; }\n");
    build(&desk, "own").ends(1, &["lib/bonus.c:1:26: error", "undefined symbol: bonus"]);
}

#[test]
fn tic_tac_toe_in_cpp_learns_by_self_play() {
    let desk = Desk::new();
    copy_example(&desk, "tic-tac-toe-cpp", "own");
    desk.json("train own/self-play.toml --device cpu --out run");
    // A random player wins 44% of such games, and loses as many.
    let scores = &desk.json("eval run --opponent random --episodes 2000")["metrics"];
    assert!(number(&scores["win_rate"]) > 0.8 && number(&scores["loss_rate"]) < 0.05, "{scores}");
}

#[test]
fn a_cpp_method_that_the_sdk_would_miss_stops_the_build() {
    let desk = Desk::new();
    let game = std::fs::read_to_string(source("tests/plugins/tally.cpp")).unwrap();
    for (mistake, phrase) in [
        ("bool hasTurn(", "a game needs a public `bool has_turn("),
        ("private: int render() const; public: bool has_turn(", "the SDK cannot call `render`"),
    ] {
        desk.write("own/plugin.cpp", game.replace("bool has_turn(", mistake));
        build(&desk, "own").ends(1, &[phrase]);
    }
}
