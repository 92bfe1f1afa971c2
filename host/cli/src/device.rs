//! Chooses where the learner runs.

use std::num::NonZero;
use std::sync::Arc;

use sandlot_sandbox::{Error, Result};
use sandlot_tensor::{Device, Gpu, Team, adapters, instruction_set};

/// What `run.device` asks for.
#[derive(Debug, Clone, Copy)]
pub enum Wanted {
    Auto,
    Cpu,
    Gpu(usize),
}

impl Wanted {
    pub fn parse(text: &str) -> Result<Self> {
        let lower = text.to_ascii_lowercase();
        let wanted = match lower.split_once(':').unwrap_or((&lower, "0")) {
            _ if lower == "auto" => Some(Self::Auto),
            _ if lower == "cpu" => Some(Self::Cpu),
            ("gpu", index) => index.parse().ok().map(Self::Gpu),
            _ => None,
        };
        let help = "use auto, cpu, gpu or gpu:N; `sandlot devices` lists the numbers";
        wanted.ok_or_else(|| Error::new(format!("`{text}` is not a device")).key("run.device").help(help))
    }

    /// The device, and its name for people and for JSON.
    pub fn open(self, team: &Arc<Team>) -> Result<(Device, String)> {
        let gpu = match self {
            Self::Cpu => None,
            Self::Gpu(index) => {
                let help = "`sandlot devices` lists the adapters; install a Vulkan driver, or use `--device cpu`";
                Some((index, Gpu::open(index).map_err(|error| Error::from(error).key("run.device").help(help))?))
            }
            Self::Auto => adapters().iter().position(|adapter| adapter.hardware).and_then(|index| {
                Some((index, Gpu::open(index).inspect_err(|error| tracing::warn!("{error}; using the CPU")).ok()?))
            }),
        };
        Ok(match gpu {
            Some((index, gpu)) => {
                let name = format!("gpu:{index} ({})", gpu.info.name);
                (Device::Gpu(Arc::new(gpu)), name)
            }
            None => (Device::Cpu(team.clone()), format!("cpu ({})", describe_cpu(team.threads()))),
        })
    }
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

pub fn describe_cpu(threads: usize) -> String {
    format!("{threads} thread{}, {}", if threads == 1 { "" } else { "s" }, instruction_set())
}
