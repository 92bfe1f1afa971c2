//! Plugins on the search path.

use std::fs;

use crate::rig::{Desk, Output};

#[test]
fn installed_plugins_are_found_by_name_past_broken_files_and_clashes() {
    let desk = Desk::new();
    for (path, source) in
        [("one/swing", "pendulum"), ("one/cartpole", "pendulum"), ("two/swing", "acrobot"), ("two/my_net", "mlp")]
    {
        desk.write(&format!("{path}.wasm"), fs::read(format!("{}/{source}.wasm", env!("SANDLOT_COMPONENTS"))).unwrap());
    }
    desk.write("one/broken.wasm", "nonsense");
    let path = std::env::join_paths(["one", "missing", "two"].map(|folder| desk.path(folder))).unwrap();
    let run = |line: &str| Output::of(desk.wrapped(&[], line).env("SANDLOT_PATH", &path).spawn().unwrap());

    let clashes = [
        "two plugins are named `cartpole`: the built-in is used",
        "one/swing.wasm is used, and not",
        "broken.wasm` is not a",
    ];
    let listed = run("list --json").ends(0, &clashes).json();
    let installed = listed["plugins"].as_array().unwrap().iter().filter(|plugin| plugin["path"].is_string());
    assert_eq!(Vec::from_iter(installed.map(|plugin| plugin["name"].as_str().unwrap())), ["swing", "my_net"]);
    assert_eq!(run("show swing --json").ends(0, &[]).json()["name"], "pendulum");
    assert_eq!(run("show cartpole --json").ends(0, &clashes[..1]).json()["name"], "cartpole");
    run("show swign").ends(2, &["did you mean `swing`?"]);
    run("train --env broken").ends(2, &["is not a WebAssembly component"]);

    run("train --env swing --policy My-Net --device cpu --steps 1 --out run").ends(0, &[]);
    desk.json("eval run --episodes 1");
}
