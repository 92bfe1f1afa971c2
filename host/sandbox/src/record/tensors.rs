//! The `tensors` and `distributions` imports.

use sandlot_contract::ensure;
use sandlot_tensor::{Binary, Distribution, Fold, Graph, Lead, Padding, Shape, Tensor, Unary, Update};

use super::{Answer, Recorder, refusal, sizes};
use crate::bindings::imports::{distributions, tensors};
use crate::instance::Host;

fn shape(shape: &tensors::Shape) -> Shape {
    let lead = match shape.lead {
        tensors::Lead::None => Lead::None,
        tensors::Lead::Batch => Lead::Batch,
        tensors::Lead::Steps => Lead::Steps,
    };
    Shape::new(lead, sizes(&shape.dims))
}

fn all(handles: Vec<u32>) -> Vec<Tensor> {
    handles.into_iter().map(Tensor).collect()
}

fn handles(tensors: Vec<Tensor>) -> Vec<u32> {
    tensors.into_iter().map(|tensor| tensor.0).collect()
}

fn pair((down, across): (u32, u32)) -> [usize; 2] {
    [down as usize, across as usize]
}

fn update(add: bool) -> Update {
    if add { Update::Add } else { Update::Replace }
}

fn fill(padding: tensors::Padding) -> Padding {
    match padding {
        tensors::Padding::Value(value) => Padding::Value(value),
        tensors::Padding::Edge => Padding::Edge,
        tensors::Padding::Reflect => Padding::Reflect,
        tensors::Padding::Wrap => Padding::Wrap,
    }
}

/// Defines imports that each record one tensor. Operands before a `;` are tensor handles.
macro_rules! operations {
    ($graph:ident: $($name:ident($($tensor:ident),* $(; $($other:ident: $type:ty),+)?) => $record:expr,)*) => {$(
        fn $name(&mut self $(, $tensor: u32)* $($(, $other: $type)+)?) -> Answer<u32> {
            $(let $tensor = Tensor($tensor);)*
            self.record(|$graph| $record)
        }
    )*};
}

