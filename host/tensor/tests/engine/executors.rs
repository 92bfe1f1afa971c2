//! Random graphs of indexing, pooling, loops and the other operations that are not smooth agree on every executor.
//!
//! Their values are small integers, so every executor computes them exactly and meets the same ties.

use sandlot_tensor::Binary::*;
use sandlot_tensor::Unary::{Abs, BitCount, Relu};
use sandlot_tensor::random::Key;
use sandlot_tensor::*;

use crate::exports::on_every_executor;
use crate::rig::{Rig, assert_close, call, cpu, gpu, gpu_with, gpus, total};

const SIZES: [usize; 7] = [1, 2, 3, 4, 5, 9, 17];

/// Grows one random program.
struct Grower {
    rig: Rig,
    key: Key,
    draws: u32,
    /// The tensors that a gradient can be taken at.
    inputs: Vec<Tensor>,
}

impl Grower {
    fn below(&mut self, bound: usize) -> usize {
        self.draws += 1;
        (self.key.uniform(self.draws, 0) * bound as f32) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A new column or constant, whose values `value` draws.
    fn filled(&mut self, is_batched: bool, dims: &[usize], value: impl Fn(&mut Self) -> f32) -> Result<Tensor> {
        let len = dims.iter().product::<usize>() * if is_batched { self.rig.batch } else { 1 };
        let values = (0..len).map(|_| value(self)).collect();
        if is_batched { Ok(self.rig.column(dims, values).1) } else { self.rig.graph.constant(dims, values) }
    }

    fn input(&mut self, is_batched: bool, dims: &[usize]) -> Result<Tensor> {
        let input = self.filled(is_batched, dims, |grower| grower.below(7) as f32 - 3.0)?;
        self.inputs.push(input);
        Ok(input)
    }

    fn any_input(&mut self, dims: &[usize]) -> Result<Tensor> {
        let is_batched = self.pick(&[true, false]);
        self.input(is_batched, dims)
    }

    /// Indices into an axis of `len`, some of them bad. They move with `shift`.
    fn indices(&mut self, dims: &[usize], len: usize, shift: Tensor) -> Result<Tensor> {
        let is_batched = self.pick(&[true, true, false]);
        let bad = |grower: &mut Self| grower.pick(&[-1.0, len as f32, 0.5, 3e9, f32::INFINITY]);
        let fixed =
            self.filled(
                is_batched,
                dims,
                |grower| if grower.below(5) == 0 { bad(grower) } else { grower.below(len) as f32 },
            )?;
        self.rig.graph.binary(Sub, fixed, shift)
    }

    /// Applies a random operation to `x`. It fails if the operation does not fit.
    fn grow(&mut self, x: Tensor, round: Tensor, depth: usize) -> Result<Tensor> {
        let dims = self.rig.graph.shape(x)?.dims;
        let (width, last) = (dims.iter().product::<usize>(), dims.last().copied().unwrap_or(1));
        let (position, size, [p, q]) =
            (self.below(dims.len().max(1)), self.pick(&SIZES), [self.below(3), self.below(3)]);
        let (axis, len) = (position as i32, dims.get(position).copied().unwrap_or(1));
        let image = if dims.len() == 3 { dims.clone() } else { vec![width / last, last, 1] };
        let y = match self.below(13) {
            0 | 1 => self.scatter(x, round)?,
            2 => {
                let index = self.indices(&[size, 2][..p], len, round)?;
                self.rig.graph.index_select(x, axis, index)?
            }
            3 => {
                let index = self.along(&dims, position, round)?;
                self.rig.graph.gather(x, axis, index)?
            }
            4 => {
                let (table, g) = (self.input(false, &[5, size])?, &mut self.rig.graph);
                g.embedding(table, x)?
            }
            5 => {
                let stack = &dims[..dims.len().saturating_sub(2) * (q % 2)];
                let other =
                    self.any_input(&[stack, &[last, size][..1 + usize::from(p > 0 || !stack.is_empty())]].concat())?;
                self.rig.graph.matmul(x, other)?
            }
            6 => {
                let (a, b, g) =
                    (self.any_input(&[p + 2, 9])?, self.input(false, &[9, width / last])?, &mut self.rig.graph);
                call!(g, matmul(matmul(a, b), reshape(x, &[width / last, last])))
            }
            7 => self.rig.graph.top_k(x, size.min(last))?[p % 2],
            8 => {
                let g = &mut self.rig.graph;
                let x = g.reshape(x, &image)?;
                if size < 4 {
                    g.avg_pool2d(x, [2; 2], [p + 1, 1], [1, q % 2])?
                } else {
                    g.max_pool2d(x, [3, 2], [p + 1, q + 1], [1; 2])?
                }
            }
            9 => {
                let (weight, g) = (self.input(false, &[p + 1, 2, q + 1, image[2]])?, &mut self.rig.graph);
                call!(g, conv_transpose2d(reshape(x, &image), weight, None, [q + 1, 1], [p / 2, 0], [q / 2, 0]))
            }
            10 => {
                let padding = self.pick(&[Padding::Value(2.0), Padding::Edge, Padding::Reflect, Padding::Wrap]);
                self.rig.graph.pad(x, axis, p, size, padding)?
            }
            11 if depth < 2 => self.repeat(x, depth)?,
            _ => self.elementwise(x)?,
        };
        // Keeps the values small integers, and passes the gradient on unchanged.
        let g = &mut self.rig.graph;
        Ok(call!(g, binary(Sub, binary(Remainder, y, scalar(11.0)), binary(Remainder, detach(y), scalar(1.0)))))
    }

    fn elementwise(&mut self, x: Tensor) -> Result<Tensor> {
        let dims = self.rig.graph.shape(x)?.dims;
        let (other, choice) = (self.any_input(&dims)?, self.below(12));
        let g = &mut self.rig.graph;
        let positive = call!(g, binary(Add, unary(Abs, other), scalar(1.0)));
        Ok(match choice {
            0 => call!(g, unary(BitCount, binary(Sub, x, other))),
            1 => call!(g, unary(Relu, binary(Mul, x, other))),
            2..6 => g.binary([FloorDiv, Remainder, ShiftLeft, ShiftRight][choice - 2], x, positive)?,
            _ => g.binary([Min, Max, BitAnd, BitOr, BitXor, WrappingMul][choice - 6], x, other)?,
        })
    }

    /// Indices for a gather or a scatter along an axis, some of whose other axes are broadcast.
    fn along(&mut self, dims: &[usize], position: usize, round: Tensor) -> Result<Tensor> {
        let own =
            |(i, &len): (usize, &usize)| if i == position { self.pick(&SIZES) } else { self.pick(&[len, len, 1]) };
        let own = Vec::from_iter(dims.iter().enumerate().map(own));
        self.indices(&own, dims.get(position).copied().unwrap_or(1), round)
    }

    fn scatter(&mut self, x: Tensor, round: Tensor) -> Result<Tensor> {
        let (dims, update) = (self.rig.graph.shape(x)?.dims, self.pick(&[Update::Add, Update::Replace]));
        let (position, is_whole) = (self.below(dims.len().max(1)), self.pick(&[true, false]));
        let index = if is_whole {
            self.indices(&[3], dims.get(position).copied().unwrap_or(1), round)?
        } else {
            self.along(&dims, position, round)?
        };
        let (g, axis) = (&mut self.rig.graph, position as i32);
        let old = if is_whole { g.index_select(x, axis, index)? } else { g.gather(x, axis, index)? };
        let dims = g.shape(old)?.dims;
        let (new, g) = (self.any_input(&dims)?, &mut self.rig.graph);
        let values = g.binary(Sub, new, old)?;
        if is_whole { g.index_put(x, axis, index, values, update) } else { g.scatter(x, axis, index, values, update) }
    }

    /// A loop with three carries. One is scattered to, one is grown from another, and they may change places.
    fn repeat(&mut self, x: Tensor, depth: usize) -> Result<Tensor> {
        let (shape, count) = (self.rig.graph.shape(x)?, self.below(4));
        let other = self.input(true, &shape.dims)?;
        let LoopBody { round, carries } = self.rig.graph.begin_loop(count, &[x, other, x])?;
        let scattered = self.scatter(carries[0], round).unwrap_or(carries[0]);
        let source = self.pick(&[scattered, carries[0], carries[1], x]);
        let inner = if depth == 0 && self.pick(&[true, false]) { self.repeat(source, 1)? } else { source };
        let grown = self.grow(inner, round, depth + 1).unwrap_or(inner);
        let (order, stops, is_detached) = (self.below(4), self.pick(&[true, false]), self.pick(&[true, true, false]));
        let g = &mut self.rig.graph;
        let sum = call!(g, reduce(Fold::Sum, reshape(grown, &[g.shape(grown)?.width()]), 0));
        let mixed = call!(g, binary(Remainder, binary(Add, carries[1], sum), scalar(7.0)));
        let next = [
            [scattered, mixed, carries[2]],
            [scattered, carries[2], mixed],
            [mixed, scattered, carries[1]],
            [inner, mixed, carries[0]],
        ];
        let until = call!(g, binary(Less, binary(Remainder, sum, scalar(3.0)), scalar(1.0)));
        let results = g.end_loop(&next[order], stops.then_some(until))?;
        let all = call!(g, binary(Add, results[0], binary(Sub, results[1], binary(Mul, results[2], scalar(2.0)))));
        if is_detached { g.detach(all) } else { Ok(all) }
    }
}

/// A random program. Its outputs are its last values, and the gradients at its columns, and at its constants if `pools`.
fn random_program(seed: u64, pools: bool) -> Result<Rig> {
    let batch = [1, 3, 16, 17, 70, 150][seed as usize % if pools { 6 } else { 4 }];
    let mut grower =
        Grower { rig: Rig::new(View::Steps(batch), 1, batch), key: Key::new(seed), draws: 0, inputs: Vec::new() };
    let dims = Vec::from_iter((0..=grower.below(3)).map(|_| grower.pick(&SIZES[..6])));
    let (mut values, zero) = (vec![grower.input(true, &dims)?], grower.rig.graph.scalar(0.0)?);
    for turn in 0..4 {
        let x = values[values.len() - 1];
        let grown =
            if turn == 1 && seed.is_multiple_of(2) { Some(grower.repeat(x, 0)?) } else { grower.grow(x, zero, 0).ok() };
        values.extend(grown.filter(|&y| grower.rig.graph.shape(y).unwrap().width() < 300));
    }
    let Grower { mut rig, inputs, .. } = grower;
    let mut loss = zero;
    for &x in values.iter().rev().take(3) {
        let g = &mut rig.graph;
        let square = g.binary(Mul, x, x)?;
        loss = call!(g, binary(Add, loss, { total(g, square)? }));
        rig.output(x);
    }
    for input in inputs {
        if pools || rig.graph.shape(input)?.lead != Lead::None {
            let gradient = rig.graph.grad(loss, input)?;
            rig.output(gradient);
        }
    }
    Ok(rig)
}

fn assert_agree(found: &[Vec<f32>], expected: &[Vec<f32>], what: &str) {
    assert_eq!(found.len(), expected.len());
    for (number, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_close(found, expected, 1e-5, &format!("{what}, output {number}"));
    }
}

/// `SANDLOT_TEST_SEEDS` asks for more graphs than CI has the time for.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("SANDLOT_TEST_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

#[test]
fn every_executor_agrees() -> Result<()> {
    let rigs = seeds(16).map(|seed| random_program(seed, false)).collect::<Result<Vec<_>>>()?;
    let all = on_every_executor(&rigs);
    for (executor, results) in &all[1..] {
        for (seed, (found, expected)) in results.iter().zip(&all[0].1).enumerate() {
            assert_agree(found, expected, &format!("seed {seed} on {executor}"));
        }
    }
    Ok(())
}

#[test]
fn gradients_over_the_batch_agree_however_the_work_is_divided() -> Result<()> {
    let small = gpu_with(|limits| (limits.workgroups, limits.page_bytes, limits.iterations) = (80, 1 << 22, 170));
    let several = gpus(2);
    for seed in seeds(9) {
        let (rig, device) = (random_program(seed + 100, true)?, [&gpu(), &small, &several][seed as usize % 3].clone());
        assert_agree(&rig.run(&device), &rig.run(&cpu(1)), &format!("seed {seed}"));
    }
    Ok(())
}

#[test]
fn the_thread_count_changes_no_bit() -> Result<()> {
    for seed in seeds(60) {
        let mut rig = random_program(6 * seed + 4 + seed % 2, true)?;
        // Thirds are inexact, so that the order of a sum shows.
        rig.columns[0].1.iter_mut().for_each(|value| *value += 1.0 / 3.0);
        let bits = |threads| Vec::from_iter(rig.run(&cpu(threads)).concat().iter().map(|value| value.to_bits()));
        assert!(bits(1) == bits(3), "seed {seed}");
    }
    Ok(())
}

#[test]
fn odd_operands_give_the_same_on_every_executor() -> Result<()> {
    const BIG: f32 = 16_777_216.0;
    let operands =
        [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, 1.0, -1.0, 0.5, 2.0, -0.25, 7.0, 40.0, BIG - 1.0, -BIG, BIG];
    let pairs = Vec::from_iter(operands.iter().flat_map(|&a| operands.map(|b| [a, b])));
    let mut rig = Rig::new(View::Steps(pairs.len()), 1, pairs.len());
    let both = rig.column(&[2], pairs.concat()).1;
    let g = &mut rig.graph;
    let (a, b) = (g.slice(both, 0, 0, 1)?, g.slice(both, 0, 1, 1)?);
    let functions =
        [Atan2, FloorDiv, Remainder, BitAnd, BitOr, BitXor, ShiftLeft, ShiftRight, WrappingAdd, WrappingMul];
    let mut results = functions.iter().map(|&function| g.binary(function, a, b)).collect::<Result<Vec<_>>>()?;
    let table = g.constant(&[3], vec![5.0, f32::INFINITY, 7.0])?;
    results.extend([g.unary(BitCount, a)?, g.index_select(table, 0, a)?, g.gather(both, 0, a)?, g.softmax(both)?]);
    results.extend([g.index_put(table, 0, a, b, Update::Replace)?, g.scatter(both, 0, a, b, Update::Add)?]);
    results.extend(g.top_k(both, 2)?);
    results.push(call!(g, max_pool2d(reshape(both, &[1, 2, 1]), [1, 2], [1; 2], [0, 1])));
    results.into_iter().for_each(|result| rig.output(result));

    let all = on_every_executor(&[rig]);
    let on_cpu = &all[0].1[0];
    let same = |a: f32, b: f32| a == b || (a.is_nan() && b.is_nan()) || (a.fract() != 0.0 && (a - b).abs() < 1e-5);
    assert!(pairs.iter().zip(&on_cpu[0]).all(|(&[a, b], &angle)| same(a.atan2(b), angle)));
    let picked = |&[a, _]: &[f32; 2]| {
        [(0.0, 5.0), (1.0, f32::INFINITY), (2.0, 7.0)].iter().find(|own| own.0 == a).map_or(0.0, |own| own.1)
    };
    assert!(pairs.iter().map(picked).eq(on_cpu[11].iter().copied()));
    let mut wrong = Vec::new();
    for (executor, results) in &all[1..] {
        for (output, (found, expected)) in results[0].iter().zip(on_cpu).enumerate() {
            let differences = found.iter().zip(expected).enumerate().filter(|(_, (a, b))| !same(**a, **b));
            wrong.extend(differences.take(3).map(|(at, (a, b))| {
                format!("{executor}: output {output} of {:?} is {a}, not {b}", pairs[at * pairs.len() / found.len()])
            }));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    Ok(())
}
