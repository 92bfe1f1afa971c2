//! Turns a plan's steps into dispatches of the kernels in `shaders/`, split to stay within the device's limits.

use std::collections::BTreeMap;

use super::product::Matrices;
use super::reduce::{self, Reduction};
use super::slicing::Slicing;
use super::threads::{Stage, Threads};
use super::{Gpu, chain, fused, slices};
use crate::compile::{BufferId, Place, Plan, Segment, Step};
use crate::error::{Result, within};
use crate::op::{Axis, Fold, Op, Product};
use crate::table::Dtype;

/// The number of words in `arguments` in `prelude.wgsl`.
pub(super) const ARGUMENT_WORDS: usize = 256;
/// The most segments whose arguments fit in one dispatch of `copy.wgsl`.
const SEGMENTS_AT_ONCE: usize = (ARGUMENT_WORDS - 1) / 6;

/// The start of the workgroup memory that kernels share when one workgroup runs several of them.
pub(super) const TILE: Place = Place { page: usize::MAX, offset: 0 };

/// One dispatch, before its shader is chosen and compiled.
pub(super) struct Launch {
    /// The candidate shaders, which all give the same bits.
    pub shaders: Vec<Shader>,
    pub arguments: Vec<usize>,
    /// An estimate of the dispatch's arithmetic operations.
    pub work: usize,
    /// Set if this dispatch is the last of a loop's body.
    pub ends: Option<Rounds>,
    /// The same work in a form that can share a workgroup with other launches. It is empty if there is no such form.
    pub stages: Vec<Stage>,
}

/// A loop over dispatches. The host records them again for each round, so no shader loops for long.
#[derive(Clone, Copy)]
pub(super) struct Rounds {
    /// The number of dispatches in the body.
    pub len: usize,
    pub count: usize,
}

#[derive(PartialEq)]
pub(super) struct Shader {
    pub source: String,
    pub workgroups: usize,
}

impl Launch {
    pub fn new(source: String, arguments: Vec<usize>, workgroups: usize, work: usize) -> Self {
        Self { shaders: vec![Shader { source, workgroups }], arguments, work, ends: None, stages: Vec::new() }
    }
}

/// Replaces each `$name` in a WGSL template with the number or text of that name. Numbers become `u32` literals.
pub(super) fn fill(template: &str, numbers: &[(&str, usize)], texts: &[(&str, &str)]) -> String {
    let mut pieces = template.split('$');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) =
            piece.split_at(piece.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap_or(piece.len()));
        let number = numbers.iter().find(|(key, _)| *key == name).map(|(_, number)| format!("{number}u"));
        let text = || texts.iter().find(|(key, _)| *key == name).map(|(_, text)| (*text).to_owned());
        filled += &number.or_else(text).unwrap_or_else(|| unreachable!("a shader's `{name}` has no value"));
        filled += rest;
    }
    filled
}

/// The WGSL name of the page that holds a place.
pub(super) fn page(place: Place) -> String {
    if place.page == TILE.page { "tile".into() } else { format!("page{}", place.page) }
}

/// Makes the launches of one plan, from the places of everything that the plan touches.
pub(super) struct Launcher<'a> {
    pub plan: &'a Plan,
    pub gpu: &'a Gpu,
    pub places: &'a [Place],
    pub columns: &'a [Place],
    pub formats: &'a [(Dtype, usize)],
    pub table_batch: usize,
    pub state: Place,
    /// The place and length of the room for partial sums.
    pub parts: (Place, usize),
    /// Whether the plan is that of one slice, whose batched buffers take up the tile.
    pub is_slice: bool,
}

