//! Elementwise operations, and random numbers.

use super::{Graph, Kind, Tensor};
use crate::error::{Result, invalid, require};
use crate::op::{Binary, Op, Unary};
use crate::shape::Shape;

/// Integer exponents up to this size are computed by repeated multiplication, which allows a negative base.
const MAX_WHOLE_POWER: f32 = 64.0;

impl Graph {
    /// Applies a function to each value.
    pub fn unary(&mut self, function: Unary, x: Tensor) -> Result<Tensor> {
        self.op(Op::Unary(function), &[x], self.shape(x)?)
    }

    /// Applies a function to each pair of values, broadcasting.
    pub fn binary(&mut self, function: Binary, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.elementwise(function.name(), Op::Binary(function), [a, b])
    }

    /// `then` where the condition is not zero, else `otherwise`.
    pub fn select(&mut self, condition: Tensor, then: Tensor, otherwise: Tensor) -> Result<Tensor> {
        self.elementwise("select", Op::Select, [condition, then, otherwise])
    }

    /// Keeps values within bounds. NaN stays NaN, and the gradient flows at the bounds themselves.
    pub fn clamp(&mut self, x: Tensor, low: Tensor, high: Tensor) -> Result<Tensor> {
        self.common_shape("clamp", &[x, low, high])?;
        let below = self.binary(Binary::Less, x, low)?;
        let raised = self.select(below, low, x)?;
        let above = self.binary(Binary::Less, high, raised)?;
        self.select(above, high, raised)
    }

    /// Raises `x` to a fixed power. Unless the exponent is an integer from −64 to 64, `x` must not be negative.
    pub fn pow(&mut self, x: Tensor, exponent: f32) -> Result<Tensor> {
        require!(exponent.is_finite(), "pow", "the exponent is {exponent}");
        if exponent.fract() != 0.0 || exponent.abs() > MAX_WHOLE_POWER {
            let log = self.unary(Unary::Log, x)?;
            let scaled = self.scale(log, exponent)?;
            return self.unary(Unary::Exp, scaled);
        }
        let one = self.full(1.0, &self.shape(x)?)?;
        let power = (0..exponent.abs() as u32).try_fold(one, |power, _| self.mul(power, x))?;
        if exponent < 0.0 { self.div(one, power) } else { Ok(power) }
    }

    /// A tensor of this shape with `value` in every position.
    pub fn full(&mut self, value: f32, shape: &Shape) -> Result<Tensor> {
        require!(!value.is_nan(), "full", "the value is NaN");
        self.op(Op::constant(value), &[], shape.clone())
    }

    /// Uniform numbers in (0, 1), drawn afresh each time that a program runs, and in each round of a loop.
    pub fn uniform(&mut self, shape: &Shape) -> Result<Tensor> {
        match self.draws {
            Some((draws, first)) => self.uniform_by_row(shape, draws, first),
            None => self.uniform_by_pass(shape),
        }
    }

    /// Uniform numbers that are keyed by the pass and the row's position in it.
    pub(super) fn uniform_by_pass(&mut self, shape: &Shape) -> Result<Tensor> {
        let drawn = self.push(Kind::Random, &[], shape.clone())?;
        if self.open_loops().next().is_some() {
            self.nodes[drawn.0 as usize].body = self.open.last().copied();
        }
        Ok(drawn)
    }

    /// Standard normal numbers, by the Box–Muller transform.
    pub fn normal(&mut self, shape: &Shape) -> Result<Tensor> {
        let (first, second) = (self.uniform(shape)?, self.uniform(shape)?);
        let log = self.unary(Unary::Log, first)?;
        // For a number just below 1, a shader's inexact logarithm may be positive, so negating it would not do.
        let log = self.unary(Unary::Abs, log)?;
        let squared_radius = self.scale(log, 2.0)?;
        let radius = self.unary(Unary::Sqrt, squared_radius)?;
        let centred = self.offset(second, -0.5)?;
        let angle = self.scale(centred, std::f32::consts::TAU)?;
        let direction = self.unary(Unary::Cos, angle)?;
        self.mul(radius, direction)
    }

    fn elementwise<const N: usize>(
        &mut self,
        operation: &'static str,
        op: Op,
        mut args: [Tensor; N],
    ) -> Result<Tensor> {
        let shape = self.common_shape(operation, &args)?;
        for arg in &mut args {
            *arg = self.broadcast(*arg, &shape)?;
        }
        self.op(op, &args, shape)
    }

    /// The shape that all of `args` broadcast to.
    pub(super) fn common_shape(&self, operation: &'static str, args: &[Tensor]) -> Result<Shape> {
        let shapes = args.iter().map(|&arg| self.shape(arg)).collect::<Result<Vec<_>>>()?;
        shapes[1..].iter().try_fold(shapes[0].clone(), |common, shape| common.broadcast(shape)).ok_or_else(|| {
            let shapes: Vec<_> = args.iter().map(|&arg| self.describe(arg)).collect();
            invalid(operation, format!("cannot broadcast {} together", shapes.join(" and ")))
        })
    }

    pub(super) fn add(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.binary(Binary::Add, a, b)
    }

    pub(super) fn sub(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.binary(Binary::Sub, a, b)
    }

    pub(super) fn mul(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.binary(Binary::Mul, a, b)
    }

    pub(super) fn div(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.binary(Binary::Div, a, b)
    }

    pub(super) fn square(&mut self, x: Tensor) -> Result<Tensor> {
        self.mul(x, x)
    }

    pub(super) fn with_number(&mut self, function: Binary, x: Tensor, number: f32) -> Result<Tensor> {
        let number = self.scalar(number)?;
        self.binary(function, x, number)
    }

    pub(super) fn scale(&mut self, x: Tensor, factor: f32) -> Result<Tensor> {
        self.with_number(Binary::Mul, x, factor)
    }

    pub(super) fn offset(&mut self, x: Tensor, term: f32) -> Result<Tensor> {
        self.with_number(Binary::Add, x, term)
    }
}
