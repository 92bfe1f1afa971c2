//! Tensors as a plugin's author meets them: PyTorch's habits, printing, and the lines that errors name.

use crate::rig::{Desk, Output, number, set, source};
use crate::workshop::written;

const PYTHON: &str = "tests/plugins/tensor_methods.py";
const RUST: &str = "plugins/probes/probe-algorithm/src/lib.rs";

fn python(desk: &Desk, task: &str, flags: &str) -> Output {
    let settings = set(&format!("algorithm.task={task} run.envs=1 eval.every=0"));
    desk.run(&format!("train --env cartpole --algorithm {} {settings} {flags}", written("methods", PYTHON)))
}

/// The number of the line of a source file that has a phrase.
fn line(file: &str, phrase: &str) -> usize {
    1 + std::fs::read_to_string(source(file)).unwrap().lines().position(|line| line.contains(phrase)).unwrap()
}

/// The plugin holds the cases, and fails at one that goes wrong.
#[test]
fn pytorchs_habits_give_pytorchs_values_and_gradients_or_are_refused_with_the_cure() {
    let (desk, folder) = (Desk::new(), source("tests/reference"));
    let unbatched = format!("plugin.py:{}: `sum()` reduces time and batch alone", line(PYTHON, "names[\"w\"].sum()"));
    python(&desk, "compare", &format!("--device cpu --steps 3 --set folders.algorithm={folder} --out run")).ends(
        0,
        &["`max(-1)` compares each value", "`maximum(-1)`", "takes the last axis of [batch, 2, 3]", &unbatched],
    );
    assert!(number(&desk.rows("run", "train")[0]["compared"]) > 300.0);

    let place = format!("line {}, in reshape", line(PYTHON, "one_hot(4).reshape([-1, 2])"));
    python(&desk, "reshape", "--device cpu --steps 3").ends(2, &["into the batch", &place]);
}

#[test]
fn a_tensor_is_shown_on_either_back_end() {
    let at = |name: &str| format!("{name} at plugin.py:{}: ", line(PYTHON, &format!("debug(\"{name}\")")));
    for device in ["cpu", "gpu"] {
        let flags = format!("--device {device} --set run.actor_device={device} --steps 300");
        let output = python(&Desk::new(), "show", &flags).ends(
            0,
            &[
                "row is Tensor [batch] (`row`) of [batch, 4]",
                &format!("`steps` run 1, {}[batch, 4] = [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]]\n", at("hot")),
                "`debug` cannot show a tensor from inside a loop",
                "0, 0, …], …] (min 0, mean 49.5, max 198 of 300 values)",
                &format!("`act` run 2, {}[] = 1\n", at("pooled")),
                &format!("`whole` run 3, {}[time, batch] = [0, 1, 3]\n", at("carried")),
            ],
        );
        assert!(output.stderr.matches("hot at").count() < 30, "{}", output.stderr);
    }
}

#[test]
fn showing_a_tensor_changes_no_weight_and_no_export() {
    let train = |fault: &str| {
        let desk = Desk::new();
        let flags = format!("--algorithm probe-algorithm --set algorithm.fault={fault} --device cpu --steps 512");
        let output = desk.run(&format!("train --env cartpole {flags} --out run --json")).ends(0, &[]);
        desk.json("export run --out agent.onnx");
        let size = std::fs::metadata(desk.path("agent.onnx")).unwrap().len();
        (output.stderr.clone(), output.json()["weights_sha256"].clone(), size)
    };
    let (plain, shown) = (train("none"), train("show"));
    assert_eq!((plain.1, plain.2), (shown.1, shown.2));
    let values = format!("`act` run 1, obs.obs at probes/probe-algorithm/src/lib.rs:{}: ", line(RUST, "debug(\"\")"));
    for phrase in ["Tensor [batch, 4] (`obs.obs`)", &values, "noise at"] {
        assert!(shown.0.contains(phrase) && !plain.0.contains(phrase), "no {phrase:?} in:\n{}", shown.0);
    }
}

#[test]
fn debug_numerics_names_the_line_that_recorded_the_value() {
    let place = format!("recorded at plugin.py:{} of algorithm `methods`", line(PYTHON, "(self.row - 1).sqrt()"));
    python(&Desk::new(), "nan", "--device cpu --steps 3 --debug-numerics").ends(1, &["`sqrt` [batch]", &place]);
    for fault in ["nan", "nan-gradient"] {
        let place = format!("src/lib.rs:{} of algorithm `probe-algorithm`", line(RUST, &format!("\"{fault}\" =>")));
        let flags = format!("--set algorithm.fault={fault} --device cpu --steps 256 --debug-numerics");
        Desk::new().run(&format!("train --env cartpole --algorithm probe-algorithm {flags}")).ends(1, &[&place]);
    }
}
