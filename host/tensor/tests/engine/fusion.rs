//! Running many steps in one dispatch changes the number of dispatches, and no result beyond rounding.

use sandlot_tensor::random::Key;
use sandlot_tensor::*;

use crate::rig::{Rig, assert_close, call, cpu, gpu, gpu_with, pass, plain_gpu};

/// A step of descent on a small network over sequences. Its hidden values are centred over the batch, so they cross from
/// one phase to the next, and its outputs are summed over time.
fn network(time: usize, batch: usize) -> Result<Rig> {
    let mut rig = Rig::new(View::Whole, time, batch);
    let mut x = rig.column(&[5], (0..(time * batch * 5) as u32).map(|i| Key::new(0).normal(i)).collect()).1;
    let (g, mut parameters) = (&mut rig.graph, Vec::new());
    for (index, dims) in [[5, 33], [33, 18], [18, 3]].iter().enumerate() {
        let weight = g.variable(&format!("weight{index}"), Role::Parameter, dims, Init::Orthogonal(1.0))?;
        let bias = g.variable(&format!("bias{index}"), Role::Parameter, &dims[1..], Init::Fill(0.1))?;
        parameters.extend([weight, bias]);
        let (weight, bias) = (g.info(weight)?.value, Some(g.info(bias)?.value));
        x = call!(g, unary(Unary::Tanh, linear(x, weight, bias)));
        if index == 0 {
            x = call!(g, binary(Binary::Sub, x, mean_batch(x, None)));
        }
    }
    let decay = call!(g, unary(Unary::Sigmoid, x));
    let sums = g.accumulate(x, decay, true)?;
    let loss = call!(g, mean_batch(mean_along(binary(Binary::Mul, sums, sums), 0), None));
    let descent = g.optimizer("descent", Method::Sgd { momentum: 0.0 }, &parameters)?;
    let step = Step { loss, rate: g.scalar(1.0)?, max_norm: Some(g.scalar(0.5)?), gate: None };
    let (norm, greatest) = (g.minimize(rig.program, descent, step)?, g.reduce_batch(Fold::Max, sums)?);
    [norm, greatest, sums].into_iter().for_each(|output| rig.output(output));
    Ok(rig)
}

/// The state and the outputs after the step, and the number of its dispatches.
fn step_on(rig: &Rig, device: &Device) -> Result<(Vec<f32>, usize)> {
    let mut engine = rig.engine(device)?;
    engine.run(rig.program, pass())?;
    Ok(([engine.state()?, rig.run(device).concat()].concat(), engine.dispatches(rig.program)?))
}

#[test]
fn a_small_networks_step_takes_a_third_of_the_dispatches_whatever_its_slices() -> Result<()> {
    // One partly empty slice; a last slice with one sequence; and more slices than workgroups.
    for (time, batch) in [(1, 3), (3, 49), (1, 4500)] {
        let (rig, what) = (network(time, batch)?, format!("{time} steps of {batch}"));
        let (expected, _) = step_on(&rig, &cpu(1))?;
        let (plain, many) = step_on(&rig, &plain_gpu())?;
        let (fused, few) = step_on(&rig, &gpu())?;
        assert_close(&plain, &expected, 1e-5, &what);
        assert_close(&fused, &expected, 1e-5, &what);
        assert!(3 * few <= many, "{what}: {few} of {many}");
    }
    Ok(())
}

#[test]
fn what_does_not_fit_a_workgroup_is_split_or_runs_step_by_step() -> Result<()> {
    let rig = network(1, 4500)?;
    let (expected, fewest) = step_on(&rig, &gpu())?;
    let mut counts = Vec::new();
    for (workgroup_words, iterations) in [(1024, 60_000), (128, 60_000), (8192, 300), (8192, 170)] {
        let device = gpu_with(|limits| *limits = GpuLimits { workgroup_words, iterations, ..*limits });
        let (found, count) = step_on(&rig, &device)?;
        assert_close(&found, &expected, 1e-5, &format!("{workgroup_words} words, {iterations} iterations"));
        counts.push(count);
    }
    assert!(counts[1..].iter().all(|&count| count > fewest), "{counts:?} against {fewest}");
    Ok(())
}
