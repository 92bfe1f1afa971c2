//! Counted loops: what they compute, what they cost, and what is refused.

use sandlot_tensor::Binary::*;
use sandlot_tensor::*;

use crate::exports::on_every_executor;
use crate::rig::{Rig, assert_close, call, cpu, devices, gpus, total};

const ACTIONS: usize = 3;

/// A tree search in each row. A simulation descends by the scores of the edges until one has no child, adds a node whose
/// priors come from a network, and counts its visit on the way. The output is the visits of every edge.
fn search(simulations: usize, roots: &[f32]) -> Result<Rig> {
    let mut rig = Rig::new(View::Steps(roots.len()), 1, roots.len());
    let root = rig.column(&[], roots.into()).1;
    let g = &mut rig.graph;
    let weight = g.constant(&[1, ACTIONS], vec![2.0, 3.0, 5.0])?;
    let network = |g: &mut Graph, seed: Tensor| -> Result<Tensor> {
        Ok(call!(g, binary(Remainder, linear(reshape(seed, &[1]), weight, None), scalar(7.0))))
    };
    let (zero, one, empty) =
        (g.scalar(0.0)?, g.scalar(1.0)?, g.full(0.0, &Shape::new(Lead::Batch, [simulations + 1, ACTIONS]))?);
    let priors = call!(g, index_put(empty, 0, zero, { network(g, root)? }, Update::Replace));
    let edges = g.reshape(empty, &[(simulations + 1) * ACTIONS])?;

    let outer = g.begin_loop(simulations, &[priors, edges, edges])?;
    let [priors, children, visits] = outer.carries[..] else { unreachable!() };
    let inner = g.begin_loop(simulations, &[zero, zero, visits])?;
    let [node, _, counts] = inner.carries[..] else { unreachable!() };
    let seen = call!(g, index_select(reshape(counts, &[simulations + 1, ACTIONS]), 0, node));
    let action = call!(g, argmax(binary(Sub, index_select(priors, 0, node), seen)));
    let edge = call!(g, binary(Add, binary(Mul, node, scalar(ACTIONS as f32)), action));
    let (child, counts) = (g.index_select(children, 0, edge)?, g.index_put(counts, 0, edge, one, Update::Add)?);
    let is_leaf = g.binary(Equal, child, zero)?;
    let [_, edge, visits] = g.end_loop(&[child, edge, counts], Some(is_leaf))?[..] else { unreachable!() };
    let new = g.binary(Add, outer.round, one)?;
    let seed = g.binary(Add, edge, root)?;
    let priors = call!(g, index_put(priors, 0, new, { network(g, seed)? }, Update::Replace));
    let children = g.index_put(children, 0, edge, new, Update::Replace)?;
    let visits = g.end_loop(&[priors, children, visits], None)?[2];
    rig.output(visits);
    Ok(rig)
}

/// What [`search`] must give for one row.
fn plain_search(simulations: usize, root: f32) -> Vec<f32> {
    let network = |seed: f32| [2.0, 3.0, 5.0].map(|weight| seed * weight % 7.0);
    let mut priors = vec![network(root)];
    let (mut children, mut visits) = (vec![0; (simulations + 1) * ACTIONS], vec![0.0; (simulations + 1) * ACTIONS]);
    for new in 1..=simulations {
        let mut node = 0;
        let edge = loop {
            let score = |action: &usize| (visits[node * ACTIONS + action] - priors[node][*action]) as i32;
            let edge = node * ACTIONS + (0..ACTIONS).min_by_key(score).unwrap();
            visits[edge] += 1.0;
            node = children[edge];
            if node == 0 {
                break edge;
            }
        };
        children[edge] = new;
        priors.push(network(edge as f32 + root));
    }
    visits
}

#[test]
fn a_tree_search_gives_the_same_on_every_executor() -> Result<()> {
    let roots = Vec::from_iter((0..70).map(|row| row as f32));
    let expected = Vec::from_iter(roots.iter().flat_map(|&root| plain_search(12, root)));
    for (executor, results) in on_every_executor(&[search(12, &roots)?]) {
        assert!(results[0][0] == expected, "{executor}");
    }
    assert!(search(800, &[4.0])?.run(&cpu(1))[0] == plain_search(800, 4.0));
    Ok(())
}

