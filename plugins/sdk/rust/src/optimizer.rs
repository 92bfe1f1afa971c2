//! Optimisers. The host has Adam, RMSprop and SGD, and Muon is composed here of tensor math and those.

use crate::bindings::optimizers;
use crate::plugin::granted;
use crate::program::Program;
use crate::tensor::{Tensor, recorded};
use crate::variable::{Init, Variable};

/// The coefficients of the odd polynomial with which Muon pushes a matrix's singular values towards 1.
const NEWTON_SCHULZ: [f64; 3] = [3.4445, -4.775, 2.0315];
const NEWTON_SCHULZ_ROUNDS: u32 = 5;
/// The root mean square of Muon's step at a rate of 1. It is about Adam's, so that the same rates suit both.
const MUON_STEP_SIZE: f64 = 0.2;
/// Adding and subtracting this rounds the momentum of a dead unit to 0, before it becomes a slow subnormal number.
const ROUNDING: f64 = 1e-20;

/// Trains a set of parameters.
#[derive(Debug, Clone, Copy)]
pub struct Optimizer(Method);

#[derive(Debug, Clone, Copy)]
enum Method {
    /// The handle of one of the host's optimisers.
    Host(u32),
    /// Its state is never freed, as the host's is not, so that an [`Optimizer`] stays a handle that can be copied.
    Muon(&'static Muon),
}

/// The operands of an optimiser's step. Each is one number.
#[derive(Debug, Clone, Copy)]
pub struct OptimizerStep {
    /// What to minimise.
    pub loss: Tensor,
    /// The learning rate.
    pub rate: Tensor,
    /// Gradients whose joint norm is greater are scaled down to it.
    pub max_norm: Option<Tensor>,
    /// While this is zero, the step changes nothing.
    pub gate: Option<Tensor>,
}

impl Optimizer {
    fn of_host(handle: u32) -> Self {
        Self(Method::Host(handle))
    }

    /// Adam; with weight decay, AdamW.
    #[track_caller]
    pub fn adam(name: &str, parameters: &[Variable], betas: [f64; 2], epsilon: f64, weight_decay: f64) -> Self {
        Self::of_host(granted(optimizers::adam(name, &handles(parameters), betas[0], betas[1], epsilon, weight_decay)))
    }

    /// RMSprop.
    #[track_caller]
    pub fn rmsprop(name: &str, parameters: &[Variable], decay: f64, epsilon: f64, momentum: f64) -> Self {
        Self::of_host(granted(optimizers::rmsprop(name, &handles(parameters), decay, epsilon, momentum)))
    }

    /// Stochastic gradient descent.
    #[track_caller]
    pub fn sgd(name: &str, parameters: &[Variable], momentum: f64) -> Self {
        Self::of_host(granted(optimizers::sgd(name, &handles(parameters), momentum)))
    }

    /// Muon (Jordan et al., 2024), which takes orthogonalised steps with Nesterov's momentum.
    ///
    /// It trains each parameter of two or more axes as a matrix whose columns are the last axis. AdamW with this
    /// `epsilon` trains the others, such as biases. Both have the same weight decay, and suit the rates that Adam does.
    #[track_caller]
    pub fn muon(name: &str, parameters: &[Variable], momentum: f64, epsilon: f64, weight_decay: f64) -> Self {
        assert!((0.0..1.0).contains(&momentum), "Muon takes a momentum from 0 to below 1, not {momentum}");
        assert!(weight_decay >= 0.0, "Muon takes a weight decay of 0 or more, not {weight_decay}");
        let mut distinct = handles(parameters);
        distinct.sort_unstable();
        distinct.dedup();
        let (matrices, others): (Vec<_>, Vec<_>) =
            distinct.into_iter().map(Variable).partition(|parameter| parameter.read().shape().dims.len() >= 2);
        let adam = || Self::adam(&format!("{name}.adam"), &others, [0.9, 0.999], epsilon, weight_decay);
        if matrices.is_empty() {
            return adam();
        }
        let (descent, adam) = (Self::sgd(name, &matrices, 0.0), (!others.is_empty()).then(adam));
        let with_velocity = |(index, &matrix): (usize, &Variable)| {
            let dims = matrix.read().shape().dims;
            (matrix, Variable::progress(&format!("{name}.momentum.{index}"), &dims, Init::Fill(0.0)))
        };
        let (matrices, others) =
            (matrices.iter().enumerate().map(with_velocity).collect(), adam.map(|adam| (others, adam)));
        Self(Method::Muon(Box::leak(Box::new(Muon { matrices, descent, others, momentum, weight_decay }))))
    }

    /// The names that [`Optimizer::named`] takes, for an option's choices.
    pub const NAMES: [&str; 5] = ["adam", "adamw", "rmsprop", "sgd", "muon"];

