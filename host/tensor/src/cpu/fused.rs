//! Interprets a fused kernel one tile at a time. Values between its lines stay in registers: arrays small enough for
//! the first-level cache.

use std::ops::Range;

use pulp::Arch;

use super::frame::{Frame, Raw};
use super::math::pick;
use super::registers::{Location, Registers, TileAddress, UNCACHED};
use super::transpose::BLOCK;
use super::{LANES, columns, vectorised};
use crate::compile::{BufferId, Index, Instr, Kernel};
use crate::op::{Binary, Unary};
use crate::shape::Lead;
use crate::table::Column;

/// What a line has computed for the current tile. This type has padding bytes, so it must never be stored in memory
/// that is also read as `f32`.
#[derive(Clone, Copy)]
pub(super) enum Value {
    /// The address of a value for each position of the tile.
    Many(Raw<f32>),
    /// One value for every position of the tile.
    One(f32),
}

impl Value {
    /// The value at the tile's first position.
    ///
    /// # Safety
    /// A line must have produced `self` for the current tile, and its register must not have been reused since.
    #[inline(always)]
    unsafe fn first(self) -> f32 {
        match self {
            // SAFETY: `start` points at a line's values for the current tile, and a tile has at least one.
            Self::Many(start) => unsafe { start.0.read() },
            Self::One(value) => value,
        }
    }
}

/// Repeats a loop for each variant, so that each copy is compiled with its function known.
macro_rules! for_each_variant {
    ($value:expr, $kind:ident: $($variant:ident)+ => |$function:ident| $body:expr) => {
        match $value {
            $($kind::$variant => {
                let $function = $kind::$variant;
                $body
            })+
        }
    };
}

macro_rules! for_each_unary {
    ($value:expr, |$function:ident| $body:expr) => {
        for_each_variant!($value, Unary: Copy Neg Abs Exp Log Sqrt Tanh Sigmoid Relu Softplus Sin Cos Floor Finite
            BitCount => |$function| $body)
    };
}

macro_rules! for_each_binary {
    ($value:expr, |$function:ident| $body:expr) => {
        for_each_variant!($value, Binary: Add Sub Mul Div Min Max Less LessEqual Equal Gate TanhSlope Draw Atan2
            FloorDiv Remainder BitAnd BitOr BitXor ShiftLeft ShiftRight WrappingAdd WrappingMul => |$function| $body)
    };
}
pub(super) use {for_each_binary, for_each_unary, for_each_variant};

/// Runs a fused kernel on a range of its features, for the frame's slice.
///
/// # Safety
/// The frame must be valid (see [`Frame`]), `registers` must have been made for `kernel`, and no other thread may run
/// these features of this slice.
pub(super) unsafe fn run(arch: Arch, frame: &Frame, kernel: &Kernel, registers: &Registers, features: Range<usize>) {
    if let Some(narrow) = registers.narrow.as_ref().filter(|narrow| narrow.suits(frame)) {
        // SAFETY: it was made for this kernel. That is batched, so `Runner::batched` has numbered the slice's rows.
        return unsafe { narrow.run(arch, frame) };
    }
    // SAFETY: `interpret` has the same requirements as this function, and gets the same arguments.
    vectorised!(arch, unsafe { interpret(arch, frame, kernel, registers, features.clone()) },);
}