#[test]
fn a_long_loop_compiles_to_as_many_kernels_as_a_short_one() -> Result<()> {
    for (_, device) in devices() {
        let kernels =
            |simulations| search(simulations, &[0.0; 4]).and_then(|rig| rig.engine(&device)?.dispatches(rig.program));
        assert_eq!(kernels(800)?, kernels(8)?);
    }
    Ok(())
}

/// One copy of the array in each round would pass the limit on arithmetic.
#[test]
fn scatters_in_nested_loops_copy_no_array() -> Result<()> {
    let mut rig = Rig::new(View::Steps(2), 1, 2);
    rig.graph = Graph::new(GraphLimits { operations: 20_000_000, ..Default::default() });
    rig.program = rig.graph.program("test", View::Steps(2))?;
    let start = rig.column(&[], vec![0.0, 500.0]).1;
    let g = &mut rig.graph;
    let (array, one) = (g.full(0.0, &Shape::new(Lead::Batch, [200_000]))?, g.scalar(1.0)?);
    let outer = g.begin_loop(100, &[array])?;
    let inner = g.begin_loop(3, &outer.carries)?;
    let before = g.index_select(inner.carries[0], 0, start)?;
    let added = g.index_put(inner.carries[0], 0, start, one, Update::Add)?;
    let until = call!(g, binary(Less, start, before));
    let added = g.end_loop(&[added], Some(until))?;
    let array = g.end_loop(&added, None)?[0];
    let count = g.index_select(array, 0, start)?;
    rig.output(count);
    assert_eq!(rig.run(&cpu(1)), [[101.0, 300.0]]);
    Ok(())
}

/// Sums random numbers over nested loops. A gradient through them has them unrolled.
fn noisy(is_differentiated: bool) -> Result<Rig> {
    let mut rig = Rig::new(View::Whole, 2, 70);
    let x = rig.column(&[3], vec![1.0; 2 * 70 * 3]).1;
    let g = &mut rig.graph;
    let outer = g.begin_loop(20, &[x])?;
    let inner = g.begin_loop(5, &outer.carries)?;
    let noise = call!(g, binary(Sub, uniform(&Shape::new(Lead::Steps, [3])), uniform(&Shape::new(Lead::None, [3]))));
    let sum = g.binary(Add, inner.carries[0], noise)?;
    let sum = g.end_loop(&[sum], None)?;
    let sum = g.end_loop(&sum, None)?[0];
    let loss = total(g, sum)?;
    let second = if is_differentiated { g.grad(loss, x)? } else { x };
    [sum, second].into_iter().for_each(|output| rig.output(output));
    Ok(rig)
}

#[test]
fn each_round_draws_its_own_numbers_whether_or_not_the_loop_is_unrolled() -> Result<()> {
    let (kept, unrolled) = (noisy(false)?, noisy(true)?);
    let sums = kept.run(&cpu(1));
    assert!(sums == unrolled.run(&cpu(2)));
    let first = Vec::from_iter(sums[0].iter().step_by(3));
    let mean = first.iter().copied().sum::<f32>() / 140.0;
    let variance = first.iter().map(|&sum| (sum - mean).powi(2)).sum::<f32>() / 140.0;
    assert!((6.0..11.0).contains(&variance), "a hundred uniform numbers have a variance of 8.3, not {variance}");
    let several = gpus(2);
    assert_close(&kept.run(&several)[0], &sums[0], 1e-5, "two GPUs");
    Ok(())
}

