//! Static memory planning: buffers whose lifetimes do not overlap share memory.

use std::ops::Range;

use super::{BufferId, Plan, Step};

/// A position in an [`Arena`]: a page, and an offset into it that counts 32-bit values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct Place {
    pub page: usize,
    pub offset: usize,
}

impl Place {
    pub fn after(self, values: usize) -> Self {
        Self { offset: self.offset + values, ..self }
    }
}

/// A first-fit allocator of offsets within pages. No allocation crosses from one page to the next.
#[derive(Debug, Clone)]
pub(crate) struct Arena {
    page_len: usize,
    alignment: usize,
    /// The gaps in each page, in order.
    free: Vec<Vec<Range<usize>>>,
    /// How much of each page has ever been used.
    pub used: Vec<usize>,
}

impl Arena {
    pub fn new(page_len: usize, alignment: usize) -> Self {
        Self { page_len: page_len / alignment * alignment, alignment, free: Vec::new(), used: Vec::new() }
    }

    /// Allocates `len` values, opening a new page if no gap fits. `len` must be at most the length of a page.
    pub fn take(&mut self, len: usize) -> Place {
        let len = len.next_multiple_of(self.alignment);
        let fit = self
            .free
            .iter()
            .enumerate()
            .find_map(|(page, gaps)| Some((page, gaps.iter().position(|gap| gap.len() >= len)?)));
        let (page, gap) = fit.unwrap_or_else(|| {
            self.free.push(std::iter::once(0..self.page_len).collect());
            self.used.push(0);
            (self.free.len() - 1, 0)
        });
        let offset = self.free[page][gap].start;
        self.free[page][gap].start += len;
        if self.free[page][gap].is_empty() {
            self.free[page].remove(gap);
        }
        self.used[page] = self.used[page].max(offset + len);
        Place { page, offset }
    }

    /// Frees an allocation, and merges it with the gaps beside it.
    pub fn release(&mut self, place: Place, len: usize) {
        let gaps = &mut self.free[place.page];
        let mut gap = place.offset..place.offset + len.next_multiple_of(self.alignment);
        let mut index = gaps.partition_point(|other| other.start < gap.start);
        if gaps.get(index).is_some_and(|next| next.start == gap.end) {
            gap.end = gaps.remove(index).end;
        }
        if index > 0 && gaps[index - 1].end == gap.start {
            index -= 1;
            gap.start = gaps.remove(index).start;
        }
        gaps.insert(index, gap);
    }

    /// Fills in `places` for each buffer that `len` gives a size for. A buffer holds its memory from the first step
    /// that uses it to the last.
    pub fn place(&mut self, plan: &Plan, len: impl Fn(BufferId) -> Option<usize>, places: &mut [Place]) {
        self.place_homes(plan, |buffer| buffer, len, places);
    }

    /// [`Arena::place`] where some buffers are parts of others. Each use of a buffer counts as a use of its `home`, and
    /// only homes are placed.
    pub fn place_homes(
        &mut self,
        plan: &Plan,
        home: impl Fn(BufferId) -> BufferId,
        len: impl Fn(BufferId) -> Option<usize>,
        places: &mut [Place],
    ) {
        let mut uses = uses(plan, |_| Vec::new());
        uses.iter_mut().flatten().for_each(|buffer| *buffer = home(*buffer));
        self.place_uses(plan, &uses, len, places);
    }

    /// [`Arena::place`] where the buffers that `lasting` gives for a phase hold their memory through all of it.
    pub fn place_lasting(
        &mut self,
        plan: &Plan,
        lasting: impl Fn(usize) -> Vec<BufferId>,
        len: impl Fn(BufferId) -> Option<usize>,
        places: &mut [Place],
    ) {
        self.place_uses(plan, &uses(plan, lasting), len, places);
    }

    fn place_uses(
        &mut self,
        plan: &Plan,
        uses: &[Vec<BufferId>],
        len: impl Fn(BufferId) -> Option<usize>,
        places: &mut [Place],
    ) {
        let mut last = vec![0; plan.buffers.len()];
        uses.iter().enumerate().for_each(|(step, buffers)| buffers.iter().for_each(|&buffer| last[buffer] = step));
        plan.commits.iter().for_each(|&(buffer, _)| last[buffer] = usize::MAX);
        let mut live = vec![false; plan.buffers.len()];
        for (step, buffers) in uses.iter().enumerate() {
            let sized = || buffers.iter().filter_map(|&buffer| Some((buffer, len(buffer)?)));
            for (buffer, len) in sized() {
                if !std::mem::replace(&mut live[buffer], true) {
                    places[buffer] = self.take(len);
                }
            }
            for (buffer, len) in sized().filter(|&(buffer, _)| last[buffer] == step) {
                if std::mem::take(&mut live[buffer]) {
                    self.release(places[buffer], len);
                }
            }
        }
    }
}

/// The buffers that are in use at each point of a plan. `lasting` gives those that are in use through a whole phase.
fn uses(plan: &Plan, lasting: impl Fn(usize) -> Vec<BufferId>) -> Vec<Vec<BufferId>> {
    let (mut uses, mut first) = (Vec::new(), vec![usize::MAX; plan.buffers.len()]);
    for (index, phase) in plan.phases.iter().enumerate() {
        let lasting = lasting(index);
        uses.push(lasting.clone());
        list_uses(&phase.steps, &mut uses, &mut first);
        uses.push(lasting);
    }
    uses
}

/// Appends the buffers that are in use at each point of these steps, and notes the `first` point of each buffer. The
/// end of a loop counts as a use of what the loop reads from before it, since the next round reads that again.
fn list_uses(steps: &[Step], uses: &mut Vec<Vec<BufferId>>, first: &mut [usize]) {
    for at_once in steps.chunk_by(|a, b| a.is_plain_total() && b.is_plain_total()) {
        let mut buffers = Vec::from_iter(at_once.iter().flat_map(Step::buffers));
        if let [Step::Loop { steps, .. }] = at_once {
            let start = uses.len();
            list_uses(steps, uses, first);
            buffers.retain(|&buffer| first[buffer] < start);
        }
        buffers.iter().for_each(|&buffer| first[buffer] = first[buffer].min(uses.len()));
        uses.push(buffers);
    }
}
