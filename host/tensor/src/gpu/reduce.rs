//! Reductions, as dispatches of `reduce.wgsl`.

use std::collections::BTreeMap;

use super::chain::{ROOM, SMALL};
use super::launch::{ARGUMENT_WORDS, Launch, Launcher, TILE, fill, page};
use super::threads::{Stage, Threads};
use crate::compile::Place;
use crate::error::{Result, within};
use crate::op::{Axis, Fold};

/// The number of threads in a workgroup. It must equal `GROUP` in `reduce.wgsl`.
const GROUP: usize = 256;
/// The most reductions whose arguments fit in one dispatch.
const AT_ONCE: usize = (ARGUMENT_WORDS - 1) / 7;
/// The loop iterations that a thread spends on finding its array, and on combining its result with other threads'.
const OVERHEAD: usize = AT_ONCE + GROUP / 4;
/// About how many values a thread of `fold.wgsl` takes, where the reduction is long.
const SHARE: usize = 16;
/// The most parts that one long reduction is cut into.
pub(super) const MAX_PARTS: usize = 256;

/// Reduces `[outer, len, inner]` at `source` to `[outer, inner]` at `target`.
#[derive(Clone, Copy)]
pub(super) struct Reduction {
    pub fold: Fold,
    pub axis: Axis,
    pub source: Place,
    pub target: Place,
}

impl Reduction {
    /// Splits the reduction of a single long row, such as a gradient's norm, into two stages, since one workgroup would
    /// otherwise do it alone. The first stage writes partial results to `parts`. Any other reduction stays one stage.
    pub fn in_stages(self, parts: Place) -> Vec<Vec<Self>> {
        let row = |outer, len| Axis { outer, len, inner: 1 };
        let (len, part) = (self.axis.len, self.axis.len.div_ceil(MAX_PARTS).max(64 * GROUP));
        if self.axis != row(1, len) || len <= part {
            return vec![vec![self]];
        }
        let whole = (len - 1) / part;
        let rest = Self {
            axis: row(1, len - whole * part),
            source: self.source.after(whole * part),
            target: parts.after(whole),
            ..self
        };
        vec![
            vec![Self { axis: row(whole, part), target: parts, ..self }, rest],
            vec![Self { axis: row(1, whole + 1), source: parts, ..self }],
        ]
    }
}

/// Packs reductions that do not depend on each other into as few dispatches as possible.
pub(super) fn launches(launcher: &Launcher, reductions: Vec<Reduction>) -> Result<Vec<Launch>> {
    let mut alike: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for own in reductions {
        alike.entry((own.fold == Fold::Sum, own.source.page, own.target.page)).or_default().push(own);
    }
    alike.values().flat_map(|all| all.chunks(AT_ONCE)).map(|together| launch(launcher, together)).collect()
}

fn launch(launcher: &Launcher, reductions: &[Reduction]) -> Result<Launch> {
    let longest = launcher.gpu.limits.iterations.saturating_sub(OVERHEAD).max(1);
    let (mut arguments, mut workgroups, mut work) = (vec![reductions.len()], 0, 0);
    for Reduction { axis, source, target, .. } in reductions {
        within(axis.len, longest * GROUP, || launcher.subject("the length of a reduction"))?;
        // Threads share a result when its values lie side by side, or when there are too many for one loop.
        let wanted = if axis.inner == 1 { axis.len / 8 } else { 1 };
        let team = wanted.max(axis.len.div_ceil(longest)).next_power_of_two().min(GROUP);
        let results = axis.outer * axis.inner;
        let own = results.div_ceil(GROUP / team);
        arguments.extend([own, team, axis.len, axis.inner, results, source.offset, target.offset]);
        (workgroups, work) = (workgroups + own, work + axis.width());
    }
    let Reduction { fold, source, target, .. } = reductions[0];
    let template = include_str!("../../../../shaders/reduce.wgsl").to_owned()
        + match fold {
            Fold::Sum if launcher.gpu.variants.subgroups => include_str!("../../../../shaders/team_subgroups.wgsl"),
            _ => include_str!("../../../../shaders/team_tree.wgsl"),
        };
    let texts = [("fold", fold_function(fold)), ("source", &page(source)), ("target", &page(target))];
    let source = fill(&template, &[("is_maximum", (fold == Fold::Max).into())], &texts);
    let stages = if launcher.is_slice || work <= SMALL { stages(reductions, !launcher.is_slice) } else { Vec::new() };
    Ok(Launch { stages, ..Launch::new(source, arguments, workgroups, work) })
}

/// The reductions as kernels that can share a workgroup. If the tile is free, long ones go through it in several stages.
fn stages(reductions: &[Reduction], has_tile: bool) -> Vec<Stage> {
    const { assert!(SMALL / (SHARE - 1) <= ROOM) };
    let (mut stages, mut free) = (Vec::<Stage>::new(), TILE);
    for &Reduction { fold, mut axis, mut source, target } in reductions {
        for stage in 0.. {
            let (results, team) = (axis.outer * axis.inner, if has_tile { (axis.len / SHARE).max(1) } else { 1 });
            let places = [("source", source), ("target", if team == 1 { target } else { free })];
            let numbers = [("len", axis.len), ("inner", axis.inner), ("team", team)];
            let template = include_str!("../../../../shaders/fold.wgsl");
            let threads = Threads::new(template, results * team, &places, &numbers, &[("fold", fold_function(fold))]);
            stages.resize_with(stages.len().max(stage + 1), Vec::new);
            stages[stage].push(threads.looping(axis.len / team));
            if team == 1 {
                break;
            }
            (axis, source, free) = (Axis { outer: results, len: team, inner: 1 }, free, free.after(results * team));
        }
    }
    stages
}

/// The name of the function in `functions.wgsl` that combines two values.
pub(super) fn fold_function(fold: Fold) -> &'static str {
    if fold == Fold::Sum { "sum" } else { "greater" }
}
