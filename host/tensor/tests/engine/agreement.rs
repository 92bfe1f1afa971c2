//! Random graphs over odd shapes give the same values and gradients on both back ends.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use sandlot_tensor::Binary::*;
use sandlot_tensor::Unary::*;
use sandlot_tensor::random::Key;
use sandlot_tensor::*;

use crate::rig::{Rig, assert_close, call, cpu, gpu, gpu_with, gpus, pass, plain_gpu, total};

const SIZES: [usize; 8] = [1, 2, 3, 5, 8, 9, 16, 33];

/// An operation, and numbers from which it picks its operands and settings.
type Choice = (usize, [usize; 3]);

fn input(rig: &mut Rig, inputs: &mut Vec<Tensor>, lead: Lead, dims: &[usize]) -> Tensor {
    let (shape, key) = (Shape::new(lead, dims), Key::new(inputs.len() as u64));
    inputs.push(rig.input(&shape, (0..rig.len(&shape) as u32).map(|i| key.normal(i)).collect()));
    inputs[inputs.len() - 1]
}

/// Only smooth operations, so that a difference in the last digit cannot tip a comparison.
fn grow(rig: &mut Rig, inputs: &mut Vec<Tensor>, pool: &[Tensor], (operation, [p, q, r]): Choice) -> Result<Tensor> {
    let (x, y) = (pool[pool.len() - 1 - p % pool.len().min(3)], pool[q % pool.len()]);
    let dims = rig.graph.shape(x)?.dims;
    let (last, size) = (dims.last().copied().unwrap_or(1), SIZES[r % SIZES.len()]);
    let axis = r % dims.len().max(1);
    let mut new = |lead: Lead, dims: &[usize]| input(rig, inputs, lead, dims);
    let extra = match operation {
        0 | 1 => vec![new(Lead::None, &[last, size]), new(Lead::None, &[size])],
        2 => vec![new([Lead::None, Lead::Batch, Lead::Steps][q % 3], &[size % 4 + 1, 1])],
        3 => vec![new(Lead::None, &[q % 3 + 1, p % 2 + 1, 1, size])],
        4 => vec![new(Lead::None, &[last, last])],
        _ => Vec::new(),
    };
    let g = &mut rig.graph;
    Ok(match operation {
        0 | 1 => call!(g, unary(Tanh, linear(x, extra[0], { Some(extra[1]) }))),
        2 => g.binary(Mul, x, extra[0])?,
        3 => call!(
            g,
            conv2d(
                reshape(x, &[dims.iter().product::<usize>() / last, last, 1]),
                extra[0],
                None,
                [r % 2 + 1, p % 3 + 1],
                [q % 3, 0]
            )
        ),
        4 if !dims.is_empty() => {
            let start = g.last(x)?;
            let step = g.begin_scan(&[x], &[start], r % 2 == 0)?;
            let next = call!(g, unary(Sigmoid, binary(Add, step.inputs[0], linear(step.carries[0], extra[0], None))));
            g.end_scan(&[next], &[next])?[0]
        }
        5 => g.unary([Neg, Tanh, Sigmoid, Softplus][r % 4], x)?,
        6 | 7 => g.binary([Add, Sub, Mul][r % 3], x, y)?,
        8 => g.mean_along(x, axis as i32)?,
        9 => g.slice(x, axis as i32, q % 2, dims.get(axis).map_or(1, |len| len.div_ceil(2)))?,
        10 => call!(g, concat(&[x, g.unary(Tanh, x)?, x], axis as i32)),
        11 => g.permute(x, &(0..dims.len()).map(|i| (i + 1) % dims.len()).collect::<Vec<_>>())?,
        12 => call!(g, binary(Sub, x, mean_batch(x, None))),
        13 => call!(g, accumulate(x, unary(Sigmoid, x), r % 2 == 0)),
        14 => g.shift(x, r % 2 == 0)?,
        15 => call!(g, binary(Add, x, last(y))),
        16 => g.log_softmax(x)?,
        17 => call!(g, binary(Mul, x, uniform(&g.shape(x)?))),
        _ => g.sum_time(x)?,
    })
}

fn random_program(time: usize, batch: usize, dims: &[usize], choices: &[Choice]) -> Result<Rig> {
    let (mut rig, mut inputs) = (Rig::new(View::Whole, time, batch), Vec::new());
    let mut pool = vec![input(&mut rig, &mut inputs, Lead::Steps, dims)];
    for &choice in choices {
        // A choice that does not fit its operands is refused, and passed over.
        let grown = grow(&mut rig, &mut inputs, &pool, choice).ok();
        pool.extend(grown.filter(|&x| rig.graph.shape(x).unwrap().width() < 600));
    }
    let mut loss = rig.graph.scalar(0.0)?;
    for &x in pool.iter().rev().take(3) {
        let g = &mut rig.graph;
        let bounded = g.unary(Sigmoid, x)?;
        loss = call!(g, binary(Add, loss, { total(g, bounded)? }));
        rig.output(x);
    }
    for input in inputs {
        let gradient = rig.graph.grad(loss, input)?;
        rig.output(gradient);
    }
    Ok(rig)
}

