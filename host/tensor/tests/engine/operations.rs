//! Each operation's value and gradients against PyTorch's, from `reference/operations.py`.

use sandlot_tensor::Binary::*;
use sandlot_tensor::Unary::*;
use sandlot_tensor::*;
use serde_json::Value;

use crate::rig::{Rig, assert_close, call, devices, pass, total};

fn answers() -> serde_json::Map<String, Value> {
    serde_json::from_str(include_str!("../reference/operations.json")).unwrap()
}

fn floats(value: &Value) -> Vec<f32> {
    serde_json::from_value(value.clone()).unwrap()
}

fn index(g: &mut Graph, x: Tensor) -> Result<Tensor> {
    Ok(call!(g, binary(Min, unary(Floor, binary(Mul, unary(Abs, x), scalar(2.0))), scalar(2.0))))
}

fn rnn(g: &mut Graph, x: &[Tensor], reverse: bool) -> Result<Tensor> {
    let step = g.begin_scan(&x[..1], &x[1..2], reverse)?;
    let hidden = call!(g, unary(Tanh, binary(Add, step.inputs[0], linear(step.carries[0], x[2], { Some(x[3]) }))));
    Ok(g.end_scan(&[hidden], &[hidden])?[0])
}

fn log_prob_and_entropy(g: &mut Graph, distribution: Distribution, value: Tensor) -> Result<Tensor> {
    Ok(call!(g, binary(Add, log_prob(distribution, value), binary(Mul, entropy(distribution), scalar(2.0)))))
}

