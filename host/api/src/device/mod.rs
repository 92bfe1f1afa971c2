//! Chooses where the learner and the actors run.

mod auto;
mod record;
mod unseen;

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::Arc;

pub use auto::Decision;
use sandlot_cluster::scheduler::granted_adapter;
use sandlot_contract::{Error, ErrorKind, Result};
use sandlot_tensor::{AdapterInfo, Budget, Costs, Gpu, Tiles, Verdict, adapters, instruction_set};
use sandlot_train::{Hardware, Job, Precision, RunSettings};
pub use unseen::unseen_card;

use self::record::AdapterRecord;

const LEARNER: &str = "run.device";
const ACTORS: &str = "run.actor_device";
const PRECISION: &str = "run.precision";
const MAX_DEVICES: usize = 64;

/// The numbers of the adapters that a setting names: none for `cpu`, and `None` for `auto`.
fn parse(text: &str, key: &str) -> Result<Option<Vec<usize>>> {
    let lower = text.to_ascii_lowercase();
    let (most, forms) =
        if key == LEARNER { (MAX_DEVICES, "auto, cpu, gpu, gpu:N or gpu:N,M") } else { (1, "auto, cpu, gpu or gpu:N") };
    let wanted = match lower.split_once(':').unwrap_or((&lower, "0")) {
        _ if lower == "auto" => return Ok(None),
        _ if lower == "cpu" => Some(Vec::new()),
        ("gpu", list) => list.split(',').map(|index| index.trim().parse().ok()).collect(),
        _ => None,
    };
    let help = format!("use {forms}; `sandlot devices` lists the numbers");
    let wanted = wanted.filter(|indices| indices.len() <= most);
    wanted.map(Some).ok_or_else(|| Error::new(format!("`{text}` is not a device")).key(key).help(help))
}

/// Refuses what can be refused without opening a device. `own_keys` are those of `[run]` that the user has set.
pub(crate) fn check(settings: &RunSettings, own_keys: &[String]) -> Result<()> {
    let all = [parse(&settings.device, LEARNER)?, parse(&settings.actor_device, ACTORS)?];
    let is_own = |key: &str| own_keys.iter().any(|own| own == key);
    if is_own("precision") && settings.precision == Precision::F16 && all[0].as_ref().is_some_and(Vec::is_empty) {
        return Err(Error::new("`run.precision` does not apply: the CPU computes in f32")
            .key(PRECISION)
            .help("remove it"));
    }
    if is_own("device_mb")
        && settings.device_mb > 0
        && all[0].as_ref().is_some_and(Vec::is_empty)
        && all[1].as_ref().is_none_or(Vec::is_empty)
    {
        return Err(Error::new("`run.device_mb` does not apply: the run uses no GPU")
            .key("run.device_mb")
            .help("remove it"));
    }
    Ok(())
}

/// Opens the devices that `[run]` names, for a node that has no job yet. With `auto` it takes the GPU that it was given.
/// `local_rank` is this process's rank among a cluster job's tasks on this machine, and chooses its GPU.
pub fn open(settings: &RunSettings, local_rank: usize) -> Result<Hardware> {
    let automatic = match parse(&settings.device, LEARNER)? {
        Some(_) => None,
        None => granted(&adapters_with_warning(), local_rank)?,
    };
    open_with(settings, local_rank, automatic)
}

/// Opens the devices for a job. If `auto` has had a GPU to consider, this also gives the reason for its choice. `earlier`
/// is the device that made the last update of a run that is being resumed.
pub fn open_for(job: &Job, local_rank: usize, earlier: Option<&str>) -> Result<(Hardware, Option<String>)> {
    let settings = &job.settings.run;
    let decided = match parse(&settings.device, LEARNER)? {
        Some(_) => None,
        None => decide(job, local_rank, earlier)?,
    };
    let automatic = decided.as_ref().filter(|(_, decision)| decision.takes_gpu).map(|&(index, _)| index);
    let hardware = open_with(settings, local_rank, automatic)?;
    // If the GPU could not be opened, a warning has said so, and the reason for taking it would only mislead.
    let followed = decided.filter(|(_, decision)| decision.takes_gpu != hardware.learner.is_empty());
    Ok((hardware, followed.map(|(_, decision)| decision.reason)))
}

/// The adapter that `auto` considers, if there is one, and whether it takes it.
fn decide(job: &Job, local_rank: usize, earlier: Option<&str>) -> Result<Option<(usize, Decision)>> {
    let all = adapters_with_warning();
    // A software adapter is never timed, so it has costs only if the user has written them into its record.
    let software = || all.iter().position(|own| !own.hardware && AdapterRecord::load(own, false).costs.is_some());
    let Some(index) = granted(&all, local_rank)?.or_else(software) else { return Ok(None) };
    if let Some(decision) = Decision::if_settled(job, earlier) {
        return Ok(Some((index, decision)));
    }
    let Ok(costs) = costs(index, &all[index]).inspect_err(warn_of_fallback) else { return Ok(None) };
    Ok(Some((index, Decision::by_costs(job, &all[index].name, &costs, threads(&job.settings.run))?)))
}

/// An adapter's costs, which are measured if its record lacks them.
fn costs(index: usize, adapter: &AdapterInfo) -> Result<Costs> {
    if let Some(costs) = AdapterRecord::load(adapter, false).costs {
        return Ok(costs);
    }
    tracing::info!("timing {}, which is done only once", adapter.name);
    let costs = Costs::measure(Arc::new(open_checked(index, false)?))?;
    let mut record = AdapterRecord::load(adapter, false);
    record.costs = Some(costs);
    record.save();
    Ok(costs)
}

