//! Rust's operators on tensors and numbers.
//!
//! `%` has the sign of its divisor, as `rem_euclid` has for a positive one. The bit operators take whole numbers of
//! 24 bits and a sign, and give NaN for any other. On truth values, `&` and `|` are "and" and "or".

use std::ops::{
    Add, AddAssign, BitAnd, BitAndAssign, BitOr, BitOrAssign, BitXor, BitXorAssign, Div, DivAssign, Mul, MulAssign,
    Neg, Not, Rem, RemAssign, Shl, ShlAssign, Shr, ShrAssign, Sub, SubAssign,
};

use super::{Tensor, recorded};
use crate::bindings::tensors;

macro_rules! operators {
    ($($trait:ident $method:ident, $assign_trait:ident $assign:ident = $function:ident;)*) => {$(
        impl<T: Into<Tensor>> $trait<T> for Tensor {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: T) -> Self {
                recorded(tensors::$function(self.0, other.into().0))
            }
        }

        impl $trait<Tensor> for f64 {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: Tensor) -> Tensor {
                Tensor::from(self).$method(other)
            }
        }

        /// Makes the variable name a new tensor. Copies of the old one keep its value.
        impl<T: Into<Tensor>> $assign_trait<T> for Tensor {
            #[track_caller]
            fn $assign(&mut self, other: T) {
                *self = self.$method(other);
            }
        }
    )*};
}

operators! {
    Add add, AddAssign add_assign = add;
    Sub sub, SubAssign sub_assign = sub;
    Mul mul, MulAssign mul_assign = mul;
    Div div, DivAssign div_assign = div;
    Rem rem, RemAssign rem_assign = remainder;
    BitAnd bitand, BitAndAssign bitand_assign = bit_and;
    BitOr bitor, BitOrAssign bitor_assign = bit_or;
    BitXor bitxor, BitXorAssign bitxor_assign = bit_xor;
    Shl shl, ShlAssign shl_assign = shift_left;
    Shr shr, ShrAssign shr_assign = shift_right;
}

impl Neg for Tensor {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        recorded(tensors::neg(self.0))
    }
}

/// 1 where the value is zero, else 0.
impl Not for Tensor {
    type Output = Self;

    #[track_caller]
    fn not(self) -> Self {
        self.select(0.0, 1.0)
    }
}