#[test]
fn loops_and_scans_nest_either_way_and_a_body_may_reduce_over_the_batch() -> Result<()> {
    let mut rig = Rig::new(View::Whole, 3, 2);
    let x = rig.column(&[], vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0]).1;
    let g = &mut rig.graph;
    let zero = g.scalar(0.0)?;
    let step = g.begin_scan(&[x], &[zero], false)?;
    let body = g.begin_loop(3, &step.carries)?;
    let sum = g.binary(Add, body.carries[0], step.inputs[0])?;
    let sum = g.end_loop(&[sum], None)?;
    let tripled_sums = g.end_scan(&sum, &sum)?[0];

    let body = g.begin_loop(2, &[x])?;
    let step = g.begin_scan(&body.carries, &[zero], false)?;
    let sum = [g.binary(Add, step.carries[0], step.inputs[0])?];
    let sums = g.end_scan(&sum, &sum)?;
    let sums_of_sums = g.end_loop(&sums, None)?[0];

    let body = g.begin_loop(2, &[x])?;
    let raised = call!(g, binary(Add, body.carries[0], reduce_batch(Fold::Max, body.carries[0])));
    let raised = g.end_loop(&[raised], None)?[0];

    let matrix = g.constant(&[3, 3], vec![1.0, 1.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0])?;
    let body = g.begin_loop(50, &[matrix])?;
    let (power, until) = (g.matmul(body.carries[0], matrix)?, call!(g, binary(Equal, body.round, scalar(8.0))));
    let fibonacci = g.end_loop(&[power], Some(until))?[0];
    [tripled_sums, sums_of_sums, raised, fibonacci].into_iter().for_each(|output| rig.output(output));
    let expected: [&[f32]; 4] = [
        &[3.0, 6.0, 12.0, 18.0, 27.0, 36.0],
        &[1.0, 2.0, 5.0, 8.0, 14.0, 20.0],
        &[19.0, 20.0, 21.0, 22.0, 23.0, 24.0],
        &[89.0, 55.0, 0.0, 55.0, 34.0, 0.0, 0.0, 0.0, 1.0],
    ];
    for (name, device) in devices() {
        assert_eq!(rig.run(&device), expected, "{name}");
    }
    Ok(())
}

#[test]
fn a_gradient_can_be_taken_within_a_round() -> Result<()> {
    let mut rig = Rig::new(View::Steps(2), 1, 2);
    let target = rig.column(&[], vec![3.0, -5.0]).1;
    let g = &mut rig.graph;
    let start = g.full(0.0, &Shape::new(Lead::Batch, []))?;
    let guess = g.begin_loop(1_000, &[start])?.carries[0];
    let loss = call!(g, reduce_batch(Fold::Sum, pow(binary(Sub, guess, target), 2.0)));
    assert!(g.grad(loss, target).unwrap_err().to_string().contains("inside a loop"));
    let better = call!(g, binary(Sub, guess, binary(Mul, grad(loss, guess), scalar(0.01))));
    let found = g.end_loop(&[better], None)?[0];
    rig.output(found);
    assert!(rig.engine(&cpu(1))?.dispatches(rig.program)? < 20);
    assert_close(&rig.run(&cpu(1))[0], &[3.0, -5.0], 1e-4, "the minimum");
    Ok(())
}

#[test]
fn misuse_is_refused_by_name() -> Result<()> {
    fn refuses<T>(result: Result<T>, words: &str) {
        let error = result.err().expect(words).to_string();
        assert!(error.contains(words), "{error}");
    }
    let mut rig = Rig::new(View::Steps(2), 1, 2);
    rig.graph = Graph::new(GraphLimits { nodes: 1000, operations: 1_000_000_000, ..Default::default() });
    rig.program = rig.graph.program("test", View::Steps(2))?;
    let x = rig.column(&[], vec![1.0; 2]).1;
    let g = &mut rig.graph;
    let zero = g.scalar(0.0)?;
    refuses(g.begin_loop(usize::MAX, &[x]), "the count of a `loop`");
    refuses(g.end_loop(&[x], None), "no loop is open");
    let body = g.begin_loop(5_000, &[zero])?;
    refuses(g.begin_loop(5_000, &[x]), "times those of the loops around it, is 25000000");
    refuses(g.end_loop(&[x], None), "a carry changes from [] to [batch] (`in0`); broadcast");
    refuses(g.end_loop(&[zero], Some(x)), "`until` must be []");
    refuses(g.write(rig.program, "out", body.round), "from the body of a scan or a loop");
    refuses(rig.engine(&cpu(1)), "a loop was begun but not ended");
    let g = &mut rig.graph;
    g.end_loop(&[zero], None)?;
    refuses(g.binary(Add, body.round, x), "`loop`: a tensor is used outside its body");

    let carry = g.begin_loop(1 << 24, &[x])?.carries[0];
    let square = g.binary(Mul, carry, carry)?;
    let power = g.end_loop(&[square], None)?[0];
    rig.output(power);
    refuses(rig.engine(&cpu(1)), "the arithmetic in one run of `test`");
    let g = &mut rig.graph;
    let slope = call!(g, grad(reduce_batch(Fold::Sum, power), x));
    rig.output(slope);
    refuses(rig.engine(&cpu(1)), "`loop`: one of 16777216 rounds is unrolled, since a gradient flows through it");
    Ok(())
}