fn programs() -> impl Strategy<Value = (usize, usize, Vec<usize>, Vec<Choice>)> {
    let dims = prop::collection::vec(prop::sample::select(&SIZES[..7]), 0..3);
    (
        1..5usize,
        prop::sample::select(vec![1, 3, 16, 17, 70, 131]),
        dims,
        prop::collection::vec((0..19usize, [0..99usize, 0..99, 0..99]), 2..10),
    )
}

fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 50, ..Config::default() }
}

fn assert_agree(rig: &Rig, gpu: &Device) {
    for (index, (gpu, cpu)) in rig.run(gpu).iter().zip(rig.run(&cpu(2))).enumerate() {
        assert_close(gpu, &cpu, 5e-4, &format!("output {index}"));
    }
}

/// The CPU reads wide rows in blocks, and cuts long sums into pieces. The last slice here is a short one.
#[test]
fn a_step_on_wide_layers_agrees() -> Result<()> {
    let (mut rig, mut inputs) = (Rig::new(View::Steps(150), 1, 150), Vec::new());
    let mut x = input(&mut rig, &mut inputs, Lead::Steps, &[301]);
    let (g, mut parameters) = (&mut rig.graph, Vec::new());
    for (index, dims) in [[301, 272], [272, 160], [160, 3]].iter().enumerate() {
        let weight = g.variable(&format!("weight{index}"), Role::Parameter, dims, Init::Uniform(0.1))?;
        let bias = g.variable(&format!("bias{index}"), Role::Parameter, &dims[1..], Init::Uniform(0.1))?;
        x = call!(g, unary(Tanh, linear(x, g.info(weight)?.value, { Some(g.info(bias)?.value) })));
        parameters.extend([weight, bias]);
    }
    let step = Step { loss: total(g, x)?, rate: g.scalar(1e-4)?, max_norm: None, gate: None };
    let sgd = g.optimizer("sgd", Method::Sgd { momentum: 0.0 }, &parameters)?;
    let norm = g.minimize(rig.program, sgd, step)?;
    let velocity = g.info(g.find_variable("sgd.velocity.0").unwrap())?.value;
    [norm, velocity].into_iter().for_each(|x| rig.output(x));

    // The second pass gives out the velocity that the first has left, which is that pass's gradient.
    let [alone, shared, other] = [cpu(1), cpu(3), gpu()].map(|device| rig.run_passes(&device, &[pass(); 2]));
    assert_eq!(alone, shared);
    assert!(alone[1].iter().all(|&gradient| gradient != 0.0));
    other.iter().zip(&alone).for_each(|(gpu, cpu)| assert_close(gpu, cpu, 1e-4, "a wide layer"));
    Ok(())
}

proptest! {
    #![proptest_config(config(24))]

    #[test]
    fn the_back_ends_agree((time, batch, dims, choices) in programs()) {
        let rig = random_program(time, batch, &dims, &choices).unwrap();
        [gpu(), plain_gpu()].iter().for_each(|device| assert_agree(&rig, device));
    }

    #[test]
    fn the_thread_count_changes_no_bit((time, batch, dims, choices) in programs()) {
        let rig = random_program(time, batch, &dims, &choices).unwrap();
        prop_assert_eq!(rig.run(&cpu(1)), rig.run(&cpu(3)));
    }
}

proptest! {
    #![proptest_config(config(6))]

    #[test]
    fn work_split_to_fit_a_small_device_agrees_too((time, batch, dims, choices) in programs()) {
        let small = gpu_with(|limits| (limits.workgroups, limits.page_bytes, limits.iterations) = (80, 1 << 21, 170));
        assert_agree(&random_program(time, batch, &dims, &choices).unwrap(), &small);
    }
}

proptest! {
    #![proptest_config(config(10))]

    #[test]
    fn several_devices_agree_too((time, batch, dims, choices) in programs(), lengths in prop::array::uniform7(0..5usize)) {
        let mut rig = random_program(time, batch, &dims, &choices).unwrap();
        let real = (0..time * batch).map(|row| f32::from(row / batch < lengths[row % batch % 7]));
        rig.valid = Some(rig.column(&[], real.collect()).0);
        assert_agree(&rig, &gpus(2 + time % 2));
    }
}
