//! Reverse-mode differentiation. At ties and kinks it follows PyTorch.

use super::flat::{Flat, Id, Node};
use crate::op::Binary::*;
use crate::op::{Axis, Binary, Factors, Fold, Lookup, Op, Product, Unary, Update, Window};
use crate::shape::Lead;

/// What one user of a node adds to that node's gradient. Some kinds are cheaper to combine before they are computed.
enum Addend {
    /// A term with the node's own shape.
    Whole(Id),
    /// The gradient of one step of a sequence.
    Step(usize, Id),
    /// A batched term that must still be summed over the batch.
    Rows(Id),
    /// A layer's input and its output's gradient, whose product is the term for the layer's weight.
    Outer(Window, Id, Id),
    /// The indices of a gather from the node, and the gradient of the values that they picked.
    Picked(Lookup, Id, Id),
}

/// The gradient of `loss` at each node up to `loss`, or `None` where none flows. Gradients that nothing uses are
/// dropped later, with the other dead nodes.
pub(super) fn gradients(flat: &mut Flat, loss: Id) -> Vec<Option<Id>> {
    let mut addends: Vec<Vec<Addend>> = (0..=loss).map(|_| Vec::new()).collect();
    addends[loss].push(Addend::Whole(flat.constant(loss, 1.0)));
    let mut gradients = vec![None; loss + 1];
    for id in (0..=loss).rev() {
        gradients[id] = combine(flat, id, std::mem::take(&mut addends[id]));
        let Some(gradient) = gradients[id] else { continue };
        let node = flat.nodes[id].clone();
        for (position, &arg) in node.args.iter().enumerate() {
            addends[arg].extend(addend(flat, id, &node, position, gradient));
        }
    }
    gradients
}

/// Sums the contributions to a node's gradient. An unrolled scan contributes once for each step; those terms are joined
/// first, so that they cost one reduction rather than one for each step.
fn combine(flat: &mut Flat, id: Id, addends: Vec<Addend>) -> Option<Id> {
    let (time, width) = (flat.size.time, flat.nodes[id].width);
    let (mut terms, mut steps, mut rows, mut outers) = (Vec::new(), Vec::new(), [None; 2], Vec::new());
    let mut picks = Vec::new();
    for addend in addends {
        match addend {
            Addend::Whole(term) => terms.push(term),
            Addend::Step(step, term) => {
                steps.resize(time, None);
                add_to(flat, &mut steps[step], term);
            }
            Addend::Rows(term) => add_to(flat, &mut rows[usize::from(flat.nodes[term].lead == Lead::Steps)], term),
            Addend::Outer(window, x, dy) => outers.push((window, x, dy)),
            Addend::Picked(lookup, index, values) => picks.push((lookup, index, values)),
        }
    }
    if !steps.is_empty() {
        let zero = flat.add(Op::constant(0.0), &[], Lead::Batch, width);
        terms.push(flat.stack(&steps.iter().map(|step| step.unwrap_or(zero)).collect::<Vec<_>>()));
    }
    terms.extend(rows.into_iter().flatten().map(|term| flat.like(id, Op::Total(Fold::Sum), &[term])));
    while let Some(&(window, x, dy)) = outers.last() {
        let of_a_step = |(other, x, _): &&(Window, Id, Id)| *other == window && flat.nodes[*x].lead == Lead::Batch;
        let (xs, dys): (Vec<_>, Vec<_>) =
            outers.iter().rev().take(time).take_while(of_a_step).map(|o| (o.1, o.2)).unzip();
        let stacked = time > 1 && xs.len() == time;
        let args = if stacked { [flat.stack(&xs), flat.stack(&dys)] } else { [x, dy] };
        outers.truncate(outers.len() - if stacked { time } else { 1 });
        terms.push(flat.like(id, Op::product(Product::Weight, window), &args));
    }
    let sum = terms.into_iter().reduce(|sum, term| flat.binary(Add, sum, term));
    scatter_back(flat, id, sum, &picks)
}

