//! Turns a plan's steps into dispatches of the kernels in `shaders/`, split to stay within the device's limits.

use std::collections::BTreeMap;

use super::adapter::GpuLimits;
use super::fused;
use crate::compile::{BufferId, Phase, Place, Plan, Segment, Step};
use crate::error::{Result, within};
use crate::op::{Axis, Fold, Op, Product, Window};
use crate::table::Dtype;

/// The words of `arguments` in `prelude.wgsl`.
pub(super) const ARGUMENT_WORDS: usize = 256;
const SEGMENTS_AT_ONCE: usize = (ARGUMENT_WORDS - 1) / 6;
/// `DEPTH` in `product.wgsl`.
const DEPTH: usize = 16;
/// A bound on the loop iterations that `product.wgsl` spends on one `DEPTH` of its sum.
const ITERATIONS_PER_DEPTH: usize = 56;
/// About how many workgroups a weight's gradient is split into, to occupy a large device.
const WEIGHT_WORKGROUPS: usize = 256;

/// One dispatch.
pub(super) struct Launch {
    pub source: String,
    pub arguments: Vec<usize>,
    pub workgroups: usize,
    /// Roughly, its arithmetic operations.
    pub work: usize,
}

/// Replaces each `$name` of a template.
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

fn page(place: Place) -> String {
    format!("page{}", place.page)
}

/// How a product maps onto `product.wgsl`.
pub(super) struct Matrices {
    m: usize,
    n: usize,
    k: usize,
    blocks: usize,
    /// The threads of a workgroup, down and across.
    threads: [usize; 2],
}

impl Matrices {
    pub fn new(product: Product, window: Window, rows: usize, limits: GpuLimits) -> Self {
        let Window { inputs, outputs, kernel, stride, .. } = window;
        let (m, n, k, blocks) = match product {
            Product::Forward => (outputs, rows, window.taps() * inputs, window.result_pixels()),
            Product::Input => (
                inputs,
                rows,
                kernel[0].div_ceil(stride[0]) * kernel[1].div_ceil(stride[1]) * outputs,
                window.image_pixels(),
            ),
            Product::Weight => (window.taps() * inputs, outputs, window.result_pixels() * rows, 1),
        };
        let threads = [m, n].map(|size| size.div_ceil(4).next_power_of_two().min(16));
        let mut matrices = Self { m, n, k, blocks, threads };
        if product == Product::Weight {
            let parts = (WEIGHT_WORKGROUPS / matrices.workgroups()).max(1);
            matrices.k = k.div_ceil(parts).max(8 * DEPTH).next_multiple_of(DEPTH).min(longest_sum(limits)).min(k);
            matrices.blocks = k.div_ceil(matrices.k);
        }
        matrices
    }

    /// The values of a weight's gradient in parts, before they are added; 0 if it is not split.
    pub fn parts_len(&self) -> usize {
        if self.blocks > 1 { self.blocks * self.m * self.n } else { 0 }
    }

    fn workgroups(&self) -> usize {
        self.blocks * self.m.div_ceil(4 * self.threads[0]) * self.n.div_ceil(4 * self.threads[1])
    }
}

fn longest_sum(limits: GpuLimits) -> usize {
    (limits.iterations / ITERATIONS_PER_DEPTH).max(1) * DEPTH
}

/// A plan, and where everything that it touches lies.
pub(super) struct Launcher<'a> {
    pub plan: &'a Plan,
    pub limits: GpuLimits,
    pub places: &'a [Place],
    pub columns: &'a [Place],
    pub formats: &'a [(Dtype, usize)],
    pub table_batch: usize,
    pub state: Place,
    /// Room for the parts of any one weight's gradient.
    pub parts: Place,
}

