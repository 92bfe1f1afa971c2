//! The kernels of gathers and scatters, rankings, recurrences, and products of each row's own matrices.

use super::launch::{Launch, Launcher};
use super::product::pair;
use super::reduce::{self, Reduction};
use super::threads::Threads;
use crate::compile::BufferId;
use crate::error::{Result, within};
use crate::op::{Axis, Factors, Fold, Lookup, Update, Window};

/// The most words in all the copies of a scattered total.
const COPIES_WORDS: usize = 1 << 18;
/// A copy of a scattered total is given at least this many indices.
const MIN_SHARE: usize = 64;

/// The number of copies among which the indices of a scattered total are dealt out, to occupy more threads.
pub(super) fn copies(lookup: Lookup, rows: usize, page_len: usize) -> usize {
    (COPIES_WORDS.min(page_len) / lookup.axis.width()).min(lookup.count * rows / MIN_SHARE).clamp(1, 1024)
}

impl Launcher<'_> {
    pub(super) fn gather(&self, lookup: Lookup, args: &[BufferId], out: BufferId) -> Launch {
        let places = [("array", self.places[args[0]]), ("indices", self.places[args[1]]), ("target", self.places[out])];
        let rows = [("array_rows", self.rows(args[0])), ("index_rows", self.rows(args[1])), ("rows", self.rows(out))];
        let (template, threads) = (include_str!("../../../../shaders/gather.wgsl"), lookup.picked() * self.rows(out));
        Threads::new(template, threads, &places, &[&sizes(lookup)[..], &rows].concat(), &[]).launch()
    }

    pub(super) fn scatter(&self, update: Update, lookup: Lookup, args: &[BufferId], out: BufferId) -> Vec<Launch> {
        let places =
            [("indices", self.places[args[0]]), ("values", self.places[args[1]]), ("target", self.places[out])];
        let numbers = [&sizes(lookup)[..], &[("index_rows", self.rows(args[0])), ("rows", self.rows(out))]].concat();
        let (threads, adds) = (lookup.axis.outer * lookup.axis.inner * self.rows(out), update == Update::Add);
        let template = include_str!("../../../../shaders/scatter.wgsl");
        Threads::new(template, threads, &places, &numbers, &[("adds", &adds.to_string())])
            .in_ranges(lookup.count, self.gpu.limits.iterations)
    }

    /// The launches of a scattered total. It uses the room for partial sums if [`copies`] is above 1.
    pub(super) fn scatter_total(&self, lookup: Lookup, args: &[BufferId], out: BufferId) -> Result<Vec<Launch>> {
        let (rows, width, target) = (self.rows(args[0]), lookup.axis.width(), self.places[out]);
        let copies = copies(lookup, rows, self.parts.1);
        let (source, share) = (if copies == 1 { target } else { self.parts.0 }, (lookup.count * rows).div_ceil(copies));
        let zero = Threads::new(
            include_str!("../../../../shaders/zero.wgsl"),
            copies * width,
            &[("target", source)],
            &[],
            &[],
        );
        let places = [("indices", self.places[args[0]]), ("values", self.places[args[1]]), ("target", source)];
        let numbers = [&sizes(lookup)[..], &[("rows", rows), ("share", share)]].concat();
        let (template, threads) =
            (include_str!("../../../../shaders/scatter_total.wgsl"), copies * width / lookup.axis.len);
        let mut launches = vec![zero.launch()];
        launches.extend(
            Threads::new(template, threads, &places, &numbers, &[]).in_ranges(share, self.gpu.limits.iterations),
        );
        if copies > 1 {
            let axis = Axis { outer: 1, len: copies, inner: width };
            launches.extend(reduce::launches(self, vec![Reduction { fold: Fold::Sum, axis, source, target }])?);
        }
        Ok(launches)
    }

    pub(super) fn matmul(&self, factors: Factors, args: &[BufferId], out: BufferId) -> Vec<Launch> {
        let (Factors { groups, m, k, n, .. }, rows) = (factors, self.rows(out));
        let [[a_down, a_across], [b_down, b_across]] = factors.strides();
        let strides = [("a_down", a_down), ("a_across", a_across), ("b_down", b_down), ("b_across", b_across)];
        let numbers = [[("m", m), ("k", k), ("n", n), ("rows", rows)], strides].concat();
        let places = [("first", self.places[args[0]]), ("second", self.places[args[1]]), ("target", self.places[out])];
        let template = include_str!("../../../../shaders/matmul.wgsl");
        Threads::new(template, groups * m * n * rows, &places, &numbers, &[]).in_ranges(k, self.gpu.limits.iterations)
    }

    /// The launches of a recurrence, or of a shift if there is only one operand.
    pub(super) fn recur(&self, reverse: bool, args: &[BufferId], out: BufferId) -> Vec<Launch> {
        let (size, width) = (self.plan.size, self.plan.buffers[out].width);
        let [source, decay, target] = [args[0], args[args.len() - 1], out].map(|buffer| self.places[buffer]);
        let places = [("source", source), ("decay", decay), ("target", target)];
        let texts = [("reverse", &*reverse.to_string()), ("shift", &(args.len() == 1).to_string())];
        let (template, numbers) =
            (include_str!("../../../../shaders/recur.wgsl"), [("time", size.time), ("batch", size.batch)]);
        Threads::new(template, width * size.batch, &places, &numbers, &texts)
            .in_ranges(size.time, self.gpu.limits.iterations)
    }

    pub(super) fn top_k(&self, lookup: Lookup, x: BufferId, out: BufferId) -> Result<Launch> {
        within(lookup.axis.len, self.gpu.limits.iterations, || self.subject("the length of the axis of a `top-k`"))?;
        let (rows, places) = (self.rows(x), [("source", self.places[x]), ("target", self.places[out])]);
        let numbers = [&sizes(lookup)[..], &[("rows", rows)]].concat();
        let template = include_str!("../../../../shaders/top_k.wgsl");
        Ok(Threads::new(template, lookup.axis.width() * rows, &places, &numbers, &[]).looping(lookup.axis.len).launch())
    }

    pub(super) fn winners(&self, window: Window, x: BufferId, out: BufferId) -> Result<Launch> {
        within(window.taps(), self.gpu.limits.iterations, || self.subject("the size of a pooling kernel"))?;
        let (rows, places) = (self.rows(x), [("source", self.places[x]), ("target", self.places[out])]);
        let numbers = [("rows", rows), ("channels", window.inputs), ("columns", window.result()[1])];
        let [image, kernel, stride, padding] = [window.image, window.kernel, window.stride, window.padding].map(pair);
        let texts = [("image", &*image), ("kernel", &kernel), ("stride", &stride), ("padding", &padding)];
        let (template, threads) =
            (include_str!("../../../../shaders/winners.wgsl"), self.plan.buffers[out].width * rows);
        Ok(Threads::new(template, threads, &places, &numbers, &texts).looping(window.taps()).launch())
    }
}

fn sizes(Lookup { axis: Axis { outer, len, inner }, count }: Lookup) -> [(&'static str, usize); 4] {
    [("outer", outer), ("len", len), ("inner", inner), ("count", count)]
}
