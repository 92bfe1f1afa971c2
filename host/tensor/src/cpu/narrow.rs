//! Runs a narrow kernel from a list of operations whose addresses have been worked out in advance.
//!
//! Such a kernel has a line for each feature of each node, and on an actor's few rows a line is one vector instruction.
//! Finding its operands, as [`fused`](super::fused) does for any kernel, would take several times as long. Both give
//! the same bits.

use pulp::Arch;

use super::frame::Frame;
use super::fused::{for_each_binary, for_each_unary, for_each_variant};
use super::layout::Space;
use super::math::pick;
use super::registers::Location;
use super::{LANES, columns, vectorised};
use crate::compile::{Instr, Kernel};
use crate::op::{Binary, Unary};
use crate::shape::Lead;
use crate::table::Column;

/// After the four of [`Space`]: the regions of memory that hold the registers, and the kernel's constants.
const REGISTERS: u8 = 4;
const CONSTANTS: u8 = 5;

/// One value for each lane.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Vector([f32; LANES]);

/// Where a line's values lie.
#[derive(Clone, Copy, Default)]
struct Address {
    offset: u32,
    region: u8,
    /// The distance from one vector to the next: [`LANES`], or 0 if one vector stands for all rows.
    step: u8,
}

#[derive(Clone, Copy)]
enum Code {
    Unary(Unary),
    Binary(Binary),
    Select,
    /// Fills one vector with an unbatched number.
    Splat,
    /// Draws from this stream.
    Random(u32),
    /// Reads or writes this feature of the column with this number.
    Read(u16, u32),
    Write(u16, u32),
}

struct Operation {
    code: Code,
    out: Address,
    operands: [Address; 3],
}

/// A narrow kernel, prepared for slices of one stride.
pub(super) struct Narrow {
    lead: Lead,
    stride: usize,
    operations: Vec<Operation>,
    constants: Vec<Vector>,
}

impl Narrow {
    /// Prepares a kernel whose registers have been allocated for `stride`, if it is batched and narrow, and moves no
    /// value along the time axis.
    pub fn new(kernel: &Kernel, registers: &[(usize, Location)], stride: usize) -> Option<Self> {
        let lead = Some(kernel.domain.lead).filter(|&lead| lead != Lead::None && kernel.domain.width == 1)?;
        let at = |region: u8, offset: usize, step: usize| {
            Some(Address { offset: offset.try_into().ok()?, region, step: step as u8 })
        };
        let in_space = |space: Space, offset: usize| at(space as u8, offset, LANES);
        let (mut operations, mut constants, mut lines) = (Vec::new(), Vec::new(), Vec::<Address>::new());
        for (line, &(register, location)) in kernel.lines.iter().zip(registers) {
            let mut out = match location {
                Location::Stored(tile) | Location::Loaded(tile) => {
                    in_space(tile.space, tile.offset + tile.feature * stride)
                }
                Location::Register => at(REGISTERS, register, LANES),
                Location::Scalar(..) => at(REGISTERS, register, 0),
            }?;
            let mut operands = [Address::default(); 3];
            operands.iter_mut().zip(line.instr.operands()).for_each(|(address, line)| *address = lines[line]);
            let place =
                |Column(column): Column, feature: usize| Some((column.try_into().ok()?, feature.try_into().ok()?));
            let code = match (&line.instr, location) {
                (&Instr::Constant(bits), _) => {
                    out = at(CONSTANTS, constants.len() * LANES, 0)?;
                    constants.push(Vector([f32::from_bits(bits); LANES]));
                    None
                }
                (Instr::Load { .. }, Location::Loaded(_)) => None,
                (Instr::Load { .. }, Location::Scalar(space, offset)) => {
                    operands[0] = in_space(space, offset)?;
                    Some(Code::Splat)
                }
                (Instr::Random { first, rounds, round: None, feature }, _) => {
                    Some(Code::Random(first + feature.at(0) as u32 * rounds))
                }
                (Instr::Read(column, feature), _) => {
                    Some(place(*column, feature.at(0)).map(|(c, f)| Code::Read(c, f))?)
                }
                (Instr::Write(column, feature, _), _) => {
                    Some(place(*column, feature.at(0)).map(|(c, f)| Code::Write(c, f))?)
                }
                (&Instr::Unary(function, _), _) => Some(Code::Unary(function)),
                (&Instr::Binary(function, ..), _) => Some(Code::Binary(function)),
                (Instr::Select(..), _) => Some(Code::Select),
                (Instr::Load { .. } | Instr::Random { .. } | Instr::Feature(_) | Instr::Assign(..), _) => return None,
            };
            if matches!(code, Some(Code::Write(..))) && operands[0].step == 0 {
                // A write needs a value for each row, and its own register is free for them.
                operations.push(Operation { code: Code::Unary(Unary::Copy), out, operands });
                operands[0] = out;
            }
            operations.extend(code.map(|code| Operation { code, out, operands }));
            lines.push(out);
        }
        Some(Self { lead, stride, operations, constants })
    }

