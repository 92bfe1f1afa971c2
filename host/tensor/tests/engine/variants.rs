//! Every way to compute a large network's gradient step gives the same one.

use std::io::Write;
use std::sync::Arc;

use sandlot_tensor::random::Key;
use sandlot_tensor::*;

use crate::rig::{Rig, assert_close, call, cpu, open, pass};

const BATCH: usize = 37;
/// Large enough for the CPU to cut each of its products into pieces, and for a GPU to find the norm in stages.
const LAYERS: [&[usize]; 4] = [&[3, 3, 5, 32], &[3, 3, 32, 48], &[7 * 7 * 48, 40], &[40, 3]];

/// A step of plain descent. The gradient's norm is the last of its state.
fn network() -> Result<(Rig, Vec<Variable>)> {
    let mut rig = Rig::new(View::Steps(BATCH), 1, BATCH);
    let mut x = rig.column(&[15, 15, 5], (0..BATCH as u32 * 15 * 15 * 5).map(|i| Key::new(0).normal(i)).collect()).1;
    let (g, mut parameters) = (&mut rig.graph, Vec::new());
    for (index, dims) in LAYERS.into_iter().enumerate() {
        let weight = g.variable(&format!("weight{index}"), Role::Parameter, dims, Init::Orthogonal(1.0))?;
        let bias = g.variable(&format!("bias{index}"), Role::Parameter, &dims[dims.len() - 1..], Init::Fill(0.1))?;
        parameters.extend([weight, bias]);
        let (weight, bias) = (g.info(weight)?.value, Some(g.info(bias)?.value));
        x = match index {
            0 | 1 => call!(g, unary(Unary::Tanh, conv2d(x, weight, bias, [index + 1; 2], [index; 2]))),
            2 => call!(g, unary(Unary::Tanh, linear(reshape(x, &dims[..1]), weight, bias))),
            _ => g.linear(x, weight, bias)?,
        };
    }
    let loss = call!(g, mean_batch(mean_along(binary(Binary::Mul, x, x), 0), None));
    let descent = g.optimizer("descent", Method::Sgd { momentum: 0.0 }, &parameters)?;
    let step = Step { loss, rate: g.scalar(1.0)?, max_norm: None, gate: None };
    let norm = g.minimize(rig.program, descent, step)?;
    rig.output(norm);
    Ok((rig, parameters))
}

/// How far the step moves each parameter, and last the gradient's norm.
fn step_on(device: &Device) -> Vec<Vec<f32>> {
    let (rig, parameters) = network().unwrap();
    let mut engine = rig.engine(device).unwrap();
    let before = engine.state().unwrap();
    engine.run(rig.program, pass()).unwrap();
    let after = engine.state().unwrap();
    let change =
        |&own: &Variable| rig.graph.info(own).unwrap().range.clone().map(|at| after[at] - before[at]).collect();
    parameters.iter().map(change).chain([after[after.len() - 1..].to_vec()]).collect()
}

fn gpu(half: bool, change: impl FnOnce(&mut Gpu)) -> Device {
    let mut gpu = open(half);
    change(&mut gpu);
    Device::Gpu(Arc::new(gpu))
}

/// Relative to the largest change in each parameter.
fn assert_near(actual: &[Vec<f32>], expected: &[Vec<f32>], tolerance: f32, what: &str) {
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let largest = expected.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
        assert!(largest > 1e-3);
        assert_close(actual, expected, tolerance * largest.min(1.0), &format!("{what}, parameter {index}"));
    }
}

#[test]
fn neither_threads_nor_tiles_change_a_bit() {
    let (on_cpu, on_gpu) = (step_on(&cpu(1)), step_on(&gpu(false, |gpu| gpu.tiles = Tiles::Fixed(0))));
    assert!(step_on(&cpu(3)) == on_cpu);
    assert_near(&on_gpu, &on_cpu, 1e-4, "the GPU");
    for tile in 1..Tiles::COUNT {
        assert!(step_on(&gpu(false, |gpu| gpu.tiles = Tiles::Fixed(tile))) == on_gpu, "tile {tile}");
    }
    for name in ["subgroups", "fusion"] {
        let without = step_on(&gpu(false, |gpu| gpu.variants = gpu.variants.without(name)));
        assert_near(&without, &on_cpu, 1e-4, &format!("without {name}"));
    }
}

#[test]
fn f16_is_close_with_or_without_matrix_units_or_else_refused() {
    let (offered, exact) = (adapters()[0].variants, step_on(&cpu(2)));
    // The test harness hides what `println!` prints in a test that passes.
    for (name, _) in offered.all().filter(|(_, is_offered)| !is_offered) {
        writeln!(std::io::stderr(), "skipped: the kernels for `{name}`, which {} lacks", adapters()[0].name).unwrap();
    }
    if !offered.half {
        return assert!(Gpu::open_with(0, true).err().unwrap().to_string().contains("cannot compute in f16"));
    }
    for units in [None].into_iter().chain(offered.cooperative.map(Some)) {
        let rounded = step_on(&gpu(true, |gpu| gpu.variants.cooperative = units));
        assert_near(&rounded, &exact, 1e-2, &format!("f16, with the units {units:?}"));
        assert!(rounded[4].iter().zip(&exact[4]).any(|(a, b)| (a - b).abs() > 1e-6), "nothing was rounded");
    }
}

#[test]
fn a_large_products_tile_is_timed_once_and_a_damaged_record_costs_only_time() -> Result<()> {
    let (mut rig, folder) = (Rig::new(View::Steps(512), 1, 512), tempfile::tempdir().unwrap());
    let x = rig.column(&[512], vec![0.5; 512 * 512]).1;
    let g = &mut rig.graph;
    let y = call!(g, linear(x, constant(&[512, 512], vec![0.25; 512 * 512]), None));
    rig.output(y);
    let pipelines = || {
        let device = gpu(false, |gpu| gpu.tiles = Tiles::Tuned(Some(folder.path().into())));
        assert!(rig.run(&device)[0].iter().all(|&y| y == 64.0));
        let Device::Gpu(gpu) = device else { unreachable!() };
        gpu.counts().objects
    };
    let (timed, kept) = (pipelines(), pipelines());
    assert_eq!(timed - kept, Tiles::COUNT as u64 - 1);
    folder.path().read_dir().unwrap().for_each(|file| std::fs::write(file.unwrap().path(), "77").unwrap());
    assert_eq!(pipelines(), timed);
    Ok(())
}

#[test]
fn reading_behind_gives_the_values_of_the_call_before_whatever_is_read_between() -> Result<()> {
    let mut rig = Rig::new(View::Steps(1), 1, 1);
    let g = &mut rig.graph;
    let count = g.variable("count", Role::Progress, &[], Init::Fill(0.0))?;
    let more = call!(g, binary(Binary::Add, { g.info(count)?.value }, scalar(1.0)));
    g.assign(rig.program, count, more)?;
    let (mut engine, place, mut values) =
        (rig.engine(&gpu(false, |_| ()))?, [rig.graph.info(count)?.range.clone()], Vec::new());
    for (runs, expected) in [(1.0, &[][..]), (2.0, &[1.0]), (3.0, &[2.0])] {
        engine.run(rig.program, pass())?;
        if runs == 3.0 {
            engine.read(&place, &mut values)?;
            assert_eq!(values, [runs]);
        }
        assert!(engine.read_behind(&place, &mut values)? && values == expected, "{values:?}");
    }
    engine.catch_up(&mut values)?;
    assert_eq!(values, [3.0]);
    Ok(())
}