fn record(g: &mut Graph, name: &str, x: &[Tensor]) -> Result<Tensor> {
    let (a, b) = (x[0], x[1 % x.len()]);
    let unary = [
        ("neg", Neg),
        ("abs", Abs),
        ("exp", Exp),
        ("tanh", Tanh),
        ("sigmoid", Sigmoid),
        ("relu", Relu),
        ("softplus", Softplus),
        ("sin", Sin),
        ("cos", Cos),
    ];
    if let Some(&(_, function)) = unary.iter().find(|case| case.0 == name) {
        return g.unary(function, a);
    }
    if let Some(&(_, function)) =
        [("add", Add), ("sub", Sub), ("mul", Mul), ("min", Min), ("max", Max)].iter().find(|case| case.0 == name)
    {
        return g.binary(function, a, b);
    }
    Ok(match name {
        "log" => call!(g, unary(Log, unary(Abs, a))),
        "sqrt" => call!(g, unary(Sqrt, unary(Abs, a))),
        "floor" => call!(g, binary(Mul, unary(Floor, a), a)),
        "detach" => call!(g, binary(Mul, detach(a), a)),
        "div" => call!(g, binary(Div, a, unary(Exp, b))),
        "tied_min" => call!(g, binary(Min, a, clamp(a, scalar(-0.5), scalar(0.5)))),
        "select" => call!(g, select(binary(Less, a, b), binary(Mul, a, a), b)),
        "clamp" => call!(g, clamp(a, scalar(-0.5), scalar(0.7))),
        "whole_power" => g.pow(a, 3.0)?,
        "inverse_power" => call!(g, pow(unary(Exp, a), -2.0)),
        "fractional_power" => call!(g, pow(unary(Abs, a), 0.6)),
        "slice" => g.slice(a, 1, 1, 3)?,
        "narrow_concat" => g.concat(x, -1)?,
        "wide_concat" => g.concat(x, -2)?,
        "permute" => g.permute(a, &[2, 0, 1])?,
        "reshape" => call!(g, reduce(Fold::Sum, reshape(a, &[4, 3]), -1)),
        "narrow_sum" | "wide_sum" => g.reduce(Fold::Sum, a, -2)?,
        "narrow_max" | "wide_max" => g.reduce(Fold::Max, a, -1)?,
        "tied_max" => {
            call!(g, binary(Add, reduce(Fold::Max, clamp(a, scalar(-0.5), scalar(0.2)), -1), reduce(Fold::Sum, a, -1)))
        }
        "mean_along" => g.mean_along(a, -1)?,
        "sum_batch" => g.reduce_batch(Fold::Sum, a)?,
        "max_batch" => g.reduce_batch(Fold::Max, a)?,
        "standardise" => {
            let centred = call!(g, binary(Sub, a, mean_batch(a, None)));
            call!(g, binary(Div, centred, unary(Sqrt, mean_batch(pow(centred, 2.0), None))))
        }
        "masked_mean" => {
            let positive = call!(g, binary(Less, scalar(0.0), a));
            g.mean_batch(a, Some(positive))?
        }
        "argmax" => call!(g, binary(Mul, argmax(a), reduce(Fold::Sum, a, -1))),
        "take" => call!(g, take(a, { index(g, b)? })),
        "embedding" => call!(g, embedding(a, { index(g, b)? })),
        "log_softmax" => g.log_softmax(a)?,
        "layer_norm" => g.layer_norm(a, 1e-5)?,
        "linear" | "vector_linear" | "unbatched_linear" | "batched_weight" => g.linear(a, b, x.get(2).copied())?,
        "conv" => g.conv2d(a, b, Some(x[2]), [2, 1], [0, 0])?,
        "padded_conv" => g.conv2d(a, b, Some(x[2]), [2, 3], [1, 1])?,
        "accumulate" | "accumulate_reverse" => g.accumulate(a, b, name.ends_with("reverse"))?,
        "shift" | "shift_reverse" => g.shift(a, name.ends_with("reverse"))?,
        "ends" => call!(g, binary(Mul, first(a), last(a))),
        "sum_time" => g.sum_time(a)?,
        "scan" | "scan_reverse" => rnn(g, x, name.ends_with("reverse"))?,
        "second_order" => {
            let y = call!(g, unary(Tanh, linear(a, b, None)));
            call!(g, grad({ total(g, y)? }, a))
        }
        "categorical" => {
            let mask = g.constant(&[4], vec![1.0, 1.0, 1.0, 0.0])?;
            let (distribution, value) = (g.categorical(a, Some(mask))?, index(g, b)?);
            log_prob_and_entropy(g, distribution, value)?
        }
        "bernoulli" => {
            let (distribution, value) = (g.bernoulli(a, None)?, call!(g, binary(Less, scalar(0.0), b)));
            log_prob_and_entropy(g, distribution, value)?
        }
        "normal" => {
            let distribution = g.gaussian(a, b)?;
            log_prob_and_entropy(g, distribution, x[2])?
        }
        "categorical_kl" => call!(g, kl(categorical(a, None), categorical(b, None))),
        "bernoulli_kl" => call!(g, kl(bernoulli(a, None), bernoulli(b, None))),
        "normal_kl" => call!(g, kl(gaussian(a, b), gaussian(x[2], x[3]))),
        "tanh_log_slope" => g.tanh_log_slope(a)?,
        _ => record_indexing(g, name, x)?,
    })
}