fn warn_of_fallback(error: &Error) {
    tracing::warn!("{error}; using the CPU");
}

/// The adapters, after a warning if a card that the job was granted is not among them.
fn adapters_with_warning() -> Vec<AdapterInfo> {
    let all = adapters();
    if let Some(problem) = unseen_card(&all) {
        tracing::warn!("{problem}");
    }
    all
}

/// Opens an adapter with only those variants that compute a small update as the CPU does. The check runs the first time.
fn open_checked(index: usize, half: bool) -> Result<Gpu> {
    let mut gpu = Gpu::open_with(index, half)?;
    let mut record = AdapterRecord::load(&gpu.info, half);
    if record.verdict.is_none() {
        let (verdict, is_lasting) = Verdict::of(index, half)?;
        record.verdict = Some(verdict);
        if is_lasting {
            record.save();
        }
    }
    let kept = record.path.filter(|path| path.exists());
    let again = kept.map(|path| format!(" (to check again, delete {})", path.display())).unwrap_or_default();
    let problem = format!("{} does not compute a small update as the CPU does", gpu.info.name);
    let Some(Verdict::RightWithout(faulty)) = record.verdict else { return Err(Error::new(problem + &again)) };
    if !faulty.is_empty() {
        tracing::warn!(
            "{} has failed a check with {}, so the run does not use that{again}",
            gpu.info.name,
            faulty.join(" and ")
        );
    }
    gpu.variants = faulty.iter().fold(gpu.variants, |variants, name| variants.without(name));
    gpu.tiles = Tiles::Tuned(crate::registry::cache_folder().map(|cache| cache.join("tiles")));
    Ok(gpu)
}

/// Opens the devices that `[run]` names. Those on one adapter share a memory budget. `automatic` is the adapter that
/// `auto` stands for, or `None` for the CPU.
fn open_with(settings: &RunSettings, local_rank: usize, automatic: Option<usize>) -> Result<Hardware> {
    let bytes = if settings.device_mb == 0 { usize::MAX } else { settings.device_mb.saturating_mul(1 << 20) };
    let mut budgets = HashMap::new();
    let mut open = |index: usize, key: &str| {
        let help = "`sandlot devices` lists the adapters; install a Vulkan driver, or use `--device cpu`";
        let half = key == LEARNER && settings.precision == Precision::F16;
        if let Some(adapter) = half.then(adapters).iter().flatten().nth(index).filter(|adapter| !adapter.variants.half)
        {
            return Err(Error::new(format!("{} cannot compute in f16", adapter.name)).key(PRECISION).help("use `f32`"));
        }
        let mut gpu = open_checked(index, half).map_err(|error| error.kind(ErrorKind::Device).key(key).help(help))?;
        gpu.budget = budgets.entry(index).or_insert_with(|| Budget::new(bytes)).clone();
        Result::Ok((index, Arc::new(gpu)))
    };
    let learner: Vec<_> = match parse(&settings.device, LEARNER)? {
        Some(indices) if indices.is_empty() => Vec::new(),
        Some(indices) => {
            let (all, is_any) = (adapters_with_warning(), settings.device.eq_ignore_ascii_case("gpu"));
            let indices = if is_any { vec![granted(&all, local_rank)?.unwrap_or(0)] } else { indices };
            indices.into_iter().map(|index| open(index, LEARNER)).collect::<Result<_>>()?
        }
        None => Vec::from_iter(automatic.and_then(|index| open(index, LEARNER).inspect_err(warn_of_fallback).ok())),
    };
    let actors = parse(&settings.actor_device, ACTORS)?.into_iter().flatten().next().map(|index| open(index, ACTORS));

    if learner.is_empty() && settings.precision == Precision::F16 {
        tracing::warn!("the learner is on the CPU, which computes in f32 whatever `run.precision` says");
    }

    let threads = threads(settings);
    let (numbers, mut names): (Vec<_>, Vec<_>) =
        learner.iter().map(|(index, gpu)| (index.to_string(), &*gpu.info.name)).unzip();
    names.dedup();
    let name = match names[..] {
        [] => format!("cpu ({})", describe_cpu(threads)),
        _ => format!("gpu:{} ({})", numbers.join(","), names.join(", ")),
    };
    let (learner, actors) =
        (learner.into_iter().map(|(_, gpu)| gpu).collect(), actors.transpose()?.map(|(_, gpu)| gpu));
    Ok(Hardware { threads, learner, actors, name, remote: None })
}

/// The hardware adapter that a scheduler has granted to the task with this local rank, if any.
fn granted(adapters: &[AdapterInfo], local_rank: usize) -> Result<Option<usize>> {
    let hardware = adapters.iter().enumerate().filter(|(_, adapter)| adapter.hardware);
    let cards = Vec::from_iter(hardware.map(|(index, adapter)| (index, adapter.pci.0, adapter.pci.1.clone())));
    let uuid_of = |place: &str| {
        let about = std::fs::read_to_string(format!("/proc/driver/nvidia/gpus/{place}/information")).ok()?;
        about.lines().find_map(|line| Some(line.strip_prefix("GPU UUID:")?.trim().to_owned()))
    };
    granted_adapter(&cards, std::env::var("CUDA_VISIBLE_DEVICES").ok().as_deref(), local_rank, &uuid_of)
}

/// The threads that a run computes with.
pub fn threads(settings: &RunSettings) -> usize {
    if settings.threads == 0 { cores() } else { settings.threads }
}

/// The cores that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// The CPU as a device, such as `2 threads, AVX2`.
pub fn describe_cpu(threads: usize) -> String {
    format!("{threads} thread{}, {}", if threads == 1 { "" } else { "s" }, instruction_set())
}
