//! The interpreter: runs a list of steps on one agent's row.

use std::borrow::Cow;

use super::steps::{Action, Function, Step};
use super::{exact, products};

/// Runs the steps in order, and returns the values of those in `wanted`. `numbers` holds the weights, `draw` gives a
/// uniform number, and `read` returns an input column's row from its name and width.
pub fn run(
    steps: &[Step],
    numbers: &[f32],
    wanted: &[usize],
    mut draw: impl FnMut() -> f32,
    read: impl Fn(&str, usize) -> Result<Vec<f32>, String>,
) -> Result<Vec<Vec<f32>>, String> {
    let mut values = Values { all: vec![Cow::default(); steps.len()], last_use: last_uses(steps, wanted) };
    let (mut at, mut rounds_done) = (0, vec![0; steps.len()]);
    while let Some(step @ Step { action, operands, width }) = steps.get(at) {
        values.all[at] = match *action {
            Action::Input(ref name) => read(name, *width)?.into(),
            Action::Numbers(offset) => numbers[offset..][..*width].into(),
            Action::Random => (0..*width).map(|_| draw()).collect(),
            Action::Spread | Action::Carry(_) => values.consume(operands[0], at),
            Action::Scatter(axis, adds) => {
                let is_alone = !operands[1..].contains(&operands[0]);
                let mut array =
                    if is_alone { values.consume(operands[0], at) } else { values.all[operands[0]].clone() };
                scatter(axis, adds, array.to_mut(), &values.all[operands[1]], &values.all[operands[2]]);
                array
            }
            Action::Loop(count, stops) => {
                let (carries, next) = operands.split_at(operands.len() / 2);
                values.hand_on(carries, next, at);
                rounds_done[at] += 1;
                if rounds_done[at] < count && !(stops && values.all[carries[carries.len() - 1]][0] == 0.0) {
                    at = carries[carries.len() - 1] + 1;
                    continue;
                }
                rounds_done[at] = 0;
                Cow::default()
            }
            Action::Looped(slot) => std::mem::take(&mut values.all[steps[operands[0]].operands[slot]]),
            _ => compute(step, &Vec::from_iter(operands.iter().map(|&operand| &*values.all[operand]))).into(),
        };
        at += 1;
    }
    Ok(wanted.iter().map(|&step| values.all[step].to_vec()).collect())
}

/// The value of each step. An array that is not read again is moved rather than copied, so that scatters and loops cost
/// only what they touch.
struct Values<'a> {
    all: Vec<Cow<'a, [f32]>>,
    last_use: Vec<usize>,
}

impl<'a> Values<'a> {
    /// The value of `step`, for the step `user` to keep.
    fn consume(&mut self, step: usize, user: usize) -> Cow<'a, [f32]> {
        if self.last_use[step] == user { std::mem::take(&mut self.all[step]) } else { self.all[step].clone() }
    }

    /// Gives each carry of the loop that ends at the step `end` its next value.
    fn hand_on(&mut self, carries: &[usize], next: &[usize], end: usize) {
        let value = |(slot, step): (usize, &usize)| {
            if next[slot + 1..].contains(step) { self.all[*step].clone() } else { self.consume(*step, end) }
        };
        let values = Vec::from_iter(next.iter().enumerate().map(value));
        carries.iter().zip(values).for_each(|(&carry, value)| self.all[carry] = value);
    }
}

/// For each step, the last step that reads it. That is `usize::MAX` if it is wanted, or if every round of a later loop
/// reads it.
fn last_uses(steps: &[Step], wanted: &[usize]) -> Vec<usize> {
    let (mut last_use, mut starts) = (vec![0; steps.len()], Vec::new());
    for (at, Step { action, operands, .. }) in steps.iter().enumerate() {
        let (is_carry, is_end) = (matches!(action, Action::Carry(_)), matches!(action, Action::Loop(..)));
        if *action == Action::Carry(0) {
            starts.push(at);
        }
        // A carry reads its operand before its own loop starts.
        let start = starts.iter().rev().nth(is_carry.into()).copied().unwrap_or(0);
        for &operand in &operands[if is_end { operands.len() / 2 } else { 0 }..] {
            last_use[operand] = last_use[operand].max(if operand < start { usize::MAX } else { at });
        }
        starts.truncate(starts.len() - usize::from(is_end));
    }
    wanted.iter().for_each(|&step| last_use[step] = usize::MAX);
    last_use
}