fn record_indexing(g: &mut Graph, name: &str, x: &[Tensor]) -> Result<Tensor> {
    let (a, b) = (x[0], x[1 % x.len()]);
    Ok(match name {
        "gather" => call!(g, gather(a, 1, { index(g, b)? })),
        "gather_last" => call!(g, gather(a, -1, { index(g, b)? })),
        "gather_from_table" => call!(g, gather(a, 0, { index(g, b)? })),
        "index_select" | "index_select_shared" => call!(g, index_select(a, 1, { index(g, b)? })),
        "long_take" => call!(g, take(a, binary(Mul, { index(g, b)? }, scalar(17.0)))),
        "scatter_add" => call!(g, scatter(a, 0, { index(g, b)? }, x[2], Update::Add)),
        "index_put" => call!(g, index_put(a, 0, { index(g, b)? }, x[2], Update::Replace)),
        "index_add" => call!(g, index_put(a, 0, { index(g, b)? }, x[2], Update::Add)),
        "sum_by_index" => call!(g, sum_by_index(a, { index(g, b)? }, 3)),
        "one_hot_linear" => {
            let chosen = call!(g, one_hot(binary(Mul, { index(g, b)? }, scalar(140.0)), 300));
            call!(g, linear(concat(&[a, chosen], 0), x[2], { Some(x[3]) }))
        }
        "top_k" => {
            let [values, indices] = g.top_k(a, 3)?;
            g.binary(Add, values, indices)?
        }
        "slice_time" => call!(g, binary(Mul, slice_time(a, -2, 2), step(a, 1))),
        "step_number" => call!(g, binary(Mul, a, step_number())),
        "loop" | "loop_until" => {
            let LoopBody { round, carries } = g.begin_loop(4, &[a])?;
            let h = call!(g, unary(Tanh, binary(Add, linear(carries[0], b, None), binary(Div, round, scalar(4.0)))));
            let until = call!(g, binary(Less, scalar(0.3), slice(h, 0, 0, 1)));
            g.end_loop(&[h], (name == "loop_until").then_some(until))?[0]
        }
        _ => record_layer(g, name, x)?,
    })
}

fn record_layer(g: &mut Graph, name: &str, x: &[Tensor]) -> Result<Tensor> {
    let (a, b) = (x[0], x[1 % x.len()]);
    Ok(match name {
        "matmul_second_order" => {
            let y = call!(g, unary(Tanh, matmul(a, b)));
            call!(g, grad({ total(g, y)? }, a))
        }
        _ if name.starts_with("matmul") => g.matmul(a, b)?,
        "softmax" => g.softmax(a)?,
        "max_pool" => g.max_pool2d(a, [3, 2], [2, 1], [1, 0])?,
        "tied_max_pool" => {
            call!(g, max_pool2d(binary(Add, binary(Sub, a, detach(a)), unary(Floor, a)), [3; 2], [2; 2], [1; 2]))
        }
        "avg_pool" => g.avg_pool2d(a, [3, 2], [2, 1], [1, 0])?,
        "conv_transpose" => g.conv_transpose2d(a, b, Some(x[2]), [2, 3], [1, 0], [1, 2])?,
        "pad_value" => g.pad(a, -1, 2, 1, Padding::Value(0.5))?,
        "pad_edge" => g.pad(a, -1, 2, 3, Padding::Edge)?,
        "pad_reflect" => g.pad(a, -1, 2, 3, Padding::Reflect)?,
        "pad_wrap" => g.pad(a, -1, 2, 3, Padding::Wrap)?,
        "atan2" => g.binary(Atan2, a, b)?,
        "remainder" => call!(g, binary(Remainder, binary(Mul, a, scalar(3.01)), b)),
        "floor_div" => call!(g, binary(Mul, binary(FloorDiv, binary(Mul, a, scalar(3.01)), b), a)),
        _ => {
            let whole = |g: &mut Graph, x| -> Result<Tensor> {
                Ok(call!(g, binary(Mul, unary(Floor, binary(Mul, x, scalar(50.0))), scalar(100_003.0))))
            };
            let operands = [whole(g, a)?, whole(g, b)?];
            call!(
                g,
                binary(Add, binary(Remainder, { record_bits(g, name, operands)? }, scalar(101.0)), binary(Mul, a, b))
            )
        }
    })
}

fn record_bits(g: &mut Graph, name: &str, [a, b]: [Tensor; 2]) -> Result<Tensor> {
    let odd = |g: &mut Graph, divisor| -> Result<Tensor> {
        Ok(call!(g, binary(BitOr, binary(FloorDiv, b, scalar(divisor)), scalar(1.0))))
    };
    let (function, b) = match name {
        "whole_remainder" => (Remainder, odd(g, 1000.0)?),
        "whole_floor_div" => (FloorDiv, odd(g, 100_000.0)?),
        "bit_and" => (BitAnd, b),
        "bit_or" => (BitOr, b),
        "bit_xor" => (BitXor, b),
        "shift_left" => (ShiftLeft, call!(g, binary(Remainder, b, scalar(37.0)))),
        "shift_right" => (ShiftRight, call!(g, binary(Remainder, b, scalar(37.0)))),
        "wrapping_add" => (WrappingAdd, b),
        "wrapping_mul" => (WrappingMul, b),
        "bit_count" => return g.unary(BitCount, a),
        _ => panic!("no case `{name}`"),
    };
    g.binary(function, a, b)
}

