//! `devices`.

use serde_json::json;

use crate::Outcome;
use crate::console::print;
use crate::device::{cores, describe_cpu};

pub fn run(json: bool) -> Outcome {
    let adapters = sandlot_tensor::adapters();
    let auto =
        adapters.iter().position(|adapter| adapter.hardware).map_or("cpu".into(), |index| format!("gpu:{index}"));
    let mut devices = vec![("cpu".to_owned(), describe_cpu(cores()), true)];
    for (index, adapter) in adapters.into_iter().enumerate() {
        devices.push((format!("gpu:{index}"), format!("{}; {}", adapter.name, adapter.driver), adapter.hardware));
    }
    if json {
        let entry = |(device, name, hardware)| json!({ "device": device, "name": name, "hardware": hardware });
        return print(json!({ "auto": auto, "devices": devices.into_iter().map(entry).collect::<Vec<_>>() }));
    }
    for (device, name, hardware) in devices {
        print(format_args!("{device:<7}{name}{}", if hardware { "" } else { "; software" }))?;
    }
    print(format_args!("\n`--device auto` takes {auto}."))
}
