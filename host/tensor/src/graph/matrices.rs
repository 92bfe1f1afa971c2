//! Dense layers and other matrix products. Each is recorded as the cheapest primitive that its operands allow.

use super::{Graph, Kind, Tensor};
use crate::error::{Result, invalid, require};
use crate::op::{Factors, Fold, Op, Product, Window};
use crate::shape::{Lead, Shape, width};

/// Products with up to this many terms in a row are multiplied and summed elementwise, which fuses with their
/// neighbours.
const FEW_TERMS: usize = 8;
/// A dense layer looks up the weights of a one-hot vector with more classes than this, instead of multiplying by them.
const MANY_CLASSES: usize = 256;
/// The most matrices of an unbatched operand that each become a dense layer. More are broadcast to every row.
const MAX_LAYERS: usize = 64;

impl Graph {
    /// `x · weight + bias`, for `x` of `[.., inputs]`, a weight of `[inputs, outputs]` and a bias of `[outputs]`.
    pub fn linear(&mut self, x: Tensor, weight: Tensor, bias: Option<Tensor>) -> Result<Tensor> {
        let (mut shape, matrix) = (self.shape(x)?, self.shape(weight)?);
        let fits = matrix.dims.len() == 2 && shape.dims.last() == Some(&matrix.dims[0]);
        require!(fits, "linear", "cannot multiply {} by {}", self.describe(x), self.describe(weight));
        let (inputs, outputs) = (matrix.dims[0], matrix.dims[1]);
        self.check_bias("linear", bias, outputs)?;
        if shape.lead == Lead::None || matrix.lead != Lead::None {
            // The kernels of dense layers need a batch that shares its weights.
            let product = self.matmul(x, weight)?;
            return bias.map_or(Ok(product), |bias| self.add(product, bias));
        }
        shape.dims.pop();
        let window = Window::dense(width(&shape.dims), inputs, outputs);
        shape.dims.push(outputs);
        let dense = self.product(window, x, weight, bias, shape.clone())?;
        let Some(sparse) = self.sparse_linear(x, weight, &shape)? else { return Ok(dense) };
        let sparse = bias.map_or(Ok(sparse), |bias| self.add(sparse, bias))?;
        self.push(Kind::Shortcut, &[x, dense, sparse], shape)
    }

    /// Multiplies the matrices in the last two fixed axes, and broadcasts the axes before them. A vector counts as a
    /// row on the left and as a column on the right, and the result lacks that axis.
    pub fn matmul(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        let (left, right) = (self.shape(a)?, self.shape(b)?);
        let misfit = || invalid("matmul", format!("cannot multiply {} by {}", self.describe(a), self.describe(b)));
        let (left_stack, m, k) = match left.dims[..] {
            [] => return Err(misfit()),
            [k] => (&[][..], None, k),
            [ref stack @ .., m, k] => (stack, Some(m), k),
        };
        let (right_stack, n) = match right.dims[..] {
            [len] if len == k => (&[][..], None),
            [ref stack @ .., len, n] if len == k => (stack, Some(n)),
            _ => return Err(misfit()),
        };
        let stack = Shape::new(left.lead, left_stack).broadcast(&Shape::new(right.lead, right_stack));
        let stack = stack.ok_or_else(misfit)?.dims;
        let dims = [&stack, m.as_slice(), n.as_slice()].concat();
        let (m, n) = (m.unwrap_or(1), n.unwrap_or(1));
        // One right matrix multiplies all the left matrices as if they were a single tall one.
        let (a, b) = if width(right_stack) == 1 {
            (self.reshape(a, &[1, width(left_stack) * m, k])?, self.reshape(b, &[1, k, n])?)
        } else {
            (self.stacked(a, left_stack, &stack, [m, k])?, self.stacked(b, right_stack, &stack, [k, n])?)
        };
        let product = self.multiply_stacks(a, b)?;
        self.reshape(product, &dims)
    }

    /// Broadcasts the axes `own` before the matrices of `x` to `all`, and joins them into one axis.
    fn stacked(&mut self, x: Tensor, own: &[usize], all: &[usize], matrix: [usize; 2]) -> Result<Tensor> {
        let flat = [width(&matrix)];
        let x = self.reshape(x, &[own, &flat].concat())?;
        let x = self.broadcast(x, &Shape::new(self.shape(x)?.lead, [all, &flat].concat()))?;
        self.reshape(x, &[width(all), matrix[0], matrix[1]])
    }

