//! Turns an acting program and its weights into plain data, for the exports to WebAssembly and ONNX.
//!
//! The program's rows must be independent of each other. The steps are the input format of `plugins/player`, the
//! interpreter that a WebAssembly export embeds, so their types are included from the player's source.

#[path = "../../../../plugins/player/src/steps.rs"]
mod steps;

pub use self::steps::{Action, Function, Geometry, Step};
use crate::compile::{Setting, specialise};
use crate::error::{Result, invalid};
use crate::graph::{Graph, Program};
use crate::op::{Axis, Binary, Op, Product, Unary, Window};
use crate::shape::{Lead, Size};

/// A program for one row, as a list of steps with the weights that they use.
#[derive(Debug, Clone, Default)]
pub struct Portable {
    /// The steps, each after its operands. A step's number is its index here.
    pub steps: Vec<Step>,
    /// The weights and constants that [`Action::Numbers`] refers to.
    pub numbers: Vec<f32>,
}

impl Portable {
    /// Appends a step, and returns its number.
    pub fn push(&mut self, action: Action, operands: &[usize], width: usize) -> usize {
        self.steps.push(Step { action, operands: operands.into(), width });
        self.steps.len() - 1
    }

    /// Appends an elementwise step, and returns its number.
    pub fn apply(&mut self, function: Function, operands: &[usize]) -> usize {
        self.push(Action::Apply(function), operands, self.steps[operands[0]].width)
    }

    /// Appends a step of fixed values, which all rows share, and returns its number.
    pub fn constant(&mut self, values: &[f32]) -> usize {
        self.numbers.extend(values);
        self.push(Action::Numbers(self.numbers.len() - values.len()), &[], values.len())
    }

    /// Returns a step that repeats the one value of the step `single` `width` times.
    pub fn widen(&mut self, single: usize, width: usize) -> usize {
        if width == 1 { single } else { self.push(Action::Repeat([1, width, 1]), &[single], width) }
    }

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
            let axis = |Axis { outer, len, inner }| [outer, len, inner];
            let mut step = match node.op {
                Op::Constant(bits) => self.filled(f32::from_bits(bits), width),
                Op::Iota => self.constant(&Vec::from_iter((0..width).map(|index| index as f32))),
                Op::State(offset) => self.constant(&state[offset..][..width]),
                Op::Random { .. } => self.push(Action::Random, &[], width),
                Op::Read(column) => read(self, &graph.column_spec(column).name, width),
                Op::Write(column) => {
                    written.push((graph.column_spec(column).name.clone(), operands[0]));
                    operands[0]
                }
                Op::Mark(_) | Op::Detach | Op::Unary(Unary::Copy) => operands[0],
                Op::Spread => self.push(Action::Spread, &operands, width),
                Op::Unary(function) => self.apply(unary(function), &operands),
                Op::Binary(function) => self.binary(function, [operands[0], operands[1]]),
                Op::Select => self.apply(Function::Select, &operands),
                Op::Repeat(along) => self.push(Action::Repeat(axis(along)), &operands, width),
                Op::Slice { axis: along, start, len } => {
                    self.push(Action::Slice(axis(along), start, len), &operands, width)
                }
                Op::Permute { ref dims, ref order } => {
                    self.push(Action::Permute(dims.clone(), order.clone()), &operands, width)
                }
                Op::Reduce(fold, along) => {
                    let function = if fold.binary() == Binary::Add { Function::Add } else { Function::Max };
                    self.push(Action::Reduce(function, axis(along)), &operands, width)
                }
                Op::Concat { outer } => self.push(Action::Concat(outer), &operands, width),
                Op::Product(Product::Forward, Window { image, kernel, stride, padding, inputs, outputs }, _) => self
                    .push(
                        Action::Convolve(Geometry { image, kernel, stride, padding, inputs, outputs }),
                        &operands,
                        width,
                    ),
                _ => {
                    return Err(invalid(
                        "export",
                        "a program that takes a layer's gradient, or pools its rows, has no portable form".into(),
                    ));
                }
            };
            if node.lead != Lead::None && matches!(node.op, Op::Constant(_) | Op::Iota) {
                step = self.push(Action::Spread, &[step], width);
            }
            placed.push(step);
        }
        Ok(written)
    }

    /// Appends a step that holds `value` `width` times in every row, and returns its number.
    pub fn filled(&mut self, value: f32, width: usize) -> usize {
        let single = self.constant(&[value]);
        self.widen(single, width)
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
            Binary::Gate => {
                let zero = self.filled(0.0, self.steps[b].width);
                let open = self.apply(Function::Less, &[zero, b]);
                return self.apply(Function::Select, &[open, a, zero]);
            }
            Binary::TanhSlope => {
                let operands = [self.filled(1.0, self.steps[b].width), self.apply(Function::Mul, &[b, b])];
                (Function::Mul, self.apply(Function::Sub, &operands))
            }
        };
        self.apply(function, &[a, b])
    }

    /// For each step, whether it is one of the steps `roots` or one of them depends on it.
    pub fn needed_by(&self, roots: &[usize]) -> Vec<bool> {
        let mut needed = vec![false; self.steps.len()];
        roots.iter().for_each(|&root| needed[root] = true);
        for (index, step) in self.steps.iter().enumerate().rev() {
            if needed[index] {
                step.operands.iter().for_each(|&operand| needed[operand] = true);
            }
        }
        needed
    }

    /// Returns a copy with only the steps and numbers that `roots` need, and renumbers `roots` to match.
    #[must_use]
    pub fn pruned(&self, roots: &mut [usize]) -> Self {
        let (mut kept, mut moved) = (Self::default(), vec![0; self.steps.len()]);
        for ((index, step), _) in self.steps.iter().enumerate().zip(self.needed_by(roots)).filter(|(_, needed)| *needed)
        {
            moved[index] = match step.action {
                Action::Numbers(offset) => kept.constant(&self.numbers[offset..][..step.width]),
                _ => kept.push(
                    step.action.clone(),
                    &Vec::from_iter(step.operands.iter().map(|&operand| moved[operand])),
                    step.width,
                ),
            };
        }
        roots.iter_mut().for_each(|root| *root = moved[*root]);
        kept
    }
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
    }
}
