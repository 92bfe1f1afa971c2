//! Checks an adapter before it is trusted: it must compute a small gradient step as the CPU does.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::backend::Pass;
use crate::cpu::Team;
use crate::engine::{Device, Engine, Workload};
use crate::error::Result;
use crate::gpu::{Gpu, Variants};
use crate::graph::{Graph, Init, Method, Role, Step, View};
use crate::op::{Binary, Fold, Unary};
use crate::random::Key;
use crate::table::Dtype;

/// An odd number, so that the last tile of every product is partly empty.
const ROWS: usize = 21;
const IMAGE: [usize; 3] = [6, 6, 4];
/// A convolution and a wide layer, which are large enough for f16 and for a long sum in the gradient's norm, and then two
/// small layers.
const LARGE: [&[usize]; 4] = [&[3, 3, 4, 32], &[4 * 4 * 32, 40], &[40, 12], &[12, 3]];
/// A network that runs slice by slice in workgroup memory.
const SMALL: [&[usize]; 2] = [&[6 * 6 * 4, 12], &[12, 3]];
/// The error that is allowed in a variable's change, as a share of the largest change in that variable.
const F32_TOLERANCE: f32 = 2e-3;
const F16_TOLERANCE: f32 = 3e-2;

/// What the check of an adapter has found.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The adapter is right once the [`Variants`] with these names are switched off. The list is usually empty.
    RightWithout(Vec<String>),
    /// The adapter is wrong even with the portable kernels alone.
    Wrong,
}

impl Verdict {
    /// Checks the adapter at this index of [`adapters`](crate::adapters), with the variants that [`Gpu::open_with`] turns
    /// on. The second result is false if some variant met an error, such as a lack of memory, that may not come again.
    pub fn of(index: usize, half: bool) -> Result<(Self, bool)> {
        let (wanted, expected) = (Gpu::open_with(index, half)?.variants, step(&Device::Cpu(Team::new(1)))?);
        let mut is_lasting = true;
        let verdict = Self::sift(wanted, |variants| {
            // An error spoils a device for good, so each trial opens its own.
            let mut gpu = Gpu::open_with(index, half)?;
            gpu.variants = variants;
            match step(&Device::Gpu(Arc::new(gpu))) {
                Ok(found) => Ok(agrees(&found, &expected, if variants.half { F16_TOLERANCE } else { F32_TOLERANCE })),
                Err(error) if variants == Variants::default() => Err(error),
                Err(error) => {
                    tracing::debug!("the check with {variants:?} has failed: {error}");
                    is_lasting = false;
                    Ok(false)
                }
            }
        })?;
        Ok((verdict, is_lasting))
    }

    /// Tries all the wanted variants together. Only if that fails, it starts from the portable kernels and adds one
    /// variant at a time.
    fn sift(wanted: Variants, mut passes: impl FnMut(Variants) -> Result<bool>) -> Result<Self> {
        if passes(wanted)? {
            return Ok(Self::RightWithout(Vec::new()));
        }
        if !passes(Variants::default())? {
            return Ok(Self::Wrong);
        }
        let (names, mut faulty) = (wanted.names(), Vec::new());
        for (index, &name) in names.iter().enumerate() {
            let off = faulty.iter().map(String::as_str).chain(names[index + 1..].iter().copied());
            if !passes(off.fold(wanted, Variants::without))? {
                faulty.push(name.to_owned());
            }
        }
        Ok(Self::RightWithout(faulty))
    }
}

fn agrees(found: &[Vec<f32>], expected: &[Vec<f32>], tolerance: f32) -> bool {
    found.iter().zip(expected).all(|(found, expected)| {
        let largest = expected.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
        found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance * largest)
    })
}

/// The change of each variable in a gradient step of each network.
fn step(device: &Device) -> Result<Vec<Vec<f32>>> {
    Ok([step_of(device, &LARGE)?, step_of(device, &SMALL)?].concat())
}

