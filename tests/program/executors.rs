//! One table of every operation with NaN, infinities and bad indices, on the CPU, on wgpu, in the wasm export and in ONNX.

use serde_json::{Value, json};

use crate::rig::{Desk, numbers, set, source};

const INFINITY: f32 = f32::INFINITY;
const LOW_BITS: i64 = (1 << 24) - 1;
/// As indices, all but 0 and 1 are out of range or no whole numbers.
const OPERANDS: [f32; 12] = [f32::NAN, INFINITY, -INFINITY, 0.0, 1.0, -1.0, 0.5, 2.0, -2.5, 100.0, -100.0, 3e9];

type Expected = fn(f32, f32) -> f32;

macro_rules! operations {
    (|$a:ident, $b:ident| $($name:literal: $recorded:expr => $expected:expr;)+) => {
        const TABLE: &[(&str, Expected)] = &[$(($name, |$a, $b| {
            _ = ($a, $b);
            $expected
        })),+];
    };
}

include!("../../plugins/probes/probe-operations/src/table.rs");

fn greater(a: f32, b: f32) -> f32 {
    if a.is_nan() || b.is_nan() { f32::NAN } else { a.max(b) }
}

/// An operation on whole numbers, which gives NaN for any other operand.
fn bits(a: f32, b: f32, operation: fn(i64, i64) -> Option<i64>) -> f32 {
    let whole = [a, b].iter().all(|x| x.fract() == 0.0 && x.abs() <= LOW_BITS as f32);
    whole.then(|| operation(a as i64, b as i64)).flatten().map_or(f32::NAN, |result| result as f32)
}

fn pairs() -> Vec<[f32; 2]> {
    OPERANDS.iter().flat_map(|&a| OPERANDS.map(|b| [a, b])).collect()
}

/// Gives a desk the environment that shows every pair of operands. Returns its observation, and the flags that train in it.
pub fn prepare(desk: &Desk) -> (Value, String) {
    let fraction = |x: f32| if x.is_finite() { [x, 1.0] } else { [f32::from(x > 0.0) - f32::from(x < 0.0), 0.0] };
    let rows = [0, 1, 2, 3].map(|row| Vec::from_iter(pairs().iter().map(|pair| fraction(pair[row / 2])[row % 2])));
    desk.write("operands.json", json!(rows).to_string());
    let settings = set(&format!("env.kwargs.results={} run.envs=1 eval.every=0", TABLE.len() * pairs().len()));
    let env = source("tests/plugins/operands.py");
    (json!(rows), format!("--env {env}:Operands --algorithm probe-operations --steps 2 {settings}"))
}

/// Describes each result that is not the table's.
fn differences(executor: &str, results: &Value) -> Vec<String> {
    let (results, pairs) = (numbers(results), pairs());
    assert_eq!(results.len(), TABLE.len() * pairs.len());
    let mut wrong = Vec::new();
    for ((name, expected), results) in TABLE.iter().zip(results.chunks(pairs.len())) {
        let differs = |(&[a, b], &code): (&[f32; 2], &f64)| {
            let found = match code as f32 {
                3e30 => f32::NAN,
                code if code.abs() == 2e30 => code * INFINITY,
                value => value,
            };
            let expected = expected(a, b);
            let exact = ["bit-", "shift-", "wrapping-"].iter().any(|start| name.starts_with(start));
            let close = !exact && expected.is_finite() && (found - expected).abs() <= 1e-4 * expected.abs().max(1.0);
            let agrees = close || found == expected || found.is_nan() && expected.is_nan();
            (!agrees).then(|| format!("{executor}: {name} of {a} and {b} is {found}, not {expected}"))
        };
        wrong.extend(pairs.iter().zip(results).filter_map(differs).take(4));
    }
    wrong
}

#[test]
fn every_executor_gives_the_tables_results() {
    let desk = Desk::new();
    let (observation, flags) = prepare(&desk);
    let after = |line: &str| {
        desk.write("results.json", "");
        desk.json(line);
        serde_json::from_str(&desk.read("results.json")).unwrap()
    };
    let cpu = after(&format!("train {flags} --device cpu --out run"));
    let wgpu = after(&format!("train {flags} --device gpu --set run.actor_device=gpu"));
    desk.json("export run --out agent.wasm");
    let wasm = after("eval run --policy agent.wasm --episodes 1");
    desk.json("export run --out agent.onnx");
    desk.write("trace.jsonl", json!({ "obs": observation, "terminated": true }).to_string());
    let onnx = desk.ask("onnx_policy.py", "follow agent.onnx trace.jsonl");
    let all = [("cpu", cpu), ("wgpu", wgpu), ("wasm", wasm), ("onnx", onnx)];
    let wrong = Vec::from_iter(all.iter().flat_map(|(executor, results)| differences(executor, results)));
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