#[test]
fn values_and_gradients_match_pytorch() -> Result<()> {
    for (name, case) in answers().iter().filter(|(name, _)| *name != "optimizers") {
        let mut rig = Rig::new(View::Whole, 3, 5);
        let specs = case["inputs"].as_array().unwrap();
        let input = |spec: &Value| {
            let lead = [("T", Lead::Steps), ("B", Lead::Batch), ("W", Lead::None)]
                .into_iter()
                .find(|lead| spec["lead"] == lead.0);
            let dims: Vec<usize> = serde_json::from_value(spec["dims"].clone()).unwrap();
            rig.input(&Shape::new(lead.unwrap().1, dims), floats(&spec["values"]))
        };
        let inputs: Vec<_> = specs.iter().map(input).collect();
        let result = record(&mut rig.graph, name, &inputs)?;
        let weights = rig.input(&rig.graph.shape(result)?, floats(&case["weights"]));
        let weighted = rig.graph.binary(Mul, result, weights)?;
        let loss = total(&mut rig.graph, weighted)?;
        rig.output(result);
        for input in inputs {
            let gradient = rig.graph.grad(loss, input)?;
            rig.output(gradient);
        }
        for (device_name, device) in devices() {
            let outputs = rig.run(&device);
            assert_close(&outputs[0], &floats(&case["result"]), 1e-5, &format!("`{name}` on {device_name}"));
            for (number, (gradient, spec)) in outputs[1..].iter().zip(specs).enumerate() {
                assert_close(
                    gradient,
                    &floats(&spec["gradient"]),
                    1e-5,
                    &format!("gradient {number} of `{name}` on {device_name}"),
                );
            }
        }
    }
    Ok(())
}

#[test]
fn optimizers_match_pytorch() -> Result<()> {
    let adam = |weight_decay| Method::Adam { betas: [0.9, 0.999], epsilon: 1e-5, weight_decay };
    let rmsprop = Method::RmsProp { decay: 0.9, epsilon: 1e-3, momentum: 0.5 };
    for (name, method) in
        [("adam", adam(0.0)), ("adamw", adam(0.3)), ("rmsprop", rmsprop), ("sgd", Method::Sgd { momentum: 0.5 })]
    {
        let mut rig = Rig::new(View::Whole, 1, 1);
        let g = &mut rig.graph;
        let head = g.variable("head", Role::Parameter, &[2], Init::Values(vec![1.0, -0.5]))?;
        g.variable("between", Role::Statistic, &[1], Init::Fill(0.0))?;
        let tail = g.variable("tail", Role::Parameter, &[1], Init::Fill(0.25))?;
        let x = g.concat(&[g.info(head)?.value, g.info(tail)?.value], 0)?;
        let loss = call!(g, reduce(Fold::Sum, pow(x, 4.0), 0));
        let step = Step { loss, rate: g.scalar(0.1)?, max_norm: Some(g.scalar(2.0)?), gate: None };
        call!(g, minimize(rig.program, optimizer(name, method, &[tail, head]), step));
        rig.output(x);
        for (device_name, device) in devices() {
            // The sixth pass reports what it started from.
            let outputs = rig.run_passes(&device, &[pass(); 6]);
            assert_close(
                &outputs[0],
                &floats(&answers()["optimizers"][name]),
                1e-5,
                &format!("{name} on {device_name}"),
            );
        }
    }
    Ok(())
}
