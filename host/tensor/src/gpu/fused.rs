//! Writes the WGSL of a fused kernel.

use std::fmt::Write;

use super::launch::{Launch, Launcher, fill, page};
use super::product::pair;
use super::threads::Threads;
use crate::compile::{BufferId, Index, Instr, Kernel, Place};
use crate::op::Binary::{Add, Atan2, Div, FloorDiv, Mul, Remainder, Sub};
use crate::op::{Binary, Unary};
use crate::shape::Lead;
use crate::table::{Column, Dtype};

/// A kernel that reads rows of the table which are at least this wide, such as images, goes through them in blocks.
const WIDE: usize = 256;
/// The rows and the features in a block of `fused_blocks.wgsl`, and the features that each of its threads takes.
const BLOCK: [usize; 3] = [8, 32, 4];

/// Translates a fused kernel into a launch of `fused.wgsl`, or of `fused_blocks.wgsl` if it reads wide rows of the table.
pub(super) fn launch(launcher: &Launcher, kernel: &Kernel) -> Launch {
    let (size, domain) = (launcher.plan.size, kernel.domain);
    let (rows, [down, across, len]) = (size.rows(domain.lead), BLOCK);
    let reads_wide =
        |instr: &Instr| matches!(*instr, Instr::Read(Column(column), _) if launcher.formats[column].1 >= WIDE);
    let is_wide = domain.width >= WIDE && kernel.lines.iter().any(|line| reads_wide(&line.instr));
    let (template, count, len) = if is_wide && rows >= down && !launcher.is_slice {
        let values = rows.next_multiple_of(down) * domain.width.next_multiple_of(across);
        (include_str!("../../../../shaders/fused_blocks.wgsl"), values / len, len)
    } else {
        (include_str!("../../../../shaders/fused.wgsl"), domain.width * rows, 1)
    };
    let mut writer = Writer { launcher, lead: domain.lead, arguments: vec![count] };
    let uses_table = |instr: &Instr| matches!(instr, Instr::Read(..) | Instr::Write(..) | Instr::Random { .. });
    let shuffles = domain.lead != Lead::None && kernel.lines.iter().any(|line| uses_table(&line.instr));
    let (mut lookup, mut body) = (String::new(), String::new());
    if shuffles {
        let sizes = pair([size.time, launcher.table_batch]);
        lookup = format!("let source_row = table_row(row / {}u, sequence, vec2({sizes}));", size.batch);
    }
    for (number, line) in kernel.lines.iter().enumerate() {
        _ = writeln!(body, "    {};", writer.statement(number, &line.instr));
        if let Some((buffer, feature)) = &line.store {
            _ = writeln!(body, "    {} = bitcast<u32>(v{number});", writer.element(*buffer, feature, None));
        }
    }
    let numbers = [("batch", size.batch), ("rows", rows), ("width", domain.width)];
    let source = fill(template, &numbers, &[("lookup", &lookup), ("body", &body)]);
    Threads { source, arguments: writer.arguments, len, work: kernel.lines.len(), shuffles }.launch()
}

/// Writes a kernel's WGSL statements, and collects the arguments that they refer to.
struct Writer<'a> {
    launcher: &'a Launcher<'a>,
    lead: Lead,
    arguments: Vec<usize>,
}

impl Writer<'_> {
    fn statement(&mut self, number: usize, instr: &Instr) -> String {
        let value = match *instr {
            // Metal compiles with fast math, under which an infinity or a NaN that the compiler can see is undefined. One
            // that it cannot see, such as a mask's −∞, reaches the hardware, which compares it as IEEE 754 says.
            Instr::Constant(bits) if !f32::from_bits(bits).is_finite() => {
                format!("from_bits({bits}u ^ (minibatch.shuffled >> 3u))")
            }
            // A constant goes through a function, since WGSL rejects constant expressions that overflow or divide by
            // zero.
            Instr::Constant(bits) => format!("from_bits({bits}u)"),
            Instr::Feature(ref feature) => format!("f32({})", index(feature)),
            Instr::Load { buffer, ref feature, time } => {
                format!("bitcast<f32>({})", self.element(buffer, feature, time))
            }
            Instr::Random { first, rounds, round, ref feature } => {
                let row =
                    if self.lead == Lead::None { "minibatch.first_unit" } else { "minibatch.first_row + source_row" };
                let stream = match round {
                    Some(round) => format!("{} * {} + u32(v{round})", index(feature), self.argument(rounds as usize)),
                    None => index(feature),
                };
                format!("uniform_at({row}, {} + {stream})", self.argument(first as usize))
            }
            Instr::Read(column, ref feature) => match self.cell(column, feature) {
                (Dtype::F32, word, _) => format!("bitcast<f32>({word})"),
                (Dtype::I32, word, _) => format!("f32(bitcast<i32>({word}))"),
                (Dtype::U8, word, at) => format!("f32(extractBits({word}, {at} % 4u * 8u, 8u))"),
            },
            Instr::Write(column, ref feature, x) => {
                let (dtype, word, _) = self.cell(column, feature);
                return format!("{word} = {}(v{x})", if dtype == Dtype::F32 { "bitcast<u32>" } else { "to_integer" });
            }
            Instr::Assign(offset, x) => {
                let Place { page, offset } = self.launcher.state.after(offset);
                return format!("page{page}[{} + feature] = bitcast<u32>(v{x})", self.argument(offset));
            }
            Instr::Unary(function @ (Unary::Exp | Unary::Log), x) => unary(function, &format!("opaque(v{x}, 1u)")),
            Instr::Binary(function @ (Add | Sub | Mul | Div | Atan2 | FloorDiv | Remainder), a, b) => {
                binary(function, &format!("opaque(v{a}, 1u)"), &format!("opaque(v{b}, 2u)"))
            }
            Instr::Unary(function, x) => unary(function, &format!("v{x}")),
            Instr::Binary(function, a, b) => binary(function, &format!("v{a}"), &format!("v{b}")),
            Instr::Select(condition, a, b) => format!("select(v{b}, v{a}, is_true(v{condition}))"),
        };
        format!("let v{number} = {value}")
    }

    /// The WGSL that reads `value` from the dispatch's arguments, which keeps it out of the shader's source.
    fn argument(&mut self, value: usize) -> String {
        let known = (1..self.arguments.len()).find(|&position| self.arguments[position] == value);
        let position = known.unwrap_or_else(|| {
            self.arguments.push(value);
            self.arguments.len() - 1
        });
        format!("argument({position}u)")
    }

    /// The WGSL for the word that holds one feature of a buffer, in the thread's row.
    fn element(&mut self, buffer: BufferId, feature: &Index, time: Option<usize>) -> String {
        let (size, lead) = (self.launcher.plan.size, self.launcher.plan.buffers[buffer].lead);
        let place = self.launcher.places[buffer];
        let row = match lead {
            Lead::None => "",
            Lead::Steps if time.is_none() => " + row",
            _ => " + sequence",
        };
        let start = self.argument(place.offset + time.unwrap_or(0) * size.batch);
        format!("{}[{start} + {} * {}u{row}]", page(place), index(feature), size.rows(lead))
    }

    /// For one feature of a column in the thread's row: the column's type, the WGSL for the word that holds the value,
    /// and the WGSL for the value's index in the column.
    fn cell(&mut self, Column(column): Column, feature: &Index) -> (Dtype, String, String) {
        let ((dtype, width), Place { page, offset }) = (self.launcher.formats[column], self.launcher.columns[column]);
        let at = format!("(source_row * {width}u + {})", index(feature));
        (dtype, format!("page{page}[{} + {at} / {}u]", self.argument(offset), 4 / dtype.bytes()), at)
    }
}