/// The body of [`run`], which is compiled once for each instruction set.
///
/// # Safety
/// The frame must be valid, `registers` must be the kernel's, and no other thread may run these features of this slice.
#[inline(always)]
unsafe fn interpret(arch: Arch, frame: &Frame, kernel: &Kernel, registers: &Registers, features: Range<usize>) {
    let (lead, width) = (kernel.domain.lead, features.end);
    let (stride, workspace, spaces) = (frame.stride(lead), frame.workspace(), frame.spaces());
    let register = |line: usize| workspace.offset(registers.lines[line].0);
    let values = frame.values.0;
    let mut first = features.start;
    while first < width {
        let tile = Tile { frame, lead, stride, features: first..width.min(first + registers.features) };
        let len = tile.features.len() * stride;
        let find = |address: TileAddress| {
            spaces[address.space as usize].offset(address.offset + (address.feature + address.follows * first) * stride)
        };
        for (index, (line, &(own, location))) in kernel.lines.iter().zip(&registers.lines).enumerate() {
            // SAFETY: `values` is this thread's own array, sized for the longest kernel, so `index` is in bounds. A
            // scalar's offset is that of a feature of an unbatched operand, which nothing writes now.
            let target = unsafe {
                match location {
                    Location::Register => workspace.offset(own),
                    Location::Stored(address) => find(address),
                    Location::Loaded(address) => {
                        values.add(index).write(Value::Many(find(address)));
                        if kernel.domain.width > UNCACHED {
                            super::prefetch(find(address).0.wrapping_add(2 * len), len);
                        }
                        continue;
                    }
                    Location::Scalar(space, at) => {
                        values.add(index).write(Value::One(spaces[space as usize].offset(at).0.read()));
                        continue;
                    }
                }
            };
            // SAFETY: operands are earlier lines, so their values have been written, and a register is reused only
            // after its line's last use. The target is a free register or this line's own part of a result, so it
            // overlaps no operand. `len` is at most the tile that the registers were sized for.
            unsafe {
                let out = target.write(len);
                let operand = |line: usize| values.add(line).read();
                let expanded = std::convert::identity(
                    #[inline(always)]
                    |line: usize| match operand(line) {
                        Value::Many(start) => start.read(len),
                        Value::One(value) => {
                            register(line).write(len).fill(value);
                            values.add(line).write(Value::Many(register(line)));
                            register(line).read(len)
                        }
                    },
                );
                let mut value = Value::Many(target);
                match line.instr {
                    Instr::Constant(bits) => value = Value::One(f32::from_bits(bits)),
                    Instr::Load { buffer, ref feature, time } => {
                        value = tile.load(buffer, feature, registers.maps[index].as_deref(), time, out).unwrap_or(value)
                    }
                    Instr::Assign(offset, x) => {
                        frame.state.offset(offset + first).write(len).copy_from_slice(expanded(x))
                    }
                    Instr::Feature(ref feature) => {
                        tile.by_feature(feature, out).for_each(|(f, out)| out.fill(f as f32))
                    }
                    Instr::Random { first, rounds, round, ref feature } => {
                        tile.random(first + round.map_or(0, |line| operand(line).first() as u32), rounds, feature, out)
                    }
                    Instr::Read(column, ref feature) => tile.gather(arch, column, feature, out),
                    Instr::Write(column, ref feature, x) => tile.scatter(column, feature, expanded(x)),
                    Instr::Binary(function, a, b) if len == 1 => {
                        out[0] = function.apply(operand(a).first(), operand(b).first())
                    }
                    Instr::Unary(function, x) => unary(function, expanded(x), out),
                    Instr::Binary(function, a, b) => match (operand(a), operand(b)) {
                        (Value::One(a), Value::Many(b)) => binary(function, a, b.read(len), out),
                        (_, Value::One(b)) => binary(function, expanded(a), b, out),
                        (_, Value::Many(b)) => binary(function, expanded(a), b.read(len), out),
                    },
                    Instr::Select(condition, a, b) => match operand(condition) {
                        Value::One(condition) => out.copy_from_slice(expanded(if condition != 0.0 { a } else { b })),
                        Value::Many(condition) => select(condition.read(len), expanded(a), expanded(b), out),
                    },
                }
                values.add(index).write(value);
            }
        }
        first = tile.features.end;
    }
}

/// An operand of an elementwise loop: an array, or one number that is broadcast.
trait Lanes: Copy {
    /// Checks that there are `len` values, so that the compiler can drop the checks of each access.
    fn first(self, len: usize) -> Self;
    fn vector(self, index: usize) -> [f32; LANES];
    fn at(self, index: usize) -> f32;
}

impl Lanes for f32 {
    #[inline(always)]
    fn first(self, _: usize) -> Self {
        self
    }

    #[inline(always)]
    fn vector(self, _: usize) -> [f32; LANES] {
        [self; LANES]
    }

    #[inline(always)]
    fn at(self, _: usize) -> f32 {
        self
    }
}

impl Lanes for &[f32] {
    #[inline(always)]
    fn first(self, len: usize) -> Self {
        &self[..len]
    }

    #[inline(always)]
    fn vector(self, index: usize) -> [f32; LANES] {
        self.as_chunks().0[index]
    }

    #[inline(always)]
    fn at(self, index: usize) -> f32 {
        self[index]
    }
}

/// Fills `out` a vector at a time. The compiler's own loops leave up to several vectors' worth to scalar code.
macro_rules! fill {
    ($out:ident, |$($operand:ident),+| $value:expr) => {{
        $(let $operand = Lanes::first($operand, $out.len());)+
        let (vectors, rest) = $out.as_chunks_mut::<LANES>();
        let whole = vectors.len() * LANES;
        for (index, vector) in vectors.iter_mut().enumerate() {
            // Keeps the compiler from vectorising this loop as well, which it does with gathers.
            std::hint::black_box(());
            $(let $operand = $operand.vector(index);)+
            for lane in 0..LANES {
                $(let $operand = $operand[lane];)+
                vector[lane] = $value;
            }
        }
        for (index, out) in rest.iter_mut().enumerate() {
            $(let $operand = $operand.at(whole + index);)+
            *out = $value;
        }
    }};
}

#[inline(always)]
fn unary(function: Unary, x: &[f32], out: &mut [f32]) {
    for_each_unary!(function, |function| fill!(out, |x| function.apply(x)));
}

#[inline(always)]
fn binary(function: Binary, a: impl Lanes, b: impl Lanes, out: &mut [f32]) {
    for_each_binary!(function, |function| fill!(out, |a, b| function.apply(a, b)));
}

#[inline(always)]
fn select(condition: &[f32], a: &[f32], b: &[f32], out: &mut [f32]) {
    fill!(out, |condition, a, b| pick(condition != 0.0, a, b));
}