impl Launcher<'_> {
    /// The launches of each phase, followed by those that apply the assignments. Unless the back end `stops` between
    /// phases, they all come as one phase, in which launches can be joined across those boundaries.
    pub fn launches(&self, slicings: &[Option<Slicing>], stops: bool) -> Result<Vec<Vec<Launch>>> {
        let mut launches = Vec::new();
        for (phase, slicing) in self.plan.phases.iter().zip(slicings) {
            let sliced = slicing.as_ref().map(|slicing| slices::launches(self, slicing)).transpose()?.flatten();
            launches.push(sliced.map_or_else(|| self.steps(&phase.steps, phase.batched), Ok)?);
        }
        let commits = self.plan.commits.iter().map(|&(source, offset)| self.whole(source, offset));
        launches.push(self.copy(commits, self.state));
        if !stops {
            launches = vec![launches.into_iter().flatten().collect()];
        }
        let launches = Vec::from_iter(launches.into_iter().map(|phase| self.joined(phase)));
        for launch in launches.iter().flatten() {
            within(launch.arguments.len(), ARGUMENT_WORDS, || self.subject("the number of one kernel's operands"))?;
            let workgroups = launch.shaders.iter().map(|shader| shader.workgroups).max().unwrap_or(0);
            within(workgroups, self.gpu.limits.workgroups.pow(2), || {
                self.subject("the number of one kernel's workgroups")
            })?;
        }
        Ok(launches)
    }

    fn joined(&self, launches: Vec<Launch>) -> Vec<Launch> {
        if self.gpu.variants.fusion { chain::join(launches, self.gpu.limits.iterations) } else { launches }
    }

    /// Names a quantity of this plan for an error about a limit.
    pub fn subject(&self, what: &str) -> String {
        format!("on this GPU, {what} in `{}`", self.plan.name)
    }

    /// The number of rows in a buffer.
    pub fn rows(&self, buffer: BufferId) -> usize {
        self.plan.size.rows(self.plan.buffers[buffer].lead)
    }

    /// The launches of a phase, or of the body of a loop in it. Reductions over the batch are put off until the phase's
    /// end if they can be, so that they share a dispatch.
    pub fn steps(&self, steps: &[Step], batched: bool) -> Result<Vec<Launch>> {
        let (mut launches, mut waiting, mut parts_used) = (Vec::new(), Vec::new(), 0);
        for (index, step) in steps.iter().enumerate() {
            let (op, args, out) = match step {
                Step::Fused(kernel) => {
                    launches.push(fused::launch(self, kernel));
                    continue;
                }
                Step::Copy(pairs) => {
                    launches.extend(self.copy_buffers(pairs));
                    continue;
                }
                Step::Loop { count, steps, .. } => {
                    let mut body = self.joined(self.steps(steps, batched)?);
                    // What runs in every round cannot be joined to what runs once.
                    body.iter_mut().for_each(|launch| launch.stages.clear());
                    let len = body.len();
                    body[len - 1].ends = Some(Rounds { len, count: *count });
                    launches.append(&mut body);
                    continue;
                }
                Step::Single { op, args, out } => (op, args, *out),
            };
            let (size, operand) = (self.plan.size, self.plan.buffers[args[0]]);
            let (rows, source, target) = (size.rows(operand.lead), self.places[args[0]], self.places[out]);
            match *op {
                Op::Reduce(fold, axis) => {
                    let whole = Reduction { fold, axis: Axis { inner: axis.inner * rows, ..axis }, source, target };
                    for stage in if batched { vec![vec![whole]] } else { whole.in_stages(self.parts.0) } {
                        launches.extend(reduce::launches(self, stage)?);
                    }
                }
                Op::Total(fold) => {
                    let total =
                        Reduction { fold, axis: Axis { outer: operand.width, len: rows, inner: 1 }, source, target };
                    if steps[index..].iter().all(Step::is_plain_total) {
                        waiting.push(total);
                    } else {
                        launches.extend(reduce::launches(self, vec![total])?);
                    }
                }
                Op::Concat { .. } | Op::Stack => {
                    launches.extend(
                        self.copy(self.plan.segments(op, args, out, size.batch, |lead| size.rows(lead)), target),
                    );
                }
                Op::Recur { reverse } | Op::Shift { reverse } => launches.extend(self.recur(reverse, args, out)),
                Op::Product(product, window, epilogue) => {
                    let matrices =
                        Matrices::new((product, window, epilogue), rows, self.plan.pools_rows, self.gpu.limits);
                    let Some(axis) = matrices.parts() else {
                        launches.push(matrices.launch(self, args, target));
                        continue;
                    };
                    if parts_used + axis.width() > self.parts.1 {
                        launches.extend(reduce::launches(self, std::mem::take(&mut waiting))?);
                        parts_used = 0;
                    }
                    let source = self.parts.0.after(parts_used);
                    if product != Product::Weight {
                        launches.extend(matrices.in_parts(self, args, axis, [source, target]));
                        continue;
                    }
                    launches.push(matrices.launch(self, args, source));
                    waiting.push(Reduction { fold: Fold::Sum, axis, source, target });
                    parts_used += axis.width();
                }
                Op::MatMul(factors) => launches.extend(self.matmul(factors, args, out)),
                Op::Gather(lookup) => launches.push(self.gather(lookup, args, out)),
                Op::Scatter(update, lookup) => launches.extend(self.scatter(update, lookup, args, out)),
                Op::ScatterTotal(lookup) => {
                    // It may need the room that holds the waiting partial sums.
                    launches.extend(reduce::launches(self, std::mem::take(&mut waiting))?);
                    launches.extend(self.scatter_total(lookup, args, out)?);
                }
                Op::TopK(lookup) => launches.push(self.top_k(lookup, args[0], out)?),
                Op::Winners(window) => launches.push(self.winners(window, args[0], out)?),
                _ => unreachable!("other operations are fused"),
            }
        }
        launches.extend(reduce::launches(self, waiting)?);
        Ok(launches)
    }

    /// The segment that copies all of a buffer to an offset of some target.
    fn whole(&self, source: BufferId, target_start: usize) -> Segment {
        let len = self.plan.buffers[source].width * self.rows(source);
        Segment { source, source_stride: 0, target_start, target_stride: 0, len, count: 1 }
    }

    /// The launches of a [`Step::Copy`].
    fn copy_buffers(&self, pairs: &[[BufferId; 2]]) -> Vec<Launch> {
        let mut by_page: BTreeMap<usize, Vec<Segment>> = BTreeMap::new();
        for &[source, target] in pairs {
            let Place { page, offset } = self.places[target];
            by_page.entry(page).or_default().push(self.whole(source, offset));
        }
        by_page.into_iter().flat_map(|(page, all)| self.copy(all.into_iter(), Place { page, offset: 0 })).collect()
    }

    /// The launches of `copy.wgsl` that copy these segments to `target`.
    fn copy(&self, segments: impl Iterator<Item = Segment>, target: Place) -> Vec<Launch> {
        let mut by_page: BTreeMap<usize, Vec<Segment>> = BTreeMap::new();
        segments.for_each(|segment| by_page.entry(self.places[segment.source].page).or_default().push(segment));
        let launch = |segments: &[Segment]| {
            let (mut arguments, mut values) = (vec![segments.len()], 0);
            for segment in segments {
                values += segment.len * segment.count;
                let (source_start, target_start) =
                    (self.places[segment.source].offset, target.offset + segment.target_start);
                arguments.extend([
                    values,
                    segment.len,
                    source_start,
                    segment.source_stride,
                    target_start,
                    segment.target_stride,
                ]);
            }
            let pages = [("source", &*page(self.places[segments[0].source])), ("target", &page(target))];
            let source = fill(include_str!("../../../../shaders/copy.wgsl"), &[], &pages);
            let stage = segments.iter().map(|segment| self.segment(segment, target)).collect();
            Launch {
                stages: vec![stage],
                ..Launch::new(source, arguments, values.div_ceil(64), values * segments.len())
            }
        };
        by_page.values().flat_map(|segments| segments.chunks(SEGMENTS_AT_ONCE)).map(launch).collect()
    }

    /// One segment of a copy, as a kernel that can share a workgroup.
    fn segment(&self, segment: &Segment, target: Place) -> Threads {
        let Segment { source, source_stride, target_start, target_stride, len, count } = *segment;
        let places = [("source", self.places[source]), ("target", target.after(target_start))];
        let numbers = [("len", len), ("source_stride", source_stride), ("target_stride", target_stride)];
        Threads::new(include_str!("../../../../shaders/segment.wgsl"), len * count, &places, &numbers, &[])
    }
}