/// The WGSL for the feature that an index selects.
fn index(feature: &Index) -> String {
    match feature {
        Index::Fixed(fixed) => format!("{fixed}u"),
        Index::Own(offset) => format!("(feature + {offset}u)"),
        Index::Mapped(remaps) => remaps.iter().fold("feature".into(), |inner, remap| {
            // Terms are lanes of a vector, so that the inner index is not written out for each.
            let mut sum = format!("({}u", remap.offset);
            for terms in remap.terms.chunks(4) {
                let lanes = |field: fn(&crate::compile::Term) -> usize, unused: usize| {
                    (0..4).map(|i| format!("{}u", terms.get(i).map_or(unused, field))).collect::<Vec<_>>().join(", ")
                };
                let (divisors, sizes, strides) =
                    (lanes(|t| t.divisor, 1), lanes(|t| t.size, 1), lanes(|t| t.stride, 0));
                _ = write!(sum, " + dot(vec4({inner}) / vec4({divisors}) % vec4({sizes}), vec4({strides}))");
            }
            sum + ")"
        }),
    }
}

/// The WGSL that applies a function to the expression `x`.
pub(super) fn unary(function: Unary, x: &str) -> String {
    match function {
        Unary::Copy => "X",
        Unary::Neg => "-X",
        Unary::Abs => "abs(X)",
        Unary::Exp => "checked_exp(X)",
        Unary::Log => "checked_log(X)",
        Unary::Sqrt => "checked_sqrt(X)",
        Unary::Tanh => "bounded_tanh(X)",
        Unary::Sigmoid => "sigmoid(X)",
        Unary::Relu => "greater(X, 0.0)",
        Unary::Softplus => "softplus(X)",
        Unary::Sin => "turned_sine(X, 0u)",
        Unary::Cos => "turned_sine(X, 1u)",
        Unary::Floor => "floor(X)",
        Unary::Finite => "f32(is_finite(X))",
        Unary::BitCount => "of_integers(countOneBits(i32(X) & 0xffffff), X, X)",
    }
    .replace('X', x)
}

/// The WGSL that applies a function to the expressions `a` and `b`.
pub(super) fn binary(function: Binary, a: &str, b: &str) -> String {
    match function {
        Binary::Add => "A + B",
        Binary::Sub => "A - B",
        Binary::Mul => "A * B",
        Binary::Div => "A / B",
        Binary::Min => "lesser(A, B)",
        Binary::Max => "greater(A, B)",
        Binary::Less => "f32(A < B)",
        Binary::LessEqual => "f32(A <= B)",
        Binary::Equal => "f32(A == B)",
        Binary::Gate => "select(0.0, A, B > 0.0)",
        Binary::TanhSlope => "A * (1.0 - B * B)",
        Binary::Draw => "uniform_of(vec2(0u), bitcast<u32>(f32(A)), bitcast<u32>(f32(B)))",
        Binary::Atan2 => "angle_of(A, B)",
        Binary::FloorDiv => "divide_down(A, B).x",
        Binary::Remainder => "divide_down(A, B).y",
        Binary::BitAnd => "of_integers(i32(A) & i32(B), A, B)",
        Binary::BitOr => "of_integers(i32(A) | i32(B), A, B)",
        Binary::BitXor => "of_integers(i32(A) ^ i32(B), A, B)",
        Binary::ShiftLeft => "of_shift((i32(A) << min(u32(B), 31u)) & 0xffffff, A, B)",
        Binary::ShiftRight => "of_shift(i32(A) >> min(u32(B), 31u), A, B)",
        Binary::WrappingAdd => "of_integers((i32(A) + i32(B)) & 0xffffff, A, B)",
        Binary::WrappingMul => "of_integers((i32(A) * i32(B)) & 0xffffff, A, B)",
    }
    .replace('A', a)
    .replace('B', b)
}
