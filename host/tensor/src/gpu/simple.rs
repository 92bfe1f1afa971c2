//! The kernels whose threads work alone, on `each.wgsl`: gathers and scatters, rankings, and products of each row's own
//! matrices.

use super::launch::{Launch, Launcher, fill, page};
use super::product::pair;
use super::reduce::{self, Reduction};
use crate::compile::{BufferId, Place};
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

/// A kernel's source with its placeholders filled in, and its first arguments: the number of threads, and the offset of
/// each of its places.
struct Simple {
    source: String,
    arguments: Vec<usize>,
}

impl Simple {
    fn new(
        template: &str,
        threads: usize,
        places: &[(&str, Place)],
        numbers: &[(&str, usize)],
        texts: &[(&str, &str)],
    ) -> Self {
        let pages = Vec::from_iter(places.iter().map(|&(name, place)| (name, page(place))));
        let texts =
            Vec::from_iter(pages.iter().map(|(name, page)| (*name, page.as_str())).chain(texts.iter().copied()));
        Self {
            source: include_str!("../../../../shaders/each.wgsl").to_owned() + &fill(template, numbers, &texts),
            arguments: [threads].into_iter().chain(places.iter().map(|(_, place)| place.offset)).collect(),
        }
    }

    /// One launch, in which each thread does about `work` operations.
    fn launch(self, work: usize) -> Launch {
        let threads = self.arguments[0];
        Launch::new(self.source, self.arguments, threads.div_ceil(64), threads * work)
    }

    /// The launches of a kernel whose threads loop `len` times. Each is given a range of the loop as its last arguments.
    fn in_ranges(self, len: usize, launcher: &Launcher) -> Vec<Launch> {
        let most = launcher.gpu.limits.iterations;
        let launch = |first: usize| {
            let last = len.min(first + most);
            Self { source: self.source.clone(), arguments: [&self.arguments[..], &[first, last]].concat() }
                .launch(last - first)
        };
        (0..len).step_by(most).map(launch).collect()
    }
}

impl Launcher<'_> {
    pub(super) fn gather(&self, lookup: Lookup, args: &[BufferId], out: BufferId) -> Launch {
        let places = [("array", self.places[args[0]]), ("indices", self.places[args[1]]), ("target", self.places[out])];
        let rows = [("array_rows", self.rows(args[0])), ("index_rows", self.rows(args[1])), ("rows", self.rows(out))];
        let (template, threads) = (include_str!("../../../../shaders/gather.wgsl"), lookup.picked() * self.rows(out));
        Simple::new(template, threads, &places, &[&sizes(lookup)[..], &rows].concat(), &[]).launch(1)
    }

    pub(super) fn scatter(&self, update: Update, lookup: Lookup, args: &[BufferId], out: BufferId) -> Vec<Launch> {
        let places =
            [("indices", self.places[args[0]]), ("values", self.places[args[1]]), ("target", self.places[out])];
        let numbers = [&sizes(lookup)[..], &[("index_rows", self.rows(args[0])), ("rows", self.rows(out))]].concat();
        let (threads, adds) = (lookup.axis.outer * lookup.axis.inner * self.rows(out), update == Update::Add);
        let template = include_str!("../../../../shaders/scatter.wgsl");
        Simple::new(template, threads, &places, &numbers, &[("adds", &adds.to_string())]).in_ranges(lookup.count, self)
    }

    /// The launches of a scattered total. It uses the room for partial sums if [`copies`] is above 1.
    pub(super) fn scatter_total(&self, lookup: Lookup, args: &[BufferId], out: BufferId) -> Result<Vec<Launch>> {
        let (rows, width, target) = (self.rows(args[0]), lookup.axis.width(), self.places[out]);
        let copies = copies(lookup, rows, self.parts.1);
        let (source, share) = (if copies == 1 { target } else { self.parts.0 }, (lookup.count * rows).div_ceil(copies));
        let zero =
            Simple::new(include_str!("../../../../shaders/zero.wgsl"), copies * width, &[("target", source)], &[], &[]);
        let places = [("indices", self.places[args[0]]), ("values", self.places[args[1]]), ("target", source)];
        let numbers = [&sizes(lookup)[..], &[("rows", rows), ("share", share)]].concat();
        let (template, threads) =
            (include_str!("../../../../shaders/scatter_total.wgsl"), copies * width / lookup.axis.len);
        let mut launches = vec![zero.launch(1)];
        launches.extend(Simple::new(template, threads, &places, &numbers, &[]).in_ranges(share, self));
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
        Simple::new(template, groups * m * n * rows, &places, &numbers, &[]).in_ranges(k, self)
    }

    pub(super) fn top_k(&self, lookup: Lookup, x: BufferId, out: BufferId) -> Result<Launch> {
        within(lookup.axis.len, self.gpu.limits.iterations, || self.subject("the length of the axis of a `top-k`"))?;
        let (rows, places) = (self.rows(x), [("source", self.places[x]), ("target", self.places[out])]);
        let numbers = [&sizes(lookup)[..], &[("rows", rows)]].concat();
        let template = include_str!("../../../../shaders/top_k.wgsl");
        Ok(Simple::new(template, lookup.axis.width() * rows, &places, &numbers, &[]).launch(lookup.axis.len))
    }

    pub(super) fn winners(&self, window: Window, x: BufferId, out: BufferId) -> Result<Launch> {
        within(window.taps(), self.gpu.limits.iterations, || self.subject("the size of a pooling kernel"))?;
        let (rows, places) = (self.rows(x), [("source", self.places[x]), ("target", self.places[out])]);
        let numbers = [("rows", rows), ("channels", window.inputs), ("columns", window.result()[1])];
        let [image, kernel, stride, padding] = [window.image, window.kernel, window.stride, window.padding].map(pair);
        let texts = [("image", &*image), ("kernel", &kernel), ("stride", &stride), ("padding", &padding)];
        let (template, threads) =
            (include_str!("../../../../shaders/winners.wgsl"), self.plan.buffers[out].width * rows);
        Ok(Simple::new(template, threads, &places, &numbers, &texts).launch(window.taps()))
    }
}

fn sizes(Lookup { axis: Axis { outer, len, inner }, count }: Lookup) -> [(&'static str, usize); 4] {
    [("outer", outer), ("len", len), ("inner", inner), ("count", count)]
}