fn step_of(device: &Device, layers: &[&[usize]]) -> Result<Vec<Vec<f32>>> {
    let g = &mut Graph::default();
    let (program, column) = (g.program("check", View::Steps(ROWS))?, g.declare("image", Dtype::F32, &IMAGE)?);
    let (mut x, mut parameters) = (g.read(program, "image")?, Vec::new());
    for (index, dims) in layers.iter().copied().enumerate() {
        let weight = g.variable(&format!("weight{index}"), Role::Parameter, dims, Init::Uniform(0.15))?;
        let bias = g.variable(&format!("bias{index}"), Role::Parameter, &dims[dims.len() - 1..], Init::Fill(0.1))?;
        parameters.extend([weight, bias]);
        let (weight, bias) = (g.info(weight)?.value, Some(g.info(bias)?.value));
        x = if dims.len() == 4 {
            g.conv2d(x, weight, bias, [1; 2], [0; 2])?
        } else {
            let row = g.reshape(x, &dims[..1])?;
            g.linear(row, weight, bias)?
        };
        x = g.unary(Unary::Tanh, x)?;
    }
    let squares = g.binary(Binary::Mul, x, x)?;
    let row_loss = g.reduce(Fold::Sum, squares, 0)?;
    let step = Step { loss: g.mean_batch(row_loss, None)?, rate: g.scalar(1.0)?, max_norm: None, gate: None };
    let descent = g.optimizer("descent", Method::Sgd { momentum: 0.0 }, &parameters)?;
    let norm = g.minimize(program, descent, step)?;

    // A driver with fast math must still pick the one action that a mask of −∞ leaves, and see that −∞ is not finite.
    let (mask, never) = (g.constant(&[3], vec![0.0, 1.0, 0.0])?, g.scalar(f32::NEG_INFINITY)?);
    let masked = g.select(mask, x, never)?;
    let (best, finite) = (g.argmax(masked)?, g.unary(Unary::Finite, masked)?);
    for (name, value) in [("norm", norm), ("best", best), ("finite", finite)] {
        let total = g.reduce_batch(Fold::Sum, value)?;
        let variable = g.variable(name, Role::Progress, &g.shape(total)?.dims, Init::Fill(0.0))?;
        g.assign(program, variable, total)?;
    }

    let workload = Workload { programs: &[program], time: 1, batch: ROWS, exploring: true, valid: None };
    let (mut engine, key) = (Engine::new(device, g, workload)?, Key::new(0));
    let before = g.initial_state(key);
    engine.write(0, &before)?;
    engine.table_mut().values::<f32>(column).iter_mut().zip(0..).for_each(|(value, index)| *value = key.normal(index));
    engine.upload()?;
    engine.run(program, Pass { key, shuffle: true, first_row: 0 })?;
    let after = engine.state()?;
    Ok(g.variables().iter().map(|info| info.range.clone().map(|at| after[at] - before[at]).collect()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_variants_that_give_wrong_results_are_switched_off() {
        let all = Variants { subgroups: true, half: true, cooperative: Some([16, 32]), fusion: true };
        let sift = |is_right: fn(Variants) -> bool| Verdict::sift(all, |variants| Ok(is_right(variants))).unwrap();
        let without = |names: &[&str]| Verdict::RightWithout(names.iter().map(ToString::to_string).collect());
        assert_eq!(sift(|_| true), without(&[]));
        assert_eq!(sift(|own| own.cooperative.is_none()), without(&["matrix units"]));
        assert_eq!(sift(|own| !own.subgroups && !own.half), without(&["subgroups", "f16"]));
        assert_eq!(sift(|_| false), Verdict::Wrong);
    }

    #[test]
    fn one_wrong_or_missing_value_fails_the_check() {
        let expected = step(&Device::Cpu(Team::new(1))).unwrap();
        assert!(agrees(&expected, &expected, F32_TOLERANCE));
        for wrong in [0.0, f32::NAN] {
            let mut found = expected.clone();
            *found[2].iter_mut().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap() = wrong;
            assert!(!agrees(&found, &expected, F16_TOLERANCE));
        }
    }
}