    /// An optimiser with the settings usual in RL: ε 1e-5, AdamW's decay 0.01, RMSprop's 0.99, SGD's momentum 0.9, and
    /// Muon's momentum 0.95.
    #[track_caller]
    pub fn named(name: &str, parameters: &[Variable]) -> Self {
        match name {
            "adam" => Self::adam(name, parameters, [0.9, 0.999], 1e-5, 0.0),
            "adamw" => Self::adam(name, parameters, [0.9, 0.999], 1e-5, 0.01),
            "rmsprop" => Self::rmsprop(name, parameters, 0.99, 1e-5, 0.0),
            "sgd" => Self::sgd(name, parameters, 0.9),
            "muon" => Self::muon(name, parameters, 0.95, 1e-5, 0.0),
            _ => panic!("there is no optimiser `{name}`"),
        }
    }

    /// Makes a program take one step. Returns the gradient's norm before clipping.
    #[track_caller]
    pub fn minimize(self, program: Program, step: OptimizerStep) -> Tensor {
        let [max_norm, gate] = [step.max_norm, step.gate].map(|operand| operand.map(|x| x.0));
        match self.0 {
            Method::Host(handle) => {
                recorded(optimizers::minimize(program.0, handle, step.loss.0, step.rate.0, max_norm, gate))
            }
            Method::Muon(muon) => muon.minimize(program, step),
        }
    }
}

fn handles(variables: &[Variable]) -> Vec<u32> {
    variables.iter().map(|variable| variable.0).collect()
}

/// What Muon keeps between steps.
#[derive(Debug)]
struct Muon {
    /// Each parameter that has two or more axes, with its momentum.
    matrices: Vec<(Variable, Variable)>,
    /// Plain gradient descent, which moves the matrices against the directions that are worked out here.
    descent: Optimizer,
    /// The other parameters, if there are any, and the AdamW that trains them.
    others: Option<(Vec<Variable>, Optimizer)>,
    momentum: f64,
    weight_decay: f64,
}

impl Muon {
    #[track_caller]
    fn minimize(&self, program: Program, OptimizerStep { loss, rate, max_norm, gate }: OptimizerStep) -> Tensor {
        let others = self.others.iter().flat_map(|(others, _)| others);
        let all = self.matrices.iter().map(|(matrix, _)| matrix).chain(others);
        let gradients = Vec::from_iter(all.map(|parameter| (*parameter, loss.grad(parameter.read()))));
        let norm = gradients.iter().fold(Tensor::from(0.0), |sum, &(_, x)| sum + total(x.square())).sqrt();
        let clip = max_norm.map_or(1.0.into(), |max_norm| (max_norm / (norm + 1e-6)).min(1.0));
        let applies = total(gate.unwrap_or(1.0.into())).select((total(loss) + norm).is_finite(), 0.0);

        // A sum of products with fixed directions has those directions as its gradient, and the loss's value makes it
        // fail to be finite when the loss does. So the host's optimisers can take the step, or count it as skipped.
        let step = |directions: Vec<(Variable, Tensor)>, gate| {
            let term = |(parameter, direction): (Variable, Tensor)| total(parameter.read() * direction.detach());
            let loss = directions.into_iter().map(term).fold((total(loss) + norm).detach(), |sum, term| sum + term);
            OptimizerStep { loss, rate, max_norm: None, gate }
        };
        let mut directions = Vec::new();
        for (&(matrix, velocity), &(_, gradient)) in self.matrices.iter().zip(&gradients) {
            let next = self.momentum * velocity.read() + clip * gradient + ROUNDING - ROUNDING;
            program.assign(velocity, applies.select(next, velocity.read()));
            let direction = orthogonalize(clip * gradient + self.momentum * next);
            directions.push((matrix, direction + self.weight_decay * matrix.read()));
        }
        self.descent.minimize(program, step(directions, gate));
        if let Some((_, adam)) = self.others {
            let clipped = gradients[self.matrices.len()..].iter().map(|&(other, gradient)| (other, clip * gradient));
            adam.minimize(program, step(clipped.collect(), Some(applies)));
        }
        norm
    }
}

/// The sum of all the values of a tensor that has no batch.
fn total(x: Tensor) -> Tensor {
    x.flatten().sum_along(0)
}

/// Brings the singular values of a matrix, whose columns are the last axis, close to each other, by Newton-Schulz iteration.
fn orthogonalize(direction: Tensor) -> Tensor {
    let ([a, b, c], dims) = (NEWTON_SCHULZ, direction.shape().dims);
    let columns = dims[dims.len() - 1];
    let rows = dims.iter().product::<u32>() / columns;
    // The Gram matrix is smaller along the shorter side.
    let wide = |x: Tensor| if rows > columns { x.transpose(0, 1) } else { x };
    let mut x = wide(direction.reshape(&[rows, columns])) / total(direction.square()).sqrt().max(1e-7);
    for _ in 0..NEWTON_SCHULZ_ROUNDS {
        let gram = x.matmul(x.transpose(0, 1));
        x = a * x + (b * gram + c * gram.matmul(gram)).matmul(x);
    }
    MUON_STEP_SIZE * f64::from(rows.max(columns)).sqrt() * wide(x).reshape(&dims)
}
