//! Runs a rig's program as the exports do: in the player's interpreter, and as ONNX in ONNX Runtime. The code of both is
//! included from its own crate, so that a graph can reach them without a plugin and a training run.

use std::process::Command;

use prost::Message;
use sandlot_tensor::portable::{Action, Portable};
use sandlot_tensor::random::Key;
use serde_json::json;

use self::onnx::builder::Builder;
use self::onnx::messages::{Element, ValueInfo};
use crate::rig::{Rig, devices};

#[path = "../../../../plugins/player/src"]
mod player {
    mod exact;
    pub mod interpret;
    mod products;
    use sandlot_tensor::portable as steps;
}

#[path = "../../../api/src/export/onnx"]
#[expect(dead_code, reason = "the tests need no inputs and outputs of other types")]
mod onnx {
    pub mod builder;
    mod elementwise;
    mod lookup;
    pub mod messages;
    mod steps;
}

/// The values of each of a program's outputs, row after row.
pub type Outputs = Vec<Vec<f32>>;

/// The outputs of each rig, by executor. A rig's program must see `View::Steps`, and its outputs must be batched.
pub fn on_every_executor(rigs: &[Rig]) -> Vec<(&'static str, Vec<Outputs>)> {
    let mut all: Vec<(_, Vec<Outputs>)> =
        Vec::from(devices().map(|(name, device)| (name, rigs.iter().map(|rig| rig.run(&device)).collect())));
    all.push(("player", rigs.iter().map(in_player).collect()));
    // The GPU kit runs these tests where there is neither a checkout nor ONNX Runtime.
    if std::env::var_os("SANDLOT_TEST_WITHOUT_ONNX").is_none() {
        all.push(("onnx", in_onnx(rigs)));
    }
    all
}

/// The program, and the step of each output.
fn portable(rig: &Rig) -> (Portable, Vec<usize>) {
    let (mut program, state) = (Portable::default(), rig.graph.initial_state(Key::new(0)));
    let mut read = |program: &mut Portable, name: &str, width| program.push(Action::Input(name.into()), &[], width);
    let written = program.append((&rig.graph, rig.program, true), &state, &mut read).unwrap();
    let step = |column| written.iter().find(|(name, _)| *name == rig.graph.column_spec(column).name).unwrap().1;
    let mut outputs = Vec::from_iter(rig.graph.writes(rig.program).unwrap().map(step));
    (program.pruned(&mut outputs), outputs)
}

fn inputs(rig: &Rig) -> impl Iterator<Item = (&str, &[f32])> {
    rig.columns.iter().map(|(column, values)| (rig.graph.column_spec(*column).name.as_str(), &values[..]))
}

fn in_player(rig: &Rig) -> Outputs {
    let (program, wanted) = portable(rig);
    let mut outputs = vec![Vec::new(); wanted.len()];
    for row in 0..rig.batch {
        let read = |name: &str, width: usize| {
            Ok(inputs(rig).find(|input| input.0 == name).unwrap().1[row * width..][..width].to_vec())
        };
        let values =
            player::interpret::run(&program.steps, &program.numbers, &wanted, || unreachable!(), read).unwrap();
        outputs.iter_mut().zip(values).for_each(|(output, values)| output.extend(values));
    }
    outputs
}

fn in_onnx(rigs: &[Rig]) -> Vec<Outputs> {
    let folder = tempfile::tempdir().unwrap();
    let mut jobs = Vec::new();
    for (number, rig) in rigs.iter().enumerate() {
        let ((program, wanted), mut builder) = (portable(rig), Builder::new("test".into()));
        let columns = Vec::from_iter(inputs(rig).map(|(name, _)| (name.to_owned(), name.to_owned())));
        let declared =
            inputs(rig).map(|(name, values)| ValueInfo::batched(name, Element::Float, &[values.len() / rig.batch]));
        builder.graph.input.extend(declared);
        let names = builder.program(&program, &columns).unwrap();
        for step in wanted {
            let name = builder.call("Identity", &[&names[step]]);
            builder.graph.output.push(ValueInfo::batched(&name, Element::Float, &[program.steps[step].width]));
        }
        let file = folder.path().join(format!("{number}.onnx"));
        std::fs::write(&file, builder.finish().encode_to_vec()).unwrap();
        let bits = Vec::from_iter(inputs(rig).map(|(_, values)| bytemuck::cast_slice::<_, u32>(values)));
        jobs.push(json!({ "file": file, "inputs": bits }));
    }
    let list = folder.path().join("jobs.json");
    std::fs::write(&list, json!(jobs).to_string()).unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/engine/run_onnx.py");
    let ran = Command::new("python3").arg(script).arg(list).output().expect("the tests need Python, with onnxruntime");
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    let bits: Vec<Vec<Vec<u32>>> = serde_json::from_slice(&ran.stdout).unwrap();
    bits.iter()
        .map(|outputs| outputs.iter().map(|bits| bytemuck::cast_slice::<_, f32>(bits).to_vec()).collect())
        .collect()
}
