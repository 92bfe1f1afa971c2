//! Writes the kernel that takes slices of the minibatch through a whole phase, on `slices.wgsl`.
//!
//! Most steps keep their usual kernels, which are given a slice's size and places in the tile. Products and totals have
//! kernels of their own.

use super::launch::{Launch, Launcher, fill};
use super::product::{finished, third_operand};
use super::reduce::{self, Reduction, fold_function};
use super::slicing::Slicing;
use super::threads::{self, GROUP, Stage, Threads};
use crate::compile::{BufferId, Place, Step};
use crate::error::Result;
use crate::op::{Axis, Epilogue, Fold, Op, Product, Window};

/// The launches of a phase in slices, and those that add up its totals' parts. There are none if a single slice would
/// loop for too long.
pub(super) fn launches(whole: &Launcher, slicing: &Slicing) -> Result<Option<Vec<Launch>>> {
    let places = Vec::from_iter(slicing.inside.iter().zip(whole.places).map(|(own, &other)| own.unwrap_or(other)));
    let slice = Launcher { plan: &slicing.plan, places: &places, is_slice: true, ..*whole };
    let mut writer = Writer { whole, slice, slicing, reductions: Vec::new(), parts_used: 0 };
    let stages = writer.stages()?;
    let turns_at_once = whole.gpu.limits.iterations / (threads::iterations(&stages) + 1);
    if turns_at_once == 0 {
        return Ok(None);
    }
    let [functions, body] = threads::in_one_workgroup(&stages, false, |value| format!("{value}u"));
    let (batch, slice, parts) = (whole.plan.size.batch, slicing.plan.size.batch, slicing.parts);
    let numbers = [("group", GROUP), ("room", slicing.room), ("parts", parts), ("slice", slice), ("batch", batch)];
    let texts = [("functions", &*functions), ("body", &body)];
    let source = fill(include_str!("../../../../shaders/slices.wgsl"), &numbers, &texts);
    let (turns, work) =
        (batch.div_ceil(slice * parts), stages.iter().flatten().map(Threads::operations).sum::<usize>());
    let launch = |first: usize| {
        let last = turns.min(first + turns_at_once);
        Launch::new(source.clone(), vec![first, last], parts, work * parts * (last - first))
    };
    Ok(Some((0..turns).step_by(turns_at_once).map(launch).chain(reduce::launches(whole, writer.reductions)?).collect()))
}

struct Writer<'a> {
    whole: &'a Launcher<'a>,
    /// The launcher for a slice, whose batched buffers lie in the tile.
    slice: Launcher<'a>,
    slicing: &'a Slicing,
    /// The reductions that add up the parts of the totals so far, and the words that those parts take.
    reductions: Vec<Reduction>,
    parts_used: usize,
}