/// Adds to `sum`, a gradient at the node `array`, the gradients of the values that were gathered from that node. Alike
/// gathers are joined, so that an unrolled scan makes one gradient of a whole table rather than one for each step.
fn scatter_back(flat: &mut Flat, array: Id, mut sum: Option<Id>, picks: &[(Lookup, Id, Id)]) -> Option<Id> {
    let kinds = Vec::from_iter(picks.iter().map(|&(lookup, index, _)| (lookup.axis, flat.nodes[index].lead)));
    let mut start = 0;
    for alike in kinds.chunk_by(|a, b| a == b) {
        let ((axis, lead), picks) = (alike[0], &picks[start..start + alike.len()]);
        start += alike.len();
        let lookup = Lookup { axis, count: picks.iter().map(|pick| pick.0.count).sum() };
        let (indices, values): (Vec<_>, Vec<_>) = picks.iter().map(|pick| (pick.1, pick.2)).unzip();
        let join = Op::Concat { outer: axis.outer };
        let index = flat.add(join.clone(), &indices, lead, lookup.indices());
        let values = flat.add(join, &values, flat.nodes[values[0]].lead, lookup.picked());
        if flat.nodes[array].lead < lead {
            let total = flat.like(array, Op::ScatterTotal(lookup), &[index, values]);
            add_to(flat, &mut sum, total);
        } else {
            let before = sum.unwrap_or_else(|| flat.constant(array, 0.0));
            sum = Some(flat.like(array, Op::Scatter(Update::Add, lookup), &[before, index, values]));
        }
    }
    sum
}

fn add_to(flat: &mut Flat, sum: &mut Option<Id>, term: Id) {
    *sum = Some(sum.map_or(term, |sum| flat.binary(Add, sum, term)));
}

/// What the gradient `g` of node `y` contributes to its operand at `position`.
fn addend(flat: &mut Flat, y: Id, node: &Node, position: usize, g: Id) -> Option<Addend> {
    let (args, x) = (&node.args, node.args[position]);
    let whole = match node.op {
        Op::Constant(_) | Op::Iota | Op::State(_) | Op::Random { .. } | Op::Read(_) | Op::Write(_) | Op::Detach => {
            return None;
        }
        Op::Mark(_) | Op::Carry { .. } => g,
        Op::Unary(function) => unary(flat, function, x, y, g)?,
        Op::Binary(function) => binary(flat, function, [args[0], args[1]], position, y, g)?,
        Op::Select => {
            let zero = flat.constant(g, 0.0);
            let [then, otherwise] = *[[g, zero], [zero, g]].get(position.checked_sub(1)?)?;
            flat.like(g, Op::Select, &[args[0], then, otherwise])
        }
        Op::Repeat(axis) => flat.like(x, Op::Reduce(Fold::Sum, axis), &[g]),
        Op::Slice { axis, start, len } => {
            let mut zeros = |len: usize| {
                (len > 0).then(|| flat.add(Op::constant(0.0), &[], node.lead, Axis { len, ..axis }.width()))
            };
            let parts: Vec<_> = [zeros(start), Some(g), zeros(axis.len - start - len)].into_iter().flatten().collect();
            flat.like(x, Op::Concat { outer: axis.outer }, &parts)
        }
        Op::Concat { outer } => {
            let len = |id: &Id| flat.nodes[*id].width / outer;
            let axis = Axis { outer, len: len(&y), inner: 1 };
            flat.like(x, Op::Slice { axis, start: args[..position].iter().map(len).sum(), len: len(&x) }, &[g])
        }
        Op::Permute { ref dims, ref order } => {
            let mut inverse = vec![0; order.len()];
            order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
            flat.like(x, Op::Permute { dims: order.iter().map(|&axis| dims[axis]).collect(), order: inverse }, &[g])
        }
        Op::Spread if flat.nodes[x].lead == Lead::None => return Some(Addend::Rows(g)),
        Op::Spread => flat.sum_time(g),
        Op::At(step) => return Some(Addend::Step(step, g)),
        Op::Stack => flat.at(g, position),
        Op::Reduce(fold, axis) => reduction(flat, fold, &node.op, Op::Repeat(axis), [x, y, g]),
        Op::Total(fold) => reduction(flat, fold, &node.op, Op::Spread, [x, y, g]),
        Op::Shift { reverse } => flat.like(x, Op::Shift { reverse: !reverse }, &[g]),
        Op::Recur { reverse } => {
            let decay = flat.like(x, Op::Shift { reverse: !reverse }, &[args[1]]);
            let through = flat.like(x, Op::Recur { reverse: !reverse }, &[g, decay]);
            let before = flat.like(x, Op::Shift { reverse }, &[y]);
            if position == 0 { through } else { flat.binary(Mul, through, before) }
        }
        Op::Product(product, window, _) => {
            let (product, operands) = match (product, position) {
                (Product::Forward, 0) => (Product::Input, [g, args[1]]),
                (Product::Forward, 1) => return Some(Addend::Outer(window, args[0], g)),
                (Product::Forward, _) => return Some(bias(flat, window, g)),
                (Product::Input, 0) => (Product::Forward, [g, args[1]]),
                (Product::Input, _) => return Some(Addend::Outer(window, g, args[0])),
                (Product::Weight, 0) => (Product::Input, [args[1], g]),
                (Product::Weight, _) => (Product::Forward, [args[0], g]),
            };
            flat.like(x, Op::product(product, window), &operands)
        }
        Op::MatMul(factors) => matmul(flat, factors, [args[0], args[1]], position, g),
        Op::Gather(lookup) => return (position == 0).then_some(Addend::Picked(lookup, args[1], g)),
        Op::Scatter(update, lookup) => scatter(flat, update, lookup, args, position, g)?,
        Op::ScatterTotal(lookup) if position == 1 => flat.like(x, Op::Gather(lookup), &[g, args[0]]),
        Op::ScatterTotal(_) | Op::TopK(_) | Op::Winners(_) | Op::LoopGradient { .. } => return None,
        Op::Looped { .. } => flat.constant(x, 1.0),
        Op::Loop { scope } => flat.like(x, Op::LoopGradient { scope }, &[]),
    };
    Some(Addend::Whole(whole))
}