impl tensors::Host for Host {
    operations! { graph:
        scalar(; value: f32) => graph.scalar(value),
        constant(; dims: Vec<u32>, values: Vec<f32>) => graph.constant(&sizes(&dims), values),
        full(; value: f32, of: tensors::Shape) => graph.full(value, &shape(&of)),
        iota(; len: u32) => graph.iota(len as usize),
        uniform(; of: tensors::Shape) => graph.uniform(&shape(&of)),
        normal(; of: tensors::Shape) => graph.normal(&shape(&of)),
        detach(x) => graph.detach(x),
        grad(of, at) => graph.grad(of, at),
        neg(x) => graph.unary(Unary::Neg, x),
        abs(x) => graph.unary(Unary::Abs, x),
        exp(x) => graph.unary(Unary::Exp, x),
        log(x) => graph.unary(Unary::Log, x),
        sqrt(x) => graph.unary(Unary::Sqrt, x),
        tanh(x) => graph.unary(Unary::Tanh, x),
        sigmoid(x) => graph.unary(Unary::Sigmoid, x),
        relu(x) => graph.unary(Unary::Relu, x),
        softplus(x) => graph.unary(Unary::Softplus, x),
        sin(x) => graph.unary(Unary::Sin, x),
        cos(x) => graph.unary(Unary::Cos, x),
        floor(x) => graph.unary(Unary::Floor, x),
        is_finite(x) => graph.unary(Unary::Finite, x),
        pow(x; exponent: f32) => graph.pow(x, exponent),
        add(a, b) => graph.binary(Binary::Add, a, b),
        sub(a, b) => graph.binary(Binary::Sub, a, b),
        mul(a, b) => graph.binary(Binary::Mul, a, b),
        div(a, b) => graph.binary(Binary::Div, a, b),
        min(a, b) => graph.binary(Binary::Min, a, b),
        max(a, b) => graph.binary(Binary::Max, a, b),
        less(a, b) => graph.binary(Binary::Less, a, b),
        less_equal(a, b) => graph.binary(Binary::LessEqual, a, b),
        equal(a, b) => graph.binary(Binary::Equal, a, b),
        select(condition, then, otherwise) => graph.select(condition, then, otherwise),
        clamp(x, low, high) => graph.clamp(x, low, high),
        reshape(x; dims: Vec<u32>) => graph.reshape(x, &sizes(&dims)),
        broadcast(x; to: tensors::Shape) => graph.broadcast(x, &shape(&to)),
        slice(x; axis: i32, start: u32, len: u32) => graph.slice(x, axis, start as usize, len as usize),
        concat(; parts: Vec<u32>, axis: i32) => graph.concat(&all(parts), axis),
        permute(x; order: Vec<u32>) => graph.permute(x, &sizes(&order)),
        sum_along(x; axis: i32) => graph.reduce(Fold::Sum, x, axis),
        mean_along(x; axis: i32) => graph.mean_along(x, axis),
        max_along(x; axis: i32) => graph.reduce(Fold::Max, x, axis),
        argmax(x) => graph.argmax(x),
        sum_batch(x) => graph.reduce_batch(Fold::Sum, x),
        max_batch(x) => graph.reduce_batch(Fold::Max, x),
        mean_batch(x; mask: Option<u32>) => graph.mean_batch(x, mask.map(Tensor)),
        linear(x, weight; bias: Option<u32>) => graph.linear(x, weight, bias.map(Tensor)),
        conv2d(x, weight; bias: Option<u32>, stride: (u32, u32), padding: (u32, u32)) => {
            graph.conv2d(x, weight, bias.map(Tensor), pair(stride), pair(padding))
        },
        layer_norm(x; epsilon: f32) => graph.layer_norm(x, epsilon),
        log_softmax(x) => graph.log_softmax(x),
        one_hot(index; classes: u32) => graph.one_hot(index, classes as usize),
        take(x, index) => graph.take(x, index),
        embedding(table, index) => graph.embedding(table, index),
        accumulate(x, decay; reverse: bool) => graph.accumulate(x, decay, reverse),
        shift(x; reverse: bool) => graph.shift(x, reverse),
        first(x) => graph.first(x),
        last(x) => graph.last(x),
        sum_time(x) => graph.sum_time(x),
        atan2(y, x) => graph.binary(Binary::Atan2, y, x),
        floor_div(a, b) => graph.binary(Binary::FloorDiv, a, b),
        remainder(a, b) => graph.binary(Binary::Remainder, a, b),
        bit_and(a, b) => graph.binary(Binary::BitAnd, a, b),
        bit_or(a, b) => graph.binary(Binary::BitOr, a, b),
        bit_xor(a, b) => graph.binary(Binary::BitXor, a, b),
        shift_left(a, b) => graph.binary(Binary::ShiftLeft, a, b),
        shift_right(a, b) => graph.binary(Binary::ShiftRight, a, b),
        wrapping_add(a, b) => graph.binary(Binary::WrappingAdd, a, b),
        wrapping_mul(a, b) => graph.binary(Binary::WrappingMul, a, b),
        bit_count(x) => graph.unary(Unary::BitCount, x),
        gather(x; axis: i32, index: u32) => graph.gather(x, axis, Tensor(index)),
        scatter(x; axis: i32, index: u32, values: u32, add: bool) => {
            graph.scatter(x, axis, Tensor(index), Tensor(values), update(add))
        },
        index_select(x; axis: i32, index: u32) => graph.index_select(x, axis, Tensor(index)),
        index_put(x; axis: i32, index: u32, values: u32, add: bool) => {
            graph.index_put(x, axis, Tensor(index), Tensor(values), update(add))
        },
        sum_by_index(values, index; len: u32) => graph.sum_by_index(values, index, len as usize),
        matmul(a, b) => graph.matmul(a, b),
        softmax(x) => graph.softmax(x),
        max_pool2d(x; kernel: (u32, u32), stride: (u32, u32), padding: (u32, u32)) => {
            graph.max_pool2d(x, pair(kernel), pair(stride), pair(padding))
        },
        avg_pool2d(x; kernel: (u32, u32), stride: (u32, u32), padding: (u32, u32)) => {
            graph.avg_pool2d(x, pair(kernel), pair(stride), pair(padding))
        },
        conv_transpose2d(x, weight; bias: Option<u32>, stride: (u32, u32), padding: (u32, u32), extra: (u32, u32)) => {
            graph.conv_transpose2d(x, weight, bias.map(Tensor), pair(stride), pair(padding), pair(extra))
        },
        pad(x; axis: i32, before: u32, after: u32, padding: tensors::Padding) => {
            graph.pad(x, axis, before as usize, after as usize, fill(padding))
        },
        step(x; time: i32) => graph.step(x, time),
        slice_time(x; time: i32, len: u32) => graph.slice_time(x, time, len as usize),
        step_number() => graph.step_number(),
    }

    fn top_k(&mut self, x: u32, k: u32) -> Answer<(u32, u32)> {
        self.graph(|graph| graph.top_k(Tensor(x), k as usize)).map(|[values, indices]| (values.0, indices.0))
    }

    fn begin_loop(&mut self, count: u32, initial: Vec<u32>) -> Answer<tensors::LoopBody> {
        let body = self.graph(|graph| graph.begin_loop(count as usize, &all(initial)))?;
        Ok(tensors::LoopBody { round: body.round.0, carries: handles(body.carries) })
    }

    fn end_loop(&mut self, next: Vec<u32>, until: Option<u32>) -> Answer<Vec<u32>> {
        self.graph(|graph| graph.end_loop(&all(next), until.map(Tensor))).map(handles)
    }

