//! Operations that move values without changing them.

use super::{Graph, Kind, Tensor};
use crate::error::{Result, require, within};
use crate::op::{Axis, Binary, MAX_EXACT, Op, Unary};
use crate::shape::{Lead, Shape, width};

/// The most tensors that one operation joins.
pub(super) const MAX_PARTS: usize = 4096;

/// What [`Graph::pad`] puts beyond the ends of an axis.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Padding {
    /// This number.
    Value(f32),
    /// The nearest entry.
    Edge,
    /// The entries mirrored about the end, which is itself not repeated.
    Reflect,
    /// The entries from the other end, as on a torus.
    Wrap,
}

impl Graph {
    /// Gives the fixed axes new sizes with the same product.
    pub fn reshape(&mut self, x: Tensor, dims: &[usize]) -> Result<Tensor> {
        let from = self.shape(x)?;
        let to = Shape::new(from.lead, dims);
        require!(from.width() == to.width(), "reshape", "cannot make {to} of {}", self.describe(x));
        if from == to { Ok(x) } else { self.push(Kind::Reshape, &[x], to) }
    }

    /// Repeats a tensor along the axes that it lacks, or has only one of.
    pub fn broadcast(&mut self, mut x: Tensor, to: &Shape) -> Result<Tensor> {
        let from = self.shape(x)?;
        require!(from.broadcast(to).as_ref() == Some(to), "broadcast", "cannot make {to} of {}", self.describe(x));
        self.check_shape(to)?;
        let mut dims = [vec![1; to.dims.len() - from.dims.len()], from.dims].concat();
        for position in 0..dims.len() {
            if dims[position] != to.dims[position] {
                dims[position] = to.dims[position];
                x = self.op(Op::Repeat(Axis::of(&dims, position)), &[x], Shape::new(from.lead, &*dims))?;
            }
        }
        x = self.reshape(x, &to.dims)?;
        self.spread(x, to.lead)
    }

    /// `len` entries of an axis, from `start` on.
    pub fn slice(&mut self, x: Tensor, axis: i32, start: usize, len: usize) -> Result<Tensor> {
        let mut shape = self.shape(x)?;
        let position = shape.position("slice", axis)?;
        let (along, end) = (Axis::of(&shape.dims, position), start.saturating_add(len));
        require!(len > 0 && end <= along.len, "slice", "{start}..{end} is not within axis {axis} of {shape}");
        shape.dims[position] = len;
        self.op(Op::Slice { axis: along, start, len }, &[x], shape)
    }

    /// Joins tensors along an axis. Their other fixed axes must agree.
    pub fn concat(&mut self, parts: &[Tensor], axis: i32) -> Result<Tensor> {
        require!(!parts.is_empty(), "concat", "needs at least one tensor");
        within(parts.len(), MAX_PARTS, || "the number of tensors in one `concat`".into())?;
        let mut shape = self.shape(parts[0])?;
        let position = shape.position("concat", axis)?;
        for &part in &parts[1..] {
            let Shape { lead, dims } = self.shape(part)?;
            let agree =
                dims.len() == shape.dims.len() && (0..dims.len()).all(|i| i == position || dims[i] == shape.dims[i]);
            require!(
                agree,
                "concat",
                "cannot join {} and {} on axis {axis}",
                self.describe(parts[0]),
                self.describe(part)
            );
            shape.dims[position] += dims[position];
            shape.lead = shape.lead.max(lead);
        }
        if let [only] = parts {
            return Ok(*only);
        }
        let parts = parts.iter().map(|&part| self.spread(part, shape.lead)).collect::<Result<Vec<_>>>()?;
        self.op(Op::Concat { outer: width(&shape.dims[..position]) }, &parts, shape)
    }

    /// Lengthens an axis by `before` entries at its start and `after` entries at its end.
    pub fn pad(&mut self, x: Tensor, axis: i32, before: usize, after: usize, padding: Padding) -> Result<Tensor> {
        let shape = self.shape(x)?;
        let position = shape.position("pad", axis)?;
        let resized = |len: usize| {
            let mut resized = shape.clone();
            resized.dims[position] = len;
            resized
        };
        let len = shape.dims[position];
        let padded = len.saturating_add(before).saturating_add(after);
        self.check_shape(&resized(padded))?;
        if let Padding::Value(value) = padding {
            let mut border = |len: usize| (len > 0).then(|| self.full(value, &resized(len))).transpose();
            let parts = Vec::from_iter([border(before)?, Some(x), border(after)?].into_iter().flatten());
            return self.concat(&parts, axis);
        }
        within(padded, MAX_EXACT, || "the length of an axis after `pad`".into())?;
        let places = self.iota(padded)?;
        let places = self.offset(places, -(before as f32))?;
        let last = (len - 1) as f32;
        let sources = match padding {
            Padding::Wrap => self.with_number(Binary::Remainder, places, len as f32)?,
            Padding::Reflect if len > 1 => {
                let phase = self.with_number(Binary::Remainder, places, 2.0 * last)?;
                let back = self.offset(phase, -2.0 * last)?;
                let back = self.unary(Unary::Abs, back)?;
                self.binary(Binary::Min, phase, back)?
            }
            _ => {
                let raised = self.with_number(Binary::Max, places, 0.0)?;
                self.with_number(Binary::Min, raised, last)?
            }
        };
        self.index_select(x, axis, sources)
    }

    /// Reorders the fixed axes: axis `i` of the result is axis `order[i]` of `x`.
    pub fn permute(&mut self, x: Tensor, order: &[usize]) -> Result<Tensor> {
        let Shape { lead, dims } = self.shape(x)?;
        let complete = order.len() == dims.len() && (0..dims.len()).all(|axis| order.contains(&axis));
        require!(complete, "permute", "the order must name each fixed axis of {} once", self.describe(x));
        let shape = Shape::new(lead, order.iter().map(|&axis| dims[axis]).collect::<Vec<_>>());
        self.op(Op::Permute { dims, order: order.to_vec() }, &[x], shape)
    }

    /// Broadcasts `x` along the symbolic axes of `lead` that it lacks.
    pub(super) fn spread(&mut self, x: Tensor, lead: Lead) -> Result<Tensor> {
        let shape = self.shape(x)?;
        if shape.lead >= lead { Ok(x) } else { self.op(Op::Spread, &[x], Shape::new(lead, shape.dims)) }
    }

    /// Adds an axis of size 1 before the fixed axis at `position`.
    pub(super) fn insert_axis(&mut self, x: Tensor, position: usize) -> Result<Tensor> {
        let mut dims = self.shape(x)?.dims;
        dims.insert(position, 1);
        self.reshape(x, &dims)
    }

    pub(super) fn flatten(&mut self, x: Tensor) -> Result<Tensor> {
        self.reshape(x, &[self.shape(x)?.width()])
    }
}