/// The gradient at `args[position]` of a matrix product with the gradient `g`, laid out as that operand is stored.
fn matmul(flat: &mut Flat, factors: Factors, args: [Id; 2], position: usize, g: Id) -> Id {
    let (Factors { groups, m, k, n, transposed: [left, right] }, [a, b]) = (factors, args);
    let (operands, [m, k, n], transposed) = match (position, factors.transposed[position]) {
        (0, false) => ([g, b], [m, n, k], [false, !right]),
        (0, true) => ([b, g], [k, n, m], [right, true]),
        (_, false) => ([a, g], [k, m, n], [!left, false]),
        (_, true) => ([g, a], [n, m, k], [true, left]),
    };
    flat.like(args[position], Op::MatMul(Factors { groups, m, k, n, transposed }), &operands)
}

/// The gradient at `args[position]` of a scatter with the gradient `g`. A value that is overwritten has none.
fn scatter(flat: &mut Flat, update: Update, lookup: Lookup, args: &[Id], position: usize, g: Id) -> Option<Id> {
    let (index, values) = (args[1], args[2]);
    let (zeros, picked) = (flat.constant(values, 0.0), flat.like(values, Op::Gather(lookup), &[g, index]));
    Some(match (position, update) {
        (0, Update::Add) => g,
        (0, Update::Replace) => flat.like(g, Op::Scatter(update, lookup), &[g, index, zeros]),
        (1, _) => return None,
        (_, Update::Replace) if lookup.count > 1 => {
            // Each index writes its own number and reads that place again, which tells whether it was the last.
            let (single, lead) = (Lookup { axis: Axis { inner: 1, ..lookup.axis }, ..lookup }, flat.nodes[index].lead);
            let each = Axis { outer: 1, len: lookup.axis.outer, inner: lookup.count };
            let numbers = flat.add(Op::Iota, &[], Lead::None, lookup.count);
            let numbers = flat.add(Op::Repeat(each), &[numbers], Lead::None, each.width());
            let numbers = flat.expand(numbers, lead, each.width());
            let blank = flat.add(Op::constant(0.0), &[], lead, single.axis.width());
            let written = flat.like(blank, Op::Scatter(update, single), &[blank, index, numbers]);
            let found = flat.like(index, Op::Gather(single), &[written, index]);
            let is_last = flat.binary(Equal, found, numbers);
            let entries = Axis { outer: lookup.indices(), len: lookup.axis.inner, inner: 1 };
            let is_last = flat.add(Op::Repeat(entries), &[is_last], lead, entries.width());
            flat.select(is_last, picked, zeros)
        }
        _ => picked,
    })
}

/// The contribution to a bias's gradient: the output's gradient `g`, summed over pixels and rows.
fn bias(flat: &mut Flat, window: Window, g: Id) -> Addend {
    let pixels = Axis { outer: 1, len: window.result_pixels(), inner: window.outputs };
    Addend::Rows(if pixels.len == 1 {
        g
    } else {
        flat.add(Op::Reduce(Fold::Sum, pixels), &[g], flat.nodes[g].lead, window.outputs)
    })
}

