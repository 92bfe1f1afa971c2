//! An algorithm for the tests, whose action is the result of each operation in `table.rs` on its observation.
//!
//! Observations and actions must be finite. So each operand comes as a numerator and a denominator, and a result
//! that is not finite leaves as a code: 3e30 for NaN, and ±2e30 for the infinities.

#![allow(clippy::eq_op, reason = "the table divides a number by itself on purpose")]

use sandlot_sdk::{Acting, Algorithm, Context, Data, Learner, Padding, Result, Tensor, algorithm, options};

options! {
    struct Options {
        /// Whether it also stores a column of −∞ with each step, as an algorithm that stores masked logits does.
        stores_infinity: bool = false;
    }
}

macro_rules! operations {
    (|$a:ident, $b:ident| $($name:literal: $recorded:expr => $expected:expr;)+) => {
        fn results($a: Tensor, $b: Tensor) -> Vec<Tensor> {
            vec![$($recorded),+]
        }
    };
}

include!("table.rs");

/// Sets tensors side by side, along a new last axis.
fn stack<const N: usize>(parts: [Tensor; N]) -> Tensor {
    Tensor::concat(&parts.map(|part| part.reshape(&[part.shape().dims[0], 1])), -1)
}

/// Sets `b` among copies of `a`, in a row that is long enough for the vector kernels.
fn wide(a: Tensor, b: Tensor) -> Tensor {
    stack::<37>(std::array::from_fn(|index| if index == 20 { b } else { a }))
}

/// Makes an image with one channel, whose rows each hold an `a` and its `b`.
fn image(a: Tensor, b: Tensor) -> Tensor {
    stack([a, b]).unsqueeze(-1)
}

/// The gradient at `x`, where `incoming` is the gradient at `function(x)`.
fn slope(x: Tensor, function: fn(Tensor) -> Tensor, incoming: Tensor) -> Tensor {
    (function(x) * incoming.detach()).sum_along(0).sum().grad(x)
}

struct Probe(sandlot_sdk::Program);

impl Algorithm for Probe {
    type Options = Options;
    const ABILITIES: &[&str] = &["continuous"];

    fn setup(options: Options, _: &Context) -> Result<Self> {
        let acting = Acting::program();
        let row = |index| acting.read("obs.obs").slice(0, index, 1).flatten();
        let (a, b) = (row(0) / row(1), row(2) / row(3));
        let all = Tensor::concat(&Vec::from_iter(results(a, b).into_iter().map(Tensor::flatten)), 0);
        let code = all.less(0.0).select(-2e30, (-all).less(0.0).select(2e30, 3e30));
        let action = all.is_finite().select(all.clamp(-1e30, 1e30), code);
        acting.act("action", action, action);

        let program = sandlot_sdk::Program::over_batch("look");
        if options.stores_infinity {
            acting.write("stored", row(0) * 0.0 + f64::NEG_INFINITY);
            program.report("finite", program.read("stored").is_finite().max_along(0).greatest());
        }
        program.report("mean_reward", program.read("reward").mean());
        Ok(Self(program))
    }

    fn data(&self) -> Data {
        Data::Rollout { steps: 1 }
    }

    fn update(&mut self, learner: &Learner) -> Result<()> {
        learner.run(self.0);
        Ok(())
    }
}

algorithm!(Probe);