/// The values of a step that depends only on the values `all` of its operands.
fn compute(Step { action, width, .. }: &Step, all: &[&[f32]]) -> Vec<f32> {
    let (x, places) = (all[0], 0..*width);
    match *action {
        Action::Apply(function) => places
            .map(|place| apply(function, [0, 1, 2].map(|index| all.get(index).map_or(0.0, |own| own[place]))))
            .collect(),
        Action::Repeat([_, len, inner]) => {
            places.map(|place| x[place / (len * inner) * inner + place % inner]).collect()
        }
        Action::Slice([_, whole, inner], start, len) => {
            x.chunks(whole * inner).flat_map(|run| &run[start * inner..][..len * inner]).copied().collect()
        }
        Action::Permute(ref dims, ref order) => places.map(|place| x[unpermuted(place, dims, order)]).collect(),
        Action::Reduce(function, [_, len, inner]) => {
            let along = |place: usize| {
                x[place / inner * len * inner + place % inner..].iter().step_by(inner).take(len).copied()
            };
            places.filter_map(|place| along(place).reduce(|a, b| apply(function, [a, b, 0.0]))).collect()
        }
        Action::Concat(runs) => (0..runs)
            .flat_map(|run| all.iter().flat_map(move |part| &part[run * part.len() / runs..][..part.len() / runs]))
            .copied()
            .collect(),
        Action::Convolve(geometry) => products::convolve(geometry, x, all[1], all.get(2).copied(), *width),
        Action::Deconvolve(geometry) => products::deconvolve(geometry, x, all[1], *width),
        Action::MatMul(sizes) => products::matmul(sizes, x, all[1]),
        Action::Gather(axis @ [.., inner]) => {
            let mut result = vec![0.0; *width];
            for (values, entry) in result.chunks_exact_mut(inner).zip(entries(axis, all[1])) {
                if let Some(entry) = entry {
                    values.copy_from_slice(&x[entry..][..inner]);
                }
            }
            result
        }
        Action::TopK(len, count) => {
            let mut result = Vec::with_capacity(*width);
            for run in x.chunks_exact(len) {
                let mut keys = Vec::from_iter(run.iter().zip(0..).map(|(&value, index)| exact::rank_key(value, index)));
                result.extend(exact::first_ranked(&mut keys, count));
            }
            result
        }
        _ => unreachable!("`run` takes the other steps"),
    }
}

/// For each index, where the entry that it picks starts in an array with this axis.
fn entries([outer, len, inner]: [usize; 3], indices: &[f32]) -> impl Iterator<Item = Option<usize>> {
    let count = indices.len() / outer;
    indices
        .iter()
        .enumerate()
        .map(move |(number, &index)| Some((number / count * len + exact::place(index, len)?) * inner))
}

fn scatter(axis @ [.., inner]: [usize; 3], adds: bool, array: &mut [f32], indices: &[f32], values: &[f32]) {
    for (values, entry) in values.chunks_exact(inner).zip(entries(axis, indices)) {
        let Some(entry) = entry else { continue };
        array[entry..].iter_mut().zip(values).for_each(|(old, new)| *old = if adds { *old + new } else { *new });
    }
}

/// Applies an elementwise function to as many of the three values as it takes.
fn apply(function: Function, [a, b, c]: [f32; 3]) -> f32 {
    match function {
        Function::Neg => -a,
        Function::Abs => a.abs(),
        Function::Exp => a.exp(),
        Function::Log => a.ln(),
        Function::Sqrt => a.sqrt(),
        Function::Tanh => a.tanh(),
        Function::Sigmoid => 1.0 / (1.0 + (-a).exp()),
        Function::Relu => greater(a, 0.0),
        Function::Softplus => greater(a, 0.0) + (-a.abs()).exp().ln_1p(),
        Function::Sin => a.sin(),
        Function::Cos => a.cos(),
        Function::Floor => a.floor(),
        Function::Finite => a.is_finite().into(),
        Function::BitCount => exact::bit_count(a),
        Function::Add => a + b,
        Function::Sub => a - b,
        Function::Mul => a * b,
        Function::Div => a / b,
        Function::Min => -greater(-a, -b),
        Function::Max => greater(a, b),
        Function::Less => (a < b).into(),
        Function::LessOrEqual => (a <= b).into(),
        Function::Equal => (a == b).into(),
        Function::Atan2 => a.atan2(b),
        Function::FloorDiv => exact::floor_div(a, b),
        Function::Remainder => exact::remainder(a, b),
        Function::BitAnd => exact::bit_and(a, b),
        Function::BitOr => exact::bit_or(a, b),
        Function::BitXor => exact::bit_xor(a, b),
        Function::ShiftLeft => exact::shift_left(a, b),
        Function::ShiftRight => exact::shift_right(a, b),
        Function::WrappingAdd => exact::wrapping_add(a, b),
        Function::WrappingMul => exact::wrapping_mul(a, b),
        Function::Select if a != 0.0 => b,
        Function::Select => c,
    }
}

/// The greater of two values. Unlike `f32::max`, it gives NaN if either is NaN, as the host's back ends do.
fn greater(a: f32, b: f32) -> f32 {
    if a > b || a.is_nan() { a } else { b }
}

/// The index in a permutation's operand that supplies index `place` of its result.
fn unpermuted(mut place: usize, dims: &[usize], order: &[usize]) -> usize {
    let offset = |&axis: &usize| {
        let index = place % dims[axis];
        place /= dims[axis];
        index * dims[axis + 1..].iter().product::<usize>()
    };
    order.iter().rev().map(offset).sum()
}
