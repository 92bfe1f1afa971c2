//! Translates the compiler's primitives into portable steps. A primitive without a step of its own is composed of others.

use super::{Action, Function, Geometry, Portable};
use crate::compile::{Setting, specialise};
use crate::error::{Result, invalid};
use crate::graph::{Graph, Program};
use crate::op::{Axis, Binary, Factors, Op, Product, Unary, Update, Window};
use crate::shape::{Lead, Size};

impl Portable {
    /// Appends a recorded program, with its weights taken from `state`.
    ///
    /// `read` is given the name and width of each column that the program reads, and returns the step that supplies it.
    /// The result has the name of each column that the program writes, with the step that computes it.
    pub fn append(
        &mut self,
        (graph, program, exploring): (&Graph, Program, bool),
        state: &[f32],
        read: &mut dyn FnMut(&mut Self, &str, usize) -> usize,
    ) -> Result<Vec<(String, usize)>> {
        let size = Size { time: 1, batch: 1 };
        let setting = Setting { size, whole: size, exploring, valid: None, shows: false };
        let (flat, roots) = specialise(graph, program, setting)?;
        let (mut placed, mut written) = (Vec::<usize>::new(), Vec::new());
        for (node, live) in flat.nodes.iter().zip(flat.live(roots.all())) {
            // Dead nodes are skipped, since some have no portable form: a loss that only its gradient needs, for
            // example.
            if !live {
                placed.push(usize::MAX);
                continue;
            }
            let (operands, width) = (Vec::from_iter(node.args.iter().map(|&arg| placed[arg])), node.width);
            let mut step = match node.op {
                Op::State(offset) => self.constant(&state[offset..][..width]),
                Op::Read(column) => read(self, &graph.column_spec(column).name, width),
                Op::Write(column) => {
                    written.push((graph.column_spec(column).name.clone(), operands[0]));
                    operands[0]
                }
                Op::Loop { scope } => {
                    self.push(Action::Loop(flat.scopes[scope].count, flat.scopes[scope].stops), &operands, 0)
                }
                ref op => self
                    .translate(op, &operands, width)
                    .ok_or_else(|| invalid("export", "a program that pools its rows has no portable form".into()))?,
            };
            if node.lead != Lead::None && matches!(node.op, Op::Constant(_) | Op::Iota) {
                step = self.push(Action::Spread, &[step], width);
            }
            placed.push(step);
        }
        Ok(written)
    }

    /// Appends the steps of a primitive that depends on its operands alone, unless it has no portable form.
    fn translate(&mut self, op: &Op, operands: &[usize], width: usize) -> Option<usize> {
        let axis = |Axis { outer, len, inner }| [outer, len, inner];
        let action = match *op {
            Op::Constant(bits) => return Some(self.filled(f32::from_bits(bits), width)),
            Op::Iota => return Some(self.counting(width)),
            Op::Random { .. } => return Some(self.push(Action::Random, &[], width)),
            Op::Mark(_) | Op::Detach | Op::Unary(Unary::Copy) => return Some(operands[0]),
            Op::Binary(function) => return Some(self.binary(function, [operands[0], operands[1]])),
            Op::MatMul(factors) => return Some(self.matmul(factors, [operands[0], operands[1]])),
            Op::Winners(window) => return Some(self.winners(window, operands[0])),
            Op::Spread => Action::Spread,
            Op::Unary(function) => Action::Apply(unary(function)),
            Op::Select => Action::Apply(Function::Select),
            Op::Repeat(along) => Action::Repeat(axis(along)),
            Op::Slice { axis: along, start, len } => Action::Slice(axis(along), start, len),
            Op::Permute { ref dims, ref order } => Action::Permute(dims.clone(), order.clone()),
            Op::Reduce(fold, along) => {
                Action::Reduce(if fold.binary() == Binary::Add { Function::Add } else { Function::Max }, axis(along))
            }
            Op::Concat { outer } => Action::Concat(outer),
            Op::Product(Product::Forward, window, _) => Action::Convolve(geometry(window)),
            Op::Product(Product::Input, window, _) => Action::Deconvolve(geometry(window)),
            Op::Gather(lookup) => Action::Gather(axis(lookup.axis)),
            Op::Scatter(update, lookup) => Action::Scatter(axis(lookup.axis), update == Update::Add),
            Op::TopK(lookup) => Action::TopK(lookup.axis.len, lookup.count),
            Op::Carry { slot, .. } => Action::Carry(slot),
            Op::Looped { slot } => Action::Looped(slot),
            _ => return None,
        };
        Some(self.push(action, operands, width))
    }

