//! Work past a device's limits is split or refused by name, never computed wrongly.

use sandlot_tensor::*;

use crate::rig::{Rig, assert_close, call, cpu, devices, gpu, gpu_with, total};

#[test]
fn a_sequence_longer_than_a_shader_may_loop_is_summed_to_its_end() -> Result<()> {
    let mut rig = Rig::new(View::Whole, 200_000, 1);
    let ones = rig.column(&[], vec![1.0; 200_000]).1;
    for reverse in [false, true] {
        let counts = rig.graph.accumulate(ones, ones, reverse)?;
        let shifted = rig.graph.shift(counts, reverse)?;
        rig.output(shifted);
    }
    for (_, device) in devices() {
        let outputs = rig.run(&device);
        assert!(outputs[0].iter().copied().eq((0..200_000).map(|step| step as f32)));
        assert!(outputs[1].iter().rev().eq(&outputs[0]));
    }
    Ok(())
}

#[test]
fn more_rows_than_one_dispatch_or_one_loop_holds_are_all_counted() -> Result<()> {
    const ROWS: usize = 65_535 * 64 + 1000;
    let mut rig = Rig::new(View::Steps(ROWS), 1, ROWS);
    let x = rig.column(&[1], (0..ROWS).map(|row| (row % 3) as f32).collect()).1;
    let g = &mut rig.graph;
    let weight = g.constant(&[1, 1], vec![1.0])?;
    let y = g.linear(x, weight, None)?;
    let sum = total(g, y)?;
    for output in [sum, g.grad(sum, weight)?] {
        rig.output(output);
    }
    let expected = (0..ROWS).map(|row| row % 3).sum::<usize>() as f32;
    for (_, device) in devices() {
        assert_eq!(rig.run(&device), [[expected]; 2]);
    }
    Ok(())
}

#[test]
fn a_row_longer_than_a_shader_may_loop_is_reduced_whole() -> Result<()> {
    let mut rig = Rig::new(View::Steps(3), 1, 3);
    let x = rig.column(&[100_000], vec![1.0; 300_000]).1;
    let sums = rig.graph.reduce(Fold::Sum, x, 0)?;
    rig.output(sums);
    assert_eq!(rig.run(&gpu()), [[100_000.0; 3]]);
    Ok(())
}

fn layer(inputs: usize, batch: usize) -> Rig {
    let mut rig = Rig::new(View::Steps(batch), 1, batch);
    let x = rig.column(&[inputs], vec![0.5; inputs * batch]).1;
    let weight = rig.graph.constant(&[inputs, 4], vec![1.0; inputs * 4]).unwrap();
    let y = rig.graph.linear(x, weight, None).unwrap();
    rig.output(y);
    rig
}

#[test]
fn a_layer_wider_than_a_shader_may_loop_is_summed_to_its_end() {
    assert_eq!(layer(70_000, 2).run(&gpu()), [[35_000.0; 8]]);
    assert_eq!(layer(70_000, 2).run(&gpu_with(|limits| limits.iterations = 1000)), [[35_000.0; 8]]);
}

#[test]
fn memory_is_spread_over_bindings_until_they_run_out() {
    let rig = layer(100, 10);
    assert_close(&rig.run(&gpu_with(|limits| limits.page_bytes = 4096))[0], &rig.run(&cpu(1))[0], 0.0, "paged");
    let error = rig.engine(&gpu_with(|limits| limits.page_bytes = 2048)).err().unwrap().to_string();
    assert!(error.contains("the column `in0` is 4000, past the limit of 2048"), "{error}");
    let error =
        rig.engine(&gpu_with(|limits| (limits.page_bytes, limits.pages) = (4096, 2))).err().unwrap().to_string();
    assert!(error.contains("the memory of `test`"), "{error}");
}

#[test]
fn a_graph_cannot_outgrow_its_limits() -> Result<()> {
    let g = &mut Graph::new(GraphLimits { nodes: 10, bytes: 4000, ..Default::default() });
    assert!(g.variable("big", Role::Parameter, &[1001], Init::Fill(0.0)).is_err());
    assert!(g.full(0.0, &Shape::new(Lead::None, [usize::MAX, 2])).is_err());
    let x = call!(g, unary(Unary::Exp, scalar(1.0)));
    let error = (0..10).try_fold(x, |x, _| g.unary(Unary::Neg, x)).unwrap_err().to_string();
    assert_eq!(error, "the number of operations in the graph is 11, past the limit of 10");
    Ok(())
}

#[test]
fn buffers_are_charged_to_a_budget_for_as_long_as_they_live() {
    let (rig, budget) = (layer(1000, 100), Budget::new(3_000_000));
    let mut gpu = Gpu::open(0).unwrap();
    gpu.budget = budget.clone();
    let device = Device::Gpu(gpu.into());
    let engine = rig.engine(&device).unwrap();
    assert!(budget.used() > 800_000);
    assert!(matches!(rig.engine(&device), Err(Error::OverBudget { budget: 3_000_000, .. })));
    drop(engine);
    assert_eq!(budget.used(), 0);
}

#[test]
fn an_allocation_that_the_device_refuses_is_an_error() -> Result<()> {
    let mut rig = Rig::new(View::Steps(1 << 20), 1, 1 << 20);
    rig.graph = Graph::new(GraphLimits { bytes: usize::MAX, ..Default::default() });
    rig.program = rig.graph.program("test", View::Steps(1 << 20))?;
    let x = rig.column(&[1], vec![0.0; 1 << 20]).1;
    let g = &mut rig.graph;
    let wide = call!(g, linear(x, constant(&[1, 1 << 22], vec![0.0; 1 << 22]), None));
    let sum = total(g, wide)?;
    rig.output(sum);
    let error = rig.engine(&gpu_with(|limits| limits.page_bytes = 1 << 50)).err().unwrap().to_string();
    assert!(error.starts_with("GPU ") && error.contains("cannot allocate"), "{error}");
    Ok(())
}