    /// Whether it has been prepared for the frame's slice. A minibatch's last slice may be smaller than the others.
    #[inline(always)]
    pub fn suits(&self, frame: &Frame) -> bool {
        frame.stride(self.lead) == self.stride
    }

    /// Runs the kernel for the frame's slice.
    ///
    /// # Safety
    /// The frame must be valid (see [`Frame`]) and its rows numbered. This must be its running kernel, and suit it.
    pub unsafe fn run(&self, arch: Arch, frame: &Frame) {
        // SAFETY: `interpret` has the same requirements as this function. With one vector its loops disappear.
        unsafe {
            match self.stride / LANES {
                1 => vectorised!(arch, self.interpret(frame, 1)),
                vectors => vectorised!(arch, self.interpret(frame, vectors)),
            }
        }
    }

    /// # Safety
    /// As for [`Narrow::run`]. `vectors` must be the number of vectors in the stride.
    #[inline(always)]
    unsafe fn interpret(&self, frame: &Frame, vectors: usize) {
        let [state, shared, slice, scratch] = frame.spaces().map(|start| start.0);
        let constants = self.constants.as_ptr().cast::<f32>().cast_mut();
        let regions = [state, shared, slice, scratch, frame.workspace().0, constants, state, state];
        let find = |address: Address| {
            regions[usize::from(address.region) % regions.len()].wrapping_add(address.offset as usize)
        };
        for &Operation { code, out, operands: [first, second, third] } in &self.operations {
            let out = find(out);
            // Fills the result a vector at a time, with an expression of one lane of each operand.
            macro_rules! fill {
                ($($operand:ident = $address:ident),+ => $value:expr) => {{
                    $(let $operand = (find($address), usize::from($address.step));)+
                    for index in 0..vectors {
                        // Keeps the compiler from vectorising this loop as well, which it does with gathers.
                        std::hint::black_box(());
                        $(let $operand = $operand.0.add(index * $operand.1).cast::<[f32; LANES]>().read();)+
                        let mut result = [0.0; LANES];
                        for lane in 0..LANES {
                            $(let $operand = $operand[lane];)+
                            result[lane] = $value;
                        }
                        out.add(index * LANES).cast::<[f32; LANES]>().write(result);
                    }
                }};
            }
            // SAFETY: each address is a register, a constant or a feature of a buffer, with `vectors` vectors unless its
            // step is 0. As in `fused`, operands have been written, and a result overlaps none. No constant is a result.
            unsafe {
                match code {
                    Code::Unary(function) => {
                        for_each_unary!(function, |function| fill!(x = first => function.apply(x)))
                    }
                    Code::Binary(function) => {
                        for_each_binary!(function, |function| fill!(a = first, b = second => function.apply(a, b)))
                    }
                    Code::Select => fill!(condition = first, a = second, b = third => pick(condition != 0.0, a, b)),
                    Code::Splat => out.cast::<[f32; LANES]>().write([find(first).read(); LANES]),
                    Code::Random(stream) => {
                        let (noise, first_row) = (frame.minibatch.noise, frame.minibatch.first_row);
                        for (index, rows) in frame.padded_rows(self.lead).iter().enumerate() {
                            let mut result = [0.0; LANES];
                            for lane in 0..LANES {
                                result[lane] = noise.uniform(rows[lane].wrapping_add(first_row), stream);
                            }
                            out.add(index * LANES).cast::<[f32; LANES]>().write(result);
                        }
                    }
                    Code::Read(column, feature) => {
                        let out = std::slice::from_raw_parts_mut(out, vectors * LANES);
                        columns::read(frame, self.lead, Column(column.into()), feature as usize, out)
                    }
                    Code::Write(column, feature) => {
                        let values = std::slice::from_raw_parts(find(first), vectors * LANES);
                        columns::write(frame, self.lead, Column(column.into()), feature as usize, values)
                    }
                }
            }
        }
    }
}