    fn shape_of(&mut self, x: u32) -> Answer<tensors::Shape> {
        let Shape { lead, dims } = self.graph(|graph| graph.shape(Tensor(x)))?;
        let lead = match lead {
            Lead::None => tensors::Lead::None,
            Lead::Batch => tensors::Lead::Batch,
            Lead::Steps => tensors::Lead::Steps,
        };
        Ok(tensors::Shape { lead, dims: dims.into_iter().map(|dim| dim as u32).collect() })
    }

    fn label(&mut self, x: u32, name: String) -> Answer<()> {
        self.graph(|graph| graph.label(Tensor(x), &name))
    }

    fn begin_scan(&mut self, sequences: Vec<u32>, initial: Vec<u32>, reverse: bool) -> Answer<tensors::ScanBody> {
        let recorder = self.recorder()?;
        let body = recorder.graph.begin_scan(&all(sequences), &all(initial), reverse).map_err(refusal)?;
        recorder.shown_in_scan = Some(Vec::new());
        Ok(tensors::ScanBody { inputs: handles(body.inputs), carries: handles(body.carries) })
    }

    fn end_scan(&mut self, next: Vec<u32>, outputs: Vec<u32>) -> Answer<Vec<u32>> {
        let (recorder, wanted) = (self.recorder()?, outputs.len());
        let shown = recorder.shown_in_scan.iter().flatten().map(|request| request.x);
        let outputs = Vec::from_iter(all(outputs).into_iter().chain(shown));
        let mut sequences = recorder.graph.end_scan(&all(next), &outputs).map_err(refusal)?;
        for (mut request, x) in recorder.shown_in_scan.take().into_iter().flatten().zip(sequences.split_off(wanted)) {
            request.x = x;
            recorder.show(request)?;
        }
        Ok(handles(sequences))
    }

    fn describe(&mut self, x: u32) -> Answer<String> {
        self.describe_tensor(Tensor(x))
    }

    fn debug(&mut self, x: u32, name: String, place: String) -> Answer<()> {
        self.debug_tensor(Tensor(x), &name, &place)
    }

    fn locate(&mut self, place: String) -> bool {
        self.locate_latest(&place)
    }

    fn caution(&mut self, message: String) {
        self.add_warning(&message);
    }
}

impl Host {
    fn add_distribution(
        &mut self,
        make: impl FnOnce(&mut Graph) -> sandlot_tensor::Result<Distribution>,
    ) -> Answer<u32> {
        let limit = self.sandbox.limits.graph_nodes;
        let Recorder { graph, distributions, .. } = self.recorder()?;
        let distribution = make(graph).map_err(refusal)?;
        ensure!((distributions.len() as u64) < limit, "there are {limit} distributions already");
        distributions.push(distribution);
        Ok(distributions.len() as u32 - 1)
    }

    fn with_distribution(
        &mut self,
        handle: u32,
        record: impl FnOnce(&mut Graph, Distribution) -> sandlot_tensor::Result<Tensor>,
    ) -> Answer<u32> {
        let distribution = self.distribution(handle)?;
        self.record(|graph| record(graph, distribution))
    }

    fn distribution(&mut self, handle: u32) -> Answer<Distribution> {
        let found = self.recorder()?.distributions.get(handle as usize);
        found.copied().ok_or_else(|| format!("{handle} is no distribution's handle"))
    }
}

impl distributions::Host for Host {
    fn categorical(&mut self, logits: u32, mask: Option<u32>) -> Answer<u32> {
        self.add_distribution(|graph| graph.categorical(Tensor(logits), mask.map(Tensor)))
    }

    fn bernoulli(&mut self, logits: u32, mask: Option<u32>) -> Answer<u32> {
        self.add_distribution(|graph| graph.bernoulli(Tensor(logits), mask.map(Tensor)))
    }

    fn gaussian(&mut self, mean: u32, log_std: u32) -> Answer<u32> {
        self.add_distribution(|graph| graph.gaussian(Tensor(mean), Tensor(log_std)))
    }

    fn sample(&mut self, of: u32) -> Answer<u32> {
        self.with_distribution(of, Graph::sample)
    }

    fn mode(&mut self, of: u32) -> Answer<u32> {
        self.with_distribution(of, Graph::mode)
    }

    fn log_prob(&mut self, of: u32, value: u32) -> Answer<u32> {
        self.with_distribution(of, |graph, of| graph.log_prob(of, Tensor(value)))
    }

    fn entropy(&mut self, of: u32) -> Answer<u32> {
        self.with_distribution(of, Graph::entropy)
    }

    fn kl(&mut self, p: u32, q: u32) -> Answer<u32> {
        let q = self.distribution(q)?;
        self.with_distribution(p, |graph, p| graph.kl(p, q))
    }

    operations! { graph: tanh_log_slope(x) => graph.tanh_log_slope(x), }
}