impl Launcher<'_> {
    /// Those of each phase, and last those of the assignments.
    pub fn launches(&self) -> Result<Vec<Vec<Launch>>> {
        let of_phase = |phase: &Phase| {
            let mut launches = Vec::new();
            for step in &phase.steps {
                match step {
                    Step::Fused(kernel) => launches.push(fused::launch(self, kernel)),
                    Step::Single { op, args, out } => launches.extend(self.single(op, args, *out)?),
                }
            }
            Ok(launches)
        };
        let mut launches = self.plan.phases.iter().map(of_phase).collect::<Result<Vec<_>>>()?;
        let commits = self.plan.commits.iter().map(|&(source, target_start)| Segment {
            source,
            source_stride: 0,
            target_start,
            target_stride: 0,
            len: self.plan.buffers[source].width,
            count: 1,
        });
        launches.push(self.copy(commits, self.state));
        for launch in launches.iter().flatten() {
            within(launch.arguments.len(), ARGUMENT_WORDS, || self.subject("the number of one kernel's operands"))?;
            within(launch.workgroups, self.limits.workgroups.pow(2), || {
                self.subject("the number of one kernel's workgroups")
            })?;
        }
        Ok(launches)
    }

    fn subject(&self, what: &str) -> String {
        format!("on this GPU, {what} in `{}`", self.plan.name)
    }

    fn single(&self, op: &Op, args: &[BufferId], out: BufferId) -> Result<Vec<Launch>> {
        let (size, operand) = (self.plan.size, self.plan.buffers[args[0]]);
        let (rows, source, target) = (size.rows(operand.lead), self.places[args[0]], self.places[out]);
        Ok(match *op {
            Op::Reduce(fold, axis) => {
                vec![self.reduce(fold, Axis { inner: axis.inner * rows, ..axis }, source, target)?]
            }
            Op::Total(fold) => {
                vec![self.reduce(fold, Axis { outer: operand.width, len: rows, inner: 1 }, source, target)?]
            }
            Op::Concat { .. } | Op::Stack => {
                self.copy(self.plan.segments(op, args, out, size.batch, |lead| size.rows(lead)), target)
            }
            Op::Recur { reverse } | Op::Shift { reverse } => self.recur(reverse, args, target),
            Op::Product(product, window) => self.product(product, window, rows, args, target)?,
            _ => unreachable!("other operations are fused"),
        })
    }

    fn reduce(&self, fold: Fold, axis: Axis, source: Place, target: Place) -> Result<Launch> {
        const GROUP: usize = 256;
        let (results, longest) = (axis.outer * axis.inner, self.limits.iterations.saturating_sub(16).max(1));
        within(axis.len, longest * GROUP, || self.subject("the length of a reduction"))?;
        // Threads share a result when its values lie side by side, or when there are too many for one loop.
        let wanted = if axis.inner == 1 { axis.len / 16 } else { 1 };
        let team = wanted.max(axis.len.div_ceil(longest)).next_power_of_two().min(GROUP);
        let numbers = [
            ("team", team),
            ("len", axis.len),
            ("inner", axis.inner),
            ("results", results),
            ("neutral", fold.neutral().to_bits() as usize),
        ];
        let texts = [
            ("fold", if fold == Fold::Sum { "sum" } else { "greater" }),
            ("source", &page(source)),
            ("target", &page(target)),
        ];
        Ok(Launch {
            source: fill(include_str!("../../../../shaders/reduce.wgsl"), &numbers, &texts),
            arguments: vec![source.offset, target.offset],
            workgroups: results.div_ceil(GROUP / team),
            work: axis.width(),
        })
    }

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
            Launch { source, arguments, workgroups: values.div_ceil(64), work: values * segments.len() }
        };
        by_page.values().flat_map(|segments| segments.chunks(SEGMENTS_AT_ONCE)).map(launch).collect()
    }

    fn recur(&self, reverse: bool, args: &[BufferId], target: Place) -> Vec<Launch> {
        let (size, width) = (self.plan.size, self.plan.buffers[args[0]].width);
        let (x, decay) = (self.places[args[0]], self.places[args[args.len() - 1]]);
        let (reverse, shift) = (reverse.to_string(), (args.len() == 1).to_string());
        let texts = [
            ("reverse", &*reverse),
            ("shift", &shift),
            ("source", &page(x)),
            ("decay", &page(decay)),
            ("target", &page(target)),
        ];
        let numbers = [("width", width), ("time", size.time), ("batch", size.batch)];
        let source = fill(include_str!("../../../../shaders/recur.wgsl"), &numbers, &texts);
        let launch = |first: usize| {
            let last = size.time.min(first + self.limits.iterations);
            let (arguments, threads) = (vec![x.offset, decay.offset, target.offset, first, last], width * size.batch);
            Launch {
                source: source.clone(),
                arguments,
                workgroups: threads.div_ceil(64),
                work: threads * (last - first),
            }
        };
        (0..size.time).step_by(self.limits.iterations).map(launch).collect()
    }

    fn product(
        &self,
        product: Product,
        window: Window,
        rows: usize,
        args: &[BufferId],
        out: Place,
    ) -> Result<Vec<Launch>> {
        let matrices = Matrices::new(product, window, rows, self.limits);
        let Matrices { m, n, k, blocks, threads: [down, across] } = matrices;
        within(k, longest_sum(self.limits), || self.subject("the number of a layer's inputs or outputs"))?;
        let split = product == Product::Weight && blocks > 1;
        let target = if split { self.parts } else { out };
        let (first, second, bias) =
            (self.places[args[0]], self.places[args[1]], args.get(2).map(|&bias| self.places[bias]));
        let template = include_str!("../../../../shaders/product.wgsl").to_owned()
            + match product {
                Product::Forward => include_str!("../../../../shaders/product_forward.wgsl"),
                Product::Input => include_str!("../../../../shaders/product_input.wgsl"),
                Product::Weight => include_str!("../../../../shaders/product_weight.wgsl"),
            };
        let Window { inputs, outputs, .. } = window;
        let numbers = [
            ("m", m),
            ("n", n),
            ("k", k),
            ("blocks", blocks),
            ("down", down),
            ("across", across),
            ("inputs", inputs),
            ("outputs", outputs),
            ("rows", rows),
        ];
        let pair = |[a, b]: [usize; 2]| format!("{a}u, {b}u");
        let texts = [
            ("image", &*pair(window.image)),
            ("result", &pair(window.result())),
            ("kernel", &pair(window.kernel)),
            ("stride", &pair(window.stride)),
            ("padding", &pair(window.padding)),
            ("first", &page(first)),
            ("second", &page(second)),
            ("target", &page(target)),
            ("bias", &bias.map_or("0.0".into(), |bias| format!("bitcast<f32>({}[argument(3u) + m])", page(bias)))),
        ];
        let mut launches = vec![Launch {
            source: fill(&template, &numbers, &texts),
            arguments: vec![first.offset, second.offset, target.offset, bias.unwrap_or_default().offset],
            workgroups: matrices.workgroups(),
            work: 2 * blocks * m * n * k,
        }];
        if split {
            launches.push(self.reduce(Fold::Sum, Axis { outer: 1, len: blocks, inner: m * n }, target, out)?);
        }
        Ok(launches)
    }
}
