//! Kernels whose threads work alone. Such a kernel can be a dispatch of its own, on `each.wgsl`, or share a workgroup
//! with others.

use std::fmt::Write;

use super::launch::{Launch, fill, page};
use crate::compile::Place;

/// The number of threads in a workgroup that runs several kernels. Every adapter allows this many.
pub(super) const GROUP: usize = 256;
/// A bound on the loop iterations that it takes to find a shuffled row.
const SHUFFLE_ITERATIONS: usize = 96;

/// Kernels that do not depend on each other, and so need no barrier between them.
pub(super) type Stage = Vec<Threads>;

/// A kernel whose threads work alone.
#[derive(Clone)]
pub(super) struct Threads {
    /// WGSL that defines `run(thread)` and nothing else. It passes only literal numbers to `argument`.
    pub source: String,
    /// The first is the number of threads.
    pub arguments: Vec<usize>,
    /// The number of times that a thread goes round its loops.
    pub len: usize,
    /// An estimate of the arithmetic operations in each of those rounds.
    pub work: usize,
    /// Whether a thread looks up its row of the table.
    pub shuffles: bool,
}

impl Threads {
    /// Fills in a template. The name of a place stands for its page, and the places' offsets follow `count` among the
    /// arguments.
    pub fn new(
        template: &str,
        count: usize,
        places: &[(&str, Place)],
        numbers: &[(&str, usize)],
        texts: &[(&str, &str)],
    ) -> Self {
        let pages = Vec::from_iter(places.iter().map(|&(name, place)| (name, page(place))));
        let texts =
            Vec::from_iter(pages.iter().map(|(name, page)| (*name, page.as_str())).chain(texts.iter().copied()));
        let arguments = [count].into_iter().chain(places.iter().map(|(_, place)| place.offset)).collect();
        Self { source: fill(template, numbers, &texts), arguments, len: 1, work: 1, shuffles: false }
    }

    /// Notes that each thread loops `len` times.
    pub fn looping(self, len: usize) -> Self {
        Self { len, ..self }
    }

    pub fn count(&self) -> usize {
        self.arguments[0]
    }

    /// An estimate of the arithmetic operations of all threads.
    pub fn operations(&self) -> usize {
        self.count() * self.len * self.work
    }

    /// The source with `run` renamed to end in `number`. `argument` gives the WGSL that stands for an argument's value.
    fn numbered(&self, number: usize, argument: impl FnMut(usize) -> String) -> String {
        let values = Vec::from_iter(self.arguments[1..].iter().copied().map(argument));
        let source = self.source.replace("fn run(", &format!("fn run{number}("));
        let mut pieces = source.split("argument(");
        let mut renamed = String::from_iter(pieces.next());
        for (index, rest) in pieces.filter_map(|piece| piece.split_once("u)")) {
            let Ok(index @ 1..) = index.parse::<usize>() else { unreachable!("`run` reads no argument {index}") };
            renamed.extend([&values[index - 1], rest]);
        }
        renamed
    }

    /// The kernel as a dispatch of its own.
    pub fn launch(self) -> Launch {
        let source = include_str!("../../../../shaders/each.wgsl").to_owned() + &self.source;
        let launch = Launch::new(source, self.arguments.clone(), self.count().div_ceil(64), self.operations());
        Launch { stages: vec![vec![self]], ..launch }
    }

    /// The launches of a kernel whose threads loop `len` times, and at most `most` times in one launch. Each is given a
    /// range of the loop as its last arguments.
    pub fn in_ranges(self, len: usize, most: usize) -> Vec<Launch> {
        let launch = |first: usize| {
            let last = len.min(first + most);
            let arguments = [&self.arguments[..], &[first, last]].concat();
            Self { arguments, len: last - first, ..self.clone() }.launch()
        };
        (0..len).step_by(most).map(launch).collect()
    }
}

/// A bound on the loop iterations of each thread of a workgroup that runs these stages.
pub(super) fn iterations(stages: &[Stage]) -> usize {
    let of =
        |own: &Threads| own.count().div_ceil(GROUP) * (own.len + 3 + SHUFFLE_ITERATIONS * usize::from(own.shuffles));
    stages.iter().flatten().map(|own| of(own) + 1).sum()
}

/// The WGSL with which one workgroup runs these stages in order: a function for each kernel, and the statements that
/// call them. `argument` gives the WGSL that stands for an argument's value. Stages pass values on through the tile, and
/// if `through_pages` is set, also through the device's memory.
pub(super) fn in_one_workgroup(
    stages: &[Stage],
    through_pages: bool,
    mut argument: impl FnMut(usize) -> String,
) -> [String; 2] {
    let (mut functions, mut body, mut number) = (String::new(), String::new(), 0);
    for stage in stages {
        for threads in stage {
            functions += &threads.numbered(number, &mut argument);
            let count = threads.count();
            _ = writeln!(body, "    for (var at = lane; at < {count}u; at += GROUP) {{ run{number}(at); }}");
            number += 1;
        }
        if stage.iter().any(|threads| threads.source.contains("tile[")) {
            body += "    workgroupBarrier();\n";
        }
        if through_pages {
            body += "    storageBarrier();\n";
        }
    }
    [functions, body]
}

/// One dispatch for kernels that do not depend on each other, with a range of its threads for each.
pub(super) fn side_by_side(stage: &[Threads]) -> Launch {
    let (mut source, mut body, mut end) = (include_str!("../../../../shaders/each.wgsl").to_owned(), String::new(), 0);
    for (number, threads) in stage.iter().enumerate() {
        source += &threads.numbered(number, |value| format!("{value}u"));
        let start = end;
        end += threads.count();
        _ = writeln!(body, "    if thread < {end}u {{ run{number}(thread - {start}u); return; }}");
    }
    _ = write!(source, "fn run(thread: u32) {{\n{body}}}\n");
    Launch::new(source, vec![end], end.div_ceil(64), stage.iter().map(Threads::operations).sum())
}