impl Writer<'_> {
    /// The tile holds a buffer from its first use to its last, so it is copied in or out just there.
    fn stages(&mut self) -> Result<Vec<Stage>> {
        let (slicing, mut stages) = (self.slicing, Vec::new());
        let uses = Vec::from_iter(slicing.steps().iter().map(Step::buffers));
        for (index, step) in slicing.steps().iter().enumerate() {
            let is_only_here = |id: &BufferId, others: &[Vec<BufferId>]| {
                uses[index].contains(id) && !others.iter().any(|own| own.contains(id))
            };
            let imports = slicing.imports.iter().filter(|id| is_only_here(id, &uses[..index]));
            stages.push(imports.map(|&id| self.copy(id, true)).collect());
            stages.extend(self.step(step)?);
            let exports = slicing.exports.iter().filter(|id| is_only_here(id, &uses[index + 1..]));
            stages.push(exports.map(|&id| self.copy(id, false)).collect());
        }
        stages.retain(|stage: &Stage| !stage.is_empty());
        Ok(stages)
    }

    fn step(&mut self, step: &Step) -> Result<Vec<Stage>> {
        let threads = match *step {
            Step::Single { op: Op::Total(fold), ref args, out } => self.total(fold, args[0], out),
            Step::Single { op: Op::Product(Product::Weight, window, _), ref args, out } => {
                self.weight(window, args, out)
            }
            Step::Single { op: Op::Product(product, window, epilogue), ref args, out } => {
                self.product(product, window, epilogue, args, out)
            }
            _ => {
                let launches = self.slice.steps(std::slice::from_ref(step), true)?;
                return Ok(launches.into_iter().flat_map(|launch| launch.stages).collect());
            }
        };
        Ok(vec![vec![threads]])
    }

    fn copy(&self, buffer: BufferId, enters: bool) -> Threads {
        let places = [("inside", self.slice.places[buffer]), ("outside", self.whole.places[buffer])];
        let numbers = [("slice", self.slice.plan.size.batch), ("batch", self.whole.plan.size.batch)];
        let count = self.slice.plan.buffers[buffer].width * self.slice.rows(buffer);
        let template = include_str!("../../../../shaders/slice_copy.wgsl");
        Threads::new(template, count, &places, &numbers, &[("enters", &enters.to_string())])
    }

    /// Where the workgroups keep their parts of a total. A single part is the total itself.
    fn parts_of(&mut self, total: BufferId, fold: Fold) -> Place {
        let axis = Axis { outer: 1, len: self.slicing.parts, inner: self.whole.plan.buffers[total].width };
        let (source, target) = (self.whole.parts.0.after(self.parts_used), self.whole.places[total]);
        if axis.len == 1 {
            return target;
        }
        self.reductions.push(Reduction { fold, axis, source, target });
        self.parts_used += axis.width();
        source
    }

    fn total(&mut self, fold: Fold, x: BufferId, out: BufferId) -> Threads {
        let (rows, width) = (self.slice.rows(x), self.slice.plan.buffers[x].width);
        let places = [("source", self.slice.places[x]), ("target", self.parts_of(out, fold))];
        let numbers = [("rows", rows), ("width", width), ("slice", self.slice.plan.size.batch)];
        let template = include_str!("../../../../shaders/slice_total.wgsl");
        Threads::new(template, width, &places, &numbers, &[("fold", fold_function(fold))]).looping(rows)
    }

    fn weight(&mut self, window: Window, args: &[BufferId], out: BufferId) -> Threads {
        let (Window { inputs, outputs, .. }, groups) = (window, window.image_pixels());
        let (rows, m) = (self.slice.rows(args[0]), self.slice.plan.buffers[out].width / outputs);
        let [first, second] = [0, 1].map(|arg| self.slice.places[args[arg]]);
        let places = [("first", first), ("second", second), ("target", self.parts_of(out, Fold::Sum))];
        let sizes = [("inputs", inputs), ("outputs", outputs), ("groups", groups), ("m", m)];
        let numbers = [&sizes[..], &[("rows", rows), ("slice", self.slice.plan.size.batch)]].concat();
        let template = include_str!("../../../../shaders/slice_weight.wgsl");
        let threads = Threads::new(template, m.div_ceil(4) * outputs, &places, &numbers, &[]);
        Threads { work: 8, ..threads.looping(groups * rows + 4) }
    }

    fn product(
        &self,
        product: Product,
        window: Window,
        epilogue: Epilogue,
        args: &[BufferId],
        out: BufferId,
    ) -> Threads {
        let (Window { inputs, outputs, .. }, is_forward) = (window, product == Product::Forward);
        let [m, k, m_stride, k_stride] =
            if is_forward { [outputs, inputs, 1, outputs] } else { [inputs, outputs, outputs, 1] };
        let (rows, [third_index, bias]) = (self.slice.rows(out), third_operand(product, args));
        let [first, weight, third, target] =
            [args[0], args[1], args[args.len() - 1], out].map(|id| self.slice.places[id]);
        let places = [("first", first), ("weight", weight), ("third", third), ("target", target)];
        let numbers = [("rows", rows), ("m", m), ("k", k), ("m_stride", m_stride), ("k_stride", k_stride)];
        let texts = [("third_index", third_index), ("bias", bias), ("finished", &finished(epilogue, "third"))];
        let count = self.slice.plan.buffers[out].width * rows / 4;
        let threads =
            Threads::new(include_str!("../../../../shaders/slice_product.wgsl"), count, &places, &numbers, &texts);
        Threads { work: 8, ..threads.looping(k + 4) }
    }
}