/// The gradient at the operand `x` of a reduction with result `y` and gradient `g`. `expand` broadcasts the result back
/// to the operand's shape. Equal maxima share the gradient evenly.
fn reduction(flat: &mut Flat, fold: Fold, reduce: &Op, expand: Op, [x, y, g]: [Id; 3]) -> Id {
    if fold == Fold::Sum {
        return flat.like(x, expand, &[g]);
    }
    let greatest = flat.like(x, expand.clone(), &[y]);
    let found = flat.binary(Equal, x, greatest);
    let count = if let Op::Reduce(_, axis) = reduce { Op::Reduce(Fold::Sum, *axis) } else { Op::Total(Fold::Sum) };
    let ties = flat.like(y, count, &[found]);
    let each = flat.binary(Div, g, ties);
    let each = flat.like(x, expand, &[each]);
    flat.binary(Gate, each, found)
}

/// The gradient at `x` of `y = function(x)`, given the gradient `g` at `y`.
fn unary(flat: &mut Flat, function: Unary, x: Id, y: Id, g: Id) -> Option<Id> {
    let (combine, slope) = match function {
        Unary::Floor | Unary::Finite | Unary::BitCount => return None,
        Unary::Copy => return Some(g),
        Unary::Neg => return Some(flat.unary(Unary::Neg, g)),
        Unary::Abs => {
            let zero = flat.constant(x, 0.0);
            let (positive, negative) = (flat.binary(Less, zero, x), flat.binary(Less, x, zero));
            (Mul, flat.binary(Sub, positive, negative))
        }
        Unary::Exp => (Mul, y),
        Unary::Log => (Div, x),
        Unary::Sqrt => (Div, flat.binary(Add, y, y)),
        Unary::Tanh => (TanhSlope, y),
        Unary::Sigmoid => {
            let square = flat.binary(Mul, y, y);
            (Mul, flat.binary(Sub, y, square))
        }
        Unary::Relu => (Gate, y),
        Unary::Softplus => (Mul, flat.unary(Unary::Sigmoid, x)),
        Unary::Sin => (Mul, flat.unary(Unary::Cos, x)),
        Unary::Cos => {
            let sin = flat.unary(Unary::Sin, x);
            (Mul, flat.unary(Unary::Neg, sin))
        }
    };
    Some(flat.binary(combine, g, slope))
}

/// The gradient at `args[position]` of `y = function(args)`, given the gradient `g` at `y`.
fn binary(flat: &mut Flat, function: Binary, args: [Id; 2], position: usize, y: Id, g: Id) -> Option<Id> {
    let (own, other) = (args[position], args[1 - position]);
    Some(match (function, position) {
        (Less | LessEqual | Equal | Binary::Draw, _) | (Gate, 1) => return None,
        (FloorDiv | BitAnd | BitOr | BitXor | ShiftLeft | ShiftRight | WrappingAdd | WrappingMul, _) => return None,
        (Add, _) | (Sub | Remainder, 0) => g,
        (Remainder, _) => {
            let quotient = flat.binary(FloorDiv, other, own);
            let product = flat.binary(Mul, g, quotient);
            flat.unary(Unary::Neg, product)
        }
        (Atan2, _) => {
            let squares = args.map(|side| flat.binary(Mul, side, side));
            let radius = flat.binary(Add, squares[0], squares[1]);
            let (slope, zero) = (flat.binary(Div, other, radius), flat.constant(g, 0.0));
            // At the origin the gradient is zero.
            let slope = flat.like(g, Op::Select, &[radius, slope, zero]);
            let product = flat.binary(Mul, g, slope);
            if position == 0 { product } else { flat.unary(Unary::Neg, product) }
        }
        (Sub, _) => flat.unary(Unary::Neg, g),
        (Mul, _) | (Div | Gate | TanhSlope, 0) => flat.binary(function, g, other),
        (Div, _) => {
            let over = flat.binary(Div, g, own);
            let product = flat.binary(Mul, over, y);
            flat.unary(Unary::Neg, product)
        }
        (Min | Max, _) => {
            let (chosen, rival) = (flat.binary(Equal, own, y), flat.binary(Equal, other, y));
            let ties = flat.binary(Add, chosen, rival);
            let each = flat.binary(Div, g, ties);
            flat.binary(Gate, each, chosen)
        }
        (Gate | TanhSlope, _) => {
            let factor = flat.constant(g, -2.0);
            [other, own, factor].into_iter().fold(g, |product, factor| flat.binary(Mul, product, factor))
        }
    })
}
