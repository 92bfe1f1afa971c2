//! Joins consecutive small launches into one dispatch of a single workgroup, on `chain.wgsl`.
//!
//! An optimiser's step on a small network is a dozen kernels of a few thousand values each. A barrier between them
//! costs much less than a dispatch.

use super::launch::{ARGUMENT_WORDS, Launch, fill};
use super::threads::{self, GROUP, Stage, Threads};

/// The most values that a small launch visits in any of its stages.
pub(super) const SMALL: usize = 1 << 14;
/// The most times that a thread of a small launch loops. The rest of the workgroup may be waiting for it.
const SHORT: usize = 64;
/// The words of the tile that a small launch may use. It holds nothing from one launch to the next.
pub(super) const ROOM: usize = SMALL / 8;

/// Replaces each run of small launches by as few as the limits allow. `iterations` bounds the loops of a thread.
pub(super) fn join(launches: Vec<Launch>, iterations: usize) -> Vec<Launch> {
    let mut runs: Vec<Vec<Launch>> = Vec::new();
    for launch in launches {
        let has_room = |run: &&mut Vec<Launch>| {
            let all = || run.iter().chain([&launch]);
            all().all(is_small)
                && all().flat_map(kernels).map(|own| own.arguments.len() - 1).sum::<usize>() <= ARGUMENT_WORDS
                && all().map(|own| threads::iterations(&own.stages)).sum::<usize>() <= iterations
        };
        match runs.last_mut().filter(has_room) {
            Some(run) => run.push(launch),
            None => runs.push(vec![launch]),
        }
    }
    runs.into_iter().map(|mut run| if run.len() == 1 { run.remove(0) } else { together(run) }).collect()
}

fn kernels(launch: &Launch) -> impl Iterator<Item = &Threads> {
    launch.stages.iter().flatten()
}

fn is_small(launch: &Launch) -> bool {
    let values = |stage: &Stage| stage.iter().map(|own| own.count() * own.len).sum::<usize>();
    !launch.stages.is_empty()
        && launch.stages.iter().all(|stage| values(stage) <= SMALL)
        && kernels(launch).all(|own| own.len <= SHORT)
}

/// The offsets stay out of the source, so that chains which differ only in them, as the steps of a scan do, share a
/// pipeline.
fn together(launches: Vec<Launch>) -> Launch {
    let (work, mut arguments) = (launches.iter().map(|own| own.work).sum(), Vec::new());
    let stages = Vec::from_iter(launches.into_iter().flat_map(|own| own.stages));
    let [functions, body] = threads::in_one_workgroup(&stages, true, |value| {
        arguments.push(value);
        format!("argument({}u)", arguments.len() - 1)
    });
    let (numbers, texts) = ([("group", GROUP), ("room", ROOM)], [("functions", &*functions), ("body", &body)]);
    Launch::new(fill(include_str!("../../../../shaders/chain.wgsl"), &numbers, &texts), arguments, 1, work)
}