/// Some features of a kernel's domain, with all of the slice's rows.
///
/// A tile's unsafe methods need a valid frame (see [`Frame`]), and arguments that come from a line of the running
/// kernel.
struct Tile<'a> {
    frame: &'a Frame<'a>,
    lead: Lead,
    stride: usize,
    features: Range<usize>,
}

impl Tile<'_> {
    /// Splits `out` by the tile's features, and pairs each part with the feature that `index` maps it to.
    #[inline(always)]
    fn by_feature<'b>(&self, index: &'b Index, out: &'b mut [f32]) -> impl Iterator<Item = (usize, &'b mut [f32])> {
        self.features.clone().map(|feature| index.at(feature)).zip(out.chunks_exact_mut(self.stride))
    }

    /// Loads a buffer's values for this tile. Returns them in place if they already lie in the right order; otherwise
    /// arranges them in `out` and returns `None`. `map` holds what `index` gives for each feature, if that is known.
    #[inline(always)]
    unsafe fn load(
        &self,
        buffer: BufferId,
        index: &Index,
        map: Option<&[u32]>,
        time: Option<usize>,
        out: &mut [f32],
    ) -> Option<Value> {
        let (lead, batch) = (self.frame.lead(buffer), self.frame.size.batch);
        // SAFETY: `buffer` is an operand of the running kernel, so nothing writes it while the kernel runs.
        let (source, stride) = (unsafe { self.frame.read(buffer) }, self.frame.stride(lead));
        let single = self.features.len() == 1;
        let at = |feature: usize| map.map_or_else(|| index.at(feature), |map| map[feature] as usize);
        let first = at(self.features.start) * stride;
        if lead == Lead::None && (single || matches!(index, Index::Fixed(_))) {
            return Some(Value::One(source[first]));
        }
        let same_rows = lead == self.lead && time.is_none();
        if same_rows && (single || matches!(index, Index::Own(_))) {
            return Some(Value::Many(self.frame.start(buffer).offset(first)));
        }
        if self.lead == Lead::None {
            out.iter_mut().zip(self.features.clone()).for_each(|(out, feature)| *out = source[at(feature)]);
            return None;
        }
        for (feature, out) in self.features.clone().zip(out.chunks_exact_mut(self.stride)) {
            let source = &source[at(feature) * stride..];
            if lead == Lead::None {
                let value = source[0];
                fill!(out, |value| value);
            } else if same_rows {
                fill!(out, |source| source);
            } else {
                let step = &source[time.unwrap_or(0) * batch..][..batch];
                out[..self.frame.size.rows(self.lead)]
                    .chunks_exact_mut(batch)
                    .for_each(|out| out.copy_from_slice(step));
            }
        }
        None
    }

    /// Fills `out` with uniform numbers, from the streams that start at `first` and lie `spacing` apart.
    #[inline(always)]
    unsafe fn random(&self, first: u32, spacing: u32, index: &Index, out: &mut [f32]) {
        let minibatch = self.frame.minibatch;
        for (feature, out) in self.by_feature(index, out) {
            let stream = first + feature as u32 * spacing;
            if self.lead == Lead::None {
                out[0] = minibatch.noise.uniform(minibatch.first_unit, stream);
                continue;
            }
            // SAFETY: this kernel is batched, and `Runner::batched` numbers a slice's rows before its first step.
            for (out, row) in out.iter_mut().zip(unsafe { self.frame.rows(self.lead) }) {
                *out = minibatch.noise.uniform(row.wrapping_add(minibatch.first_row), stream);
            }
        }
    }

    /// Reads this tile's values of a column from the table into `out`, converting them to `f32`.
    #[inline(always)]
    unsafe fn gather(&self, arch: Arch, column: Column, index: &Index, out: &mut [f32]) {
        let together = if matches!(index, Index::Own(_)) { self.features.len() / BLOCK * BLOCK } else { 0 };
        if together > 0 {
            let (first, out) = (index.at(self.features.start), &mut out[..together * self.stride]);
            // SAFETY: `Runner::batched` has numbered the slice's rows, and a line of the kernel reads these features.
            arch.dispatch(unsafe { columns::ReadMany::new(self.frame, self.lead, column, first, out) });
        }
        for (feature, out) in self.by_feature(index, out).skip(together) {
            // SAFETY: `Runner::batched` has numbered the slice's rows, and a line of the kernel reads this feature.
            unsafe { columns::read(self.frame, self.lead, column, feature, out) }
        }
    }

    /// Writes this tile's `values` to a column of the table.
    #[inline(always)]
    unsafe fn scatter(&self, column: Column, index: &Index, values: &[f32]) {
        for (feature, values) in self.features.clone().zip(values.chunks_exact(self.stride)) {
            // SAFETY: `Runner::batched` has numbered the slice's rows, and a line of the kernel writes this feature.
            unsafe { columns::write(self.frame, self.lead, column, index.at(feature), values) }
        }
    }
}