    /// Appends the numbers from 0 to `width − 1`.
    fn counting(&mut self, width: usize) -> usize {
        self.constant(&Vec::from_iter((0..width).map(|index| index as f32)))
    }

    fn matmul(&mut self, Factors { groups, m, k, n, transposed }: Factors, mut operands: [usize; 2]) -> usize {
        for (side, stored) in [[k, m], [n, k]].into_iter().enumerate().filter(|&(side, _)| transposed[side]) {
            let transpose = Action::Permute(vec![groups, stored[0], stored[1]], vec![0, 2, 1]);
            operands[side] = self.push(transpose, &[operands[side]], groups * stored[0] * stored[1]);
        }
        self.push(Action::MatMul([groups, m, k, n]), &operands, groups * m * n)
    }

    /// Gathers the values under each kernel, ranks them, and looks the winner's feature up.
    fn winners(&mut self, window: Window, image: usize) -> usize {
        let (pixels, taps, channels) = (window.result_pixels(), window.taps(), window.inputs);
        let covered = |pixel| {
            let own = Vec::from_iter((0..taps).filter_map(|tap| window.covered(pixel, tap)));
            // The taps over padding repeat another's pixel, which changes no winner.
            (0..taps).map(move |tap| own[tap.min(own.len() - 1)] as f32)
        };
        let covered = self.constant(&Vec::from_iter((0..pixels).flat_map(covered)));
        let features = self.counting(window.image_pixels() * channels);
        let [values, features] = [image, features].map(|source| {
            let (all, width) = ([1, window.image_pixels(), channels], pixels * taps * channels);
            let patches = self.push(Action::Gather(all), &[source, covered], width);
            self.push(Action::Permute(vec![pixels, taps, channels], vec![0, 2, 1]), &[patches], width)
        });
        let first = self.push(Action::TopK(taps, 1), &[values], pixels * channels);
        self.push(Action::Gather([pixels * channels, taps, 1]), &[features, first], pixels * channels)
    }

    fn binary(&mut self, function: Binary, [a, b]: [usize; 2]) -> usize {
        let (function, b) = match function {
            Binary::Add => (Function::Add, b),
            Binary::Sub => (Function::Sub, b),
            Binary::Mul => (Function::Mul, b),
            Binary::Div => (Function::Div, b),
            Binary::Min => (Function::Min, b),
            Binary::Max => (Function::Max, b),
            Binary::Less => (Function::Less, b),
            Binary::LessEqual => (Function::LessOrEqual, b),
            Binary::Equal => (Function::Equal, b),
            Binary::Atan2 => (Function::Atan2, b),
            Binary::FloorDiv => (Function::FloorDiv, b),
            Binary::Remainder => (Function::Remainder, b),
            Binary::BitAnd => (Function::BitAnd, b),
            Binary::BitOr => (Function::BitOr, b),
            Binary::BitXor => (Function::BitXor, b),
            Binary::ShiftLeft => (Function::ShiftLeft, b),
            Binary::ShiftRight => (Function::ShiftRight, b),
            Binary::WrappingAdd => (Function::WrappingAdd, b),
            Binary::WrappingMul => (Function::WrappingMul, b),
            Binary::Gate => {
                let zero = self.filled(0.0, self.steps[b].width);
                let open = self.apply(Function::Less, &[zero, b]);
                return self.apply(Function::Select, &[open, a, zero]);
            }
            Binary::Draw => unreachable!("only an environment's own programs have keyed draws, and none is exported"),
            Binary::TanhSlope => {
                let operands = [self.filled(1.0, self.steps[b].width), self.apply(Function::Mul, &[b, b])];
                (Function::Mul, self.apply(Function::Sub, &operands))
            }
        };
        self.apply(function, &[a, b])
    }
}

fn geometry(Window { image, kernel, stride, padding, inputs, outputs }: Window) -> Geometry {
    Geometry { image, kernel, stride, padding, inputs, outputs }
}

fn unary(function: Unary) -> Function {
    match function {
        Unary::Copy => unreachable!("a copy is its operand"),
        Unary::Neg => Function::Neg,
        Unary::Abs => Function::Abs,
        Unary::Exp => Function::Exp,
        Unary::Log => Function::Log,
        Unary::Sqrt => Function::Sqrt,
        Unary::Tanh => Function::Tanh,
        Unary::Sigmoid => Function::Sigmoid,
        Unary::Relu => Function::Relu,
        Unary::Softplus => Function::Softplus,
        Unary::Sin => Function::Sin,
        Unary::Cos => Function::Cos,
        Unary::Floor => Function::Floor,
        Unary::Finite => Function::Finite,
        Unary::BitCount => Function::BitCount,
    }
}
