//! Register allocation for fused kernels, done once so that interpreting a line costs little beside its arithmetic.
//!
//! A kernel runs on one *tile* at a time: a few features, with all of a slice's rows. A *register* is an array in the
//! thread's workspace that holds one line's values for the tile.

use std::collections::HashMap;
use std::sync::Arc;

use super::LANES;
use super::layout::Space;
use super::narrow::Narrow;
use crate::compile::{Buffer, BufferId, Index, Instr, Kernel};
use crate::shape::Lead;

/// The target number of values in a tile. A tile always has at least one whole feature.
pub(super) const TILE: usize = 512;
/// A kernel with more features than this, such as Adam's over a large table, reads from main memory. It has more
/// streams than the processor follows by itself, so it asks for its operands two tiles ahead. Its tiles have half the
/// size, which spreads those requests more evenly among the arithmetic.
pub(super) const UNCACHED: usize = 1 << 20;
/// The most entries in all of a plan's [`Maps`].
const MAX_MAPPED: usize = 1 << 22;

/// For each load through a view, the feature that it loads for each of its kernel's features. Looking that up is several
/// times faster than dividing it out. Kernels share equal tables, as the steps of a scan have.
#[derive(Default)]
pub(super) struct Maps {
    known: HashMap<(Index, usize), Arc<[u32]>>,
    len: usize,
}

impl Maps {
    /// The table of an instruction in a kernel of `width` features, if it is such a load and there is room.
    fn of(&mut self, instr: &Instr, width: usize) -> Option<Arc<[u32]>> {
        let Instr::Load { feature: index @ Index::Mapped(_), .. } = instr else { return None };
        let key = (index.clone(), width);
        if !self.known.contains_key(&key) && self.len + width <= MAX_MAPPED {
            self.len += width;
            self.known.insert(key.clone(), (0..width).map(|feature| index.at(feature) as u32).collect());
        }
        self.known.get(&key).cloned()
    }
}

/// Where a tile's values lie in a buffer: at `offset + (feature + follows · first) · stride` in `space`, where `first`
/// is the tile's first feature.
#[derive(Clone, Copy)]
pub(super) struct TileAddress {
    pub space: Space,
    pub offset: usize,
    pub feature: usize,
    /// 1 if the address moves with the tile, or 0 if the feature is fixed.
    pub follows: usize,
}

/// Where one line of a fused kernel keeps its values.
#[derive(Clone, Copy)]
pub(super) enum Location {
    /// The line is computed into its register.
    Register,
    /// The line is computed straight into a buffer.
    Stored(TileAddress),
    /// The line is a load from a buffer that has the values in the right order, so they are used in place.
    Loaded(TileAddress),
    /// The line is a load of the single value at this offset of a space.
    Scalar(Space, usize),
}

/// The register allocation of one fused kernel.
pub(super) struct Registers {
    /// For each line: the offset of its register in the workspace, and where its values are.
    pub lines: Vec<(usize, Location)>,
    /// For each line: its table, if it has one among the plan's [`Maps`].
    pub maps: Vec<Option<Arc<[u32]>>>,
    /// The number of features in a tile.
    pub features: usize,
    /// The length of all the registers together.
    pub workspace_len: usize,
    /// The kernel in a form that runs faster, if it has one.
    pub narrow: Option<Narrow>,
}

impl Registers {
    pub fn new(
        kernel: &Kernel,
        stride: usize,
        buffers: &[Buffer],
        locations: &[(Space, usize)],
        maps: &mut Maps,
    ) -> Self {
        let tile = if kernel.domain.width > UNCACHED { TILE / 2 } else { TILE };
        let features = (tile / stride).clamp(1, kernel.domain.width);
        let len = (features * stride).next_multiple_of(LANES);
        let mut last_use: Vec<_> = (0..kernel.lines.len()).collect();
        for (index, line) in kernel.lines.iter().enumerate() {
            line.instr.operands().into_iter().for_each(|operand| last_use[operand] = index);
        }
        let address = |buffer: BufferId, index: &Index| {
            let (space, offset) = locations[buffer];
            TileAddress { space, offset, feature: index.at(0), follows: matches!(index, Index::Own(_)).into() }
        };
        let (mut lines, mut free, mut workspace_len) = (Vec::<(usize, Location)>::new(), Vec::new(), 0);
        for (index, line) in kernel.lines.iter().enumerate() {
            let location = match (&line.store, &line.instr) {
                (Some((buffer, feature)), _) => Location::Stored(address(*buffer, feature)),
                (_, &Instr::Load { buffer, feature: Index::Fixed(at), .. }) if buffers[buffer].lead == Lead::None => {
                    Location::Scalar(locations[buffer].0, locations[buffer].1 + at)
                }
                (_, &Instr::Load { buffer, ref feature, time: None })
                    if buffers[buffer].lead == kernel.domain.lead
                        && (kernel.domain.width == 1 || matches!(feature, Index::Own(_))) =>
                {
                    Location::Loaded(address(buffer, feature))
                }
                _ => Location::Register,
            };
            // The register is taken before the operands' registers are freed, so that a result never overlaps an
            // operand.
            let register = free.pop().unwrap_or_else(|| {
                workspace_len += len;
                workspace_len - len
            });
            lines.push((register, location));
            for done in line.instr.operands().into_iter().chain([index]) {
                if last_use[done] == index {
                    last_use[done] = usize::MAX;
                    free.push(lines[done].0);
                }
            }
        }
        let maps = kernel.lines.iter().map(|line| maps.of(&line.instr, kernel.domain.width)).collect();
        Self { narrow: Narrow::new(kernel, &lines, stride), lines, maps, features, workspace_len }
    }
}
