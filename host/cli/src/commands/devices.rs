//! `devices`.

use sandlot_api::device::{cores, describe_cpu, unseen_card};
use sandlot_tensor::AdapterInfo;
use serde_json::json;

use crate::console::print;
use crate::exit::Outcome;

pub fn run(json: bool) -> Outcome {
    let adapters = sandlot_tensor::adapters();
    if let Some(problem) = unseen_card(&adapters) {
        tracing::warn!("{problem}");
    }
    let auto =
        adapters.iter().position(|adapter| adapter.hardware).map_or("cpu".into(), |index| format!("gpu:{index}"));
    let mut devices = vec![("cpu".to_owned(), describe_cpu(cores()), true, Vec::new())];
    for (index, AdapterInfo { name, driver, hardware, variants, .. }) in adapters.into_iter().enumerate() {
        devices.push((format!("gpu:{index}"), format!("{name}; {driver}"), hardware, variants.names()));
    }
    if json {
        let entry = |(device, name, hardware, features)| json!({ "device": device, "name": name, "hardware": hardware, "features": features });
        return print(json!({ "auto": auto, "devices": devices.into_iter().map(entry).collect::<Vec<_>>() }));
    }
    for (device, name, hardware, features) in devices {
        let with = if features.is_empty() { String::new() } else { format!("; with {}", features.join(", ")) };
        print(format_args!("{device:<7}{name}{with}{}", if hardware { "" } else { "; software" }))?;
    }
    let condition = if auto == "cpu" { "" } else { " for a job that should learn faster there, and else cpu" };
    print(format_args!("\n`--device auto` takes {auto}{condition}."))
}