    /// Multiplies `[groups, m, k]` by `[groups, k, n]`.
    fn multiply_stacks(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        let (left, right) = (self.shape(a)?, self.shape(b)?);
        let (groups, m, k, n) = (left.dims[0], left.dims[1], left.dims[2], right.dims[2]);
        let (factors, lead) = (Factors { groups, m, k, n, transposed: [false; 2] }, left.lead.max(right.lead));
        if factors.terms() <= FEW_TERMS {
            let (a, b) = (self.insert_axis(a, 3)?, self.insert_axis(b, 1)?);
            let terms = self.mul(a, b)?;
            return self.reduce(Fold::Sum, terms, 2);
        }
        match (left.lead == Lead::None, right.lead == Lead::None) {
            (false, true) if groups <= MAX_LAYERS => {
                let mut products = Vec::new();
                for group in 0..groups {
                    let mut own = |x| if groups == 1 { Ok(x) } else { self.slice(x, 0, group, 1) };
                    let (x, weight) = (own(a)?, own(b)?);
                    let weight = self.reshape(weight, &[k, n])?;
                    products.push(self.linear(x, weight, None)?);
                }
                self.concat(&products, 0)
            }
            (true, false) if groups <= MAX_LAYERS => {
                let (a, b) = (self.permute(a, &[0, 2, 1])?, self.permute(b, &[0, 2, 1])?);
                let transposed = self.multiply_stacks(b, a)?;
                self.permute(transposed, &[0, 2, 1])
            }
            _ => {
                let args = [self.spread(a, lead)?, self.spread(b, lead)?];
                self.op(Op::MatMul(factors), &args, Shape::new(lead, [groups, m, n]))
            }
        }
    }

    /// `x · weight` by look-ups, if `x` is a long one-hot vector or a concatenation that holds one.
    fn sparse_linear(&mut self, x: Tensor, weight: Tensor, result: &Shape) -> Result<Option<Tensor>> {
        let (inputs, outputs) = (self.shape(weight)?.dims[0], self.shape(weight)?.dims[1]);
        if inputs <= MANY_CLASSES {
            return Ok(None);
        }
        if let Some(index) = self.one_hot_index(x, inputs) {
            let rows = self.embedding(weight, index)?;
            return self.reshape(rows, &result.dims).map(Some);
        }
        let parts = if result.width() == outputs { self.joined_parts(x) } else { Vec::new() };
        let len = |graph: &Self, part: Tensor| graph.nodes[part.0 as usize].shape.width();
        let index = |graph: &Self, part: Tensor| {
            graph.one_hot_index(part, len(graph, part)).filter(|_| len(graph, part) > MANY_CLASSES)
        };
        if parts.iter().all(|&part| index(self, part).is_none()) {
            return Ok(None);
        }
        let (mut sum, mut start) = (self.full(0.0, result)?, 0);
        for part in parts {
            let count = len(self, part);
            let term = if let Some(index) = index(self, part) {
                let index = self.shifted_index(index, count, 1, start)?;
                self.embedding(weight, index)?
            } else {
                let (part, own) = (self.flatten(part)?, self.slice(weight, 0, start, count)?);
                self.linear(part, own, None)?
            };
            let term = self.reshape(term, &result.dims)?;
            (sum, start) = (self.add(sum, term)?, start + count);
        }
        Ok(Some(sum))
    }

    /// The indices behind `x`, if it is a reshaped result of [`Graph::one_hot`] with this many classes.
    fn one_hot_index(&self, x: Tensor, classes: usize) -> Option<Tensor> {
        let x = self.under_reshapes(x);
        self.one_hots.get(&x).copied().filter(|_| self.nodes[x.0 as usize].shape.dims.last() == Some(&classes))
    }

    /// The tensors whose rows, end to end, are the row of `x`. Concatenations are followed a few levels down.
    fn joined_parts(&self, x: Tensor) -> Vec<Tensor> {
        let split = |&part: &Tensor| match &self.nodes[self.under_reshapes(part).0 as usize] {
            node if matches!(node.kind, Kind::Op(Op::Concat { outer: 1 })) && node.args.len() <= MAX_LAYERS => {
                node.args.clone()
            }
            _ => vec![part],
        };
        (0..2).fold(vec![x], |parts, _| parts.iter().flat_map(split).collect())
    }

    /// The tensor that `x` is a reshaping of. Only a few reshapes are followed, which bounds the time of recording.
    fn under_reshapes(&self, x: Tensor) -> Tensor {
        let under = |x: Tensor, _| match &self.nodes[x.0 as usize] {
            node if matches!(node.kind, Kind::Reshape) => node.args[0],
            _ => x,
        };
        (0..8).fold(x, under)
    }

    pub(super) fn product(
        &mut self,
        window: Window,
        x: Tensor,
        weight: Tensor,
        bias: Option<Tensor>,
        shape: Shape,
    ) -> Result<Tensor> {
        let args: Vec<_> = [x, weight].into_iter().chain(bias).collect();
        self.op(Op::product(Product::Forward, window), &args, shape)
    }

    pub(super) fn check_bias(&self, operation: &'static str, bias: Option<Tensor>, outputs: usize) -> Result<()> {
        let Some(bias) = bias else { return Ok(()) };
        let fits = self.shape(bias)? == Shape::new(Lead::None, [outputs]);
        require!(fits, operation, "the bias must be [{outputs}], not {}", self.describe(bias));
        Ok(())
    }
}
