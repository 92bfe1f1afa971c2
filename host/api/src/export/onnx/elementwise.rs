//! The elementwise functions as ONNX operators. Those that ONNX lacks, or defines otherwise, are composed.

use std::f32::consts::PI;

use sandlot_tensor::portable::Function;

use super::builder::Builder;
use super::messages::{Attribute, Element};

/// The bit functions take integers of this many bits and a sign.
const BITS: usize = 24;

impl Builder {
    pub fn apply(&mut self, function: Function, operands: &[&str], width: usize) -> String {
        use Function::*;
        let truth = match function {
            Select => {
                let condition = self.cast(operands[0], Element::Bool);
                return self.call("Where", &[&condition, operands[1], operands[2]]);
            }
            Atan2 => return self.atan2(operands[0], operands[1]),
            FloorDiv | Remainder => return self.divide_down(function, operands),
            BitCount | BitAnd | BitOr | BitXor | ShiftLeft | ShiftRight | WrappingAdd | WrappingMul => {
                return self.on_integers(function, operands, width);
            }
            Finite => {
                let size = self.call("Abs", operands);
                self.with_number("LessOrEqual", &size, f32::MAX)
            }
            Less | LessOrEqual | Equal => self.call(&format!("{function:?}"), operands),
            // The others have ONNX's names.
            _ => return self.call(&format!("{function:?}"), operands),
        };
        self.cast(&truth, Element::Float)
    }

    fn atan2(&mut self, y: &str, x: &str) -> String {
        let [rise, run] = [y, x].map(|side| self.call("Abs", &[side]));
        let (is_diagonal, diagonal) = (self.call("Equal", &[&rise, &run]), self.call("Sign", &[&run]));
        let slope = self.call("Div", &[&rise, &run]);
        let slope = self.call("Where", &[&is_diagonal, &diagonal, &slope]);
        let (angle, half_turn) = (self.call("Atan", &[&slope]), self.floats(&[PI]));
        let (is_left, mirrored) = (self.has_minus(x), self.call("Sub", &[&half_turn, &angle]));
        let angle = self.call("Where", &[&is_left, &mirrored, &angle]);
        let (is_below, negated) = (self.has_minus(y), self.call("Neg", &[&angle]));
        self.call("Where", &[&is_below, &negated, &angle])
    }

    /// Whether each value is negative or −0.
    fn has_minus(&mut self, x: &str) -> String {
        let inverse = self.call("Reciprocal", &[x]);
        let sum = self.call("Add", &[x, &inverse]);
        self.with_number("Less", &sum, 0.0)
    }

    fn divide_down(&mut self, function: Function, operands: &[&str]) -> String {
        let [a, b] = [0, 1].map(|side| self.cast(operands[side], Element::Double));
        let quotient = self.call("Div", &[&a, &b]);
        let mut result = self.call("Floor", &[&quotient]);
        if function == Function::Remainder {
            let multiple = self.call("Mul", &[&b, &result]);
            result = self.call("Sub", &[&a, &multiple]);
        }
        self.cast(&result, Element::Float)
    }

    /// A bit function. ONNX has none for signed integers before version 18 of its operators, so they are arithmetic.
    fn on_integers(&mut self, function: Function, operands: &[&str], width: usize) -> String {
        let (limit, is_shift) = ((1 << BITS) as f32, matches!(function, Function::ShiftLeft | Function::ShiftRight));
        let [a, b] = [operands[0], operands[operands.len() - 1]];
        let fits = [
            self.is_integer_within(a, -limit, limit),
            self.is_integer_within(b, if is_shift { 0.0 } else { -limit }, limit),
        ];
        let fits = self.call("And", &[&fits[0], &fits[1]]);
        let [a, mut b] = [a, b].map(|x| self.or_number(&fits, x, 0.0));
        if is_shift {
            let powers = Vec::from_iter((0..32).map(|bit| 2f32.powi(bit)));
            let powers = self.constant(Element::Float, vec![32], bytemuck::cast_slice(&powers));
            let distance = self.with_number("Min", &b, 31.0);
            let distance = self.cast(&distance, Element::Int64);
            b = self.call("Gather", &[&powers, &distance]);
        }
        let result = match function {
            Function::ShiftRight => {
                let quotient = self.call("Div", &[&a, &b]);
                self.call("Floor", &[&quotient])
            }
            Function::ShiftLeft | Function::WrappingAdd | Function::WrappingMul => {
                let [a, b] = [a, b].map(|x| self.cast(&x, Element::Int64));
                let exact = self.call(if function == Function::WrappingAdd { "Add" } else { "Mul" }, &[&a, &b]);
                let modulus = self.integers(&[1 << BITS]);
                let low = self.call("Mod", &[&exact, &modulus]);
                self.cast(&low, Element::Float)
            }
            _ => self.bit_by_bit(function, [&a, &b], width),
        };
        self.or_number(&fits, &result, f32::NAN)
    }

    /// Counts or combines the bits of integers, as a weighted sum along a new axis that has an entry for each bit.
    fn bit_by_bit(&mut self, function: Function, [a, b]: [&str; 2], width: usize) -> String {
        let (mut bits, mut weights) = (self.bits(a, width), [1.0; BITS + 1]);
        weights[BITS] = 0.0;
        if function != Function::BitCount {
            let others = self.bits(b, width);
            bits = match function {
                Function::BitAnd => self.call("Min", &[&bits, &others]),
                Function::BitOr => self.call("Max", &[&bits, &others]),
                _ => {
                    let difference = self.call("Sub", &[&bits, &others]);
                    self.call("Abs", &[&difference])
                }
            };
            weights = std::array::from_fn(|bit| (1 << bit) as f32 * if bit == BITS { -1.0 } else { 1.0 });
        }
        let weights = self.floats(&weights);
        let (terms, axis) = (self.call("Mul", &[&bits, &weights]), self.integers(&[2]));
        self.add("ReduceSum", &[&terms, &axis], vec![Attribute::int("keepdims", 0)])
    }

    /// The bits of each integer along a new last axis, from the lowest to the sign.
    fn bits(&mut self, x: &str, width: usize) -> String {
        let x = self.view(x, &[width, 1]);
        let [own, above] = [1.0, 0.5].map(|first: f32| {
            let scales = self.floats(&Vec::from_iter((0..=BITS).map(|bit| first / (1 << bit) as f32)));
            let scaled = self.call("Mul", &[&x, &scales]);
            self.call("Floor", &[&scaled])
        });
        let even = self.call("Add", &[&above, &above]);
        self.call("Sub", &[&own, &even])
    }
}
