// Every operation that an acting program can hold: how it is recorded, and what it must give for the numbers `a` and `b`.
// The probe includes this file for the left sides, and `tests/program/executors.rs` for the right sides.
operations! {
    |a, b|
    "neg": -a => -a;
    "abs": a.abs() => a.abs();
    "exp": a.exp() => a.exp();
    "log": a.log() => a.ln();
    "sqrt": a.sqrt() => a.sqrt();
    "tanh": a.tanh() => a.tanh();
    "sigmoid": a.sigmoid() => 1.0 / (1.0 + (-a).exp());
    "relu": a.relu() => greater(a, 0.0);
    "softplus": a.softplus() => greater(a, 0.0) + (-a.abs()).exp().ln_1p();
    // The sine and the cosine are accurate only for moderate angles, so the largest finite operand is left out.
    "sin": a.equal(3e9).select(0.0, a.sin()) => if a == 3e9 { 0.0 } else { a.sin() };
    "cos": a.equal(3e9).select(0.0, a.cos()) => if a == 3e9 { 0.0 } else { a.cos() };
    "floor": a.floor() => a.floor();
    "is-finite": a.is_finite() => a.is_finite().into();
    "pow, whole": a.pow(-3.0) => 1.0 / (a * a * a);
    "pow, fractional": a.pow(0.5) => a.sqrt();
    "detach": a.detach() => a;
    "add": a + b => a + b;
    "sub": a - b => a - b;
    "mul": a * b => a * b;
    "mul by zero": a * 0.0 => a * 0.0;
    "mul by a comparison": b.less(1.0) * a => f32::from(b < 1.0) * a;
    "div by itself": a / a => if a == 0.0 { f32::NAN } else { 1.0 + a * 0.0 };
    "exp of log": a.log().exp() => a.ln().exp();
    "square of sqrt": a.sqrt().square() => a.sqrt().powi(2);
    "sub from itself": a - a.detach() => a * 0.0;
    "div": a / b => a / b;
    "min": a.min(b) => -greater(-a, -b);
    "max": a.max(b) => greater(a, b);
    "less": a.less(b) => (a < b).into();
    "less-equal": a.less_equal(b) => (a <= b).into();
    "equal": a.equal(b) => (a == b).into();
    "equal to itself": a.equal(a) => (!a.is_nan()).into();
    "select, on it": a.select(b, 7.0) => if a != 0.0 { b } else { 7.0 };
    "select, past it": b.less(1.0).select(7.0, a) => if b < 1.0 { 7.0 } else { a };
    "clamp": a.clamp(-1.0, 1.0) => a.clamp(-1.0, 1.0);
    "concat, permute and slice": stack([a, b]).permute(&[1, 0]).slice(0, 1, 1) => b;
    "sum-along": stack([a, b]).sum_along(-1) => a + b;
    "sum-along, wide": wide(a, b).sum_along(-1) => 36.0 * a + b;
    "mean-along": stack([a, b]).mean_along(-1) => (a + b) / 2.0;
    "max-along": stack([a, b]).max_along(-1) => greater(a, b);
    "max-along, wide": wide(a, b).max_along(-1) => greater(a, b);
    "max-along, across": wide(a, b).permute(&[1, 0]).max_along(0) => greater(a, b);
    "argmax": stack([a, b]).argmax() => if greater(a, b).is_nan() { 2.0 } else { (b > a).into() };
    "argmax, wide": wide(a, b).argmax() => if greater(a, b).is_nan() { 37.0 } else { 20.0 * f32::from(b > a) };
    "log-softmax": stack([a, b]).log_softmax().slice(-1, 0, 1) => {
        let [a, b] = [a, b].map(|x| x - greater(a, b));
        a - (a.exp() + b.exp()).ln()
    };
    "layer-norm": stack([a, b]).layer_norm(1e-5).slice(-1, 0, 1) => {
        let [a, b] = [a, b].map(|x| x - (a + b) / 2.0);
        a / ((a * a + b * b) / 2.0 + 1e-5).sqrt()
    };
    "linear": stack([a, b]).linear(Tensor::constant(&[2, 1], &[2.0, 0.0]), None) => a * 2.0 + b * 0.0;
    "linear and relu": stack([a, b]).linear(Tensor::constant(&[2, 1], &[2.0, -1.0]), None).relu() => greater(a * 2.0 - b, 0.0);
    "linear and tanh": stack([a, b]).linear(Tensor::constant(&[2, 1], &[2.0, -1.0]), None).tanh() => (a * 2.0 - b).tanh();
    "conv2d": {
        let image = stack([a, b]).reshape(&[a.shape().dims[0], 2, 1]);
        image.conv2d(Tensor::constant(&[1, 4, 1, 1], &[5.0, 2.0, -1.0, 5.0]), None, (1, 1), (0, 1)).relu()
    } => greater(a * 2.0 - b, 0.0);
    "one-hot": a.one_hot(3).sum_along(-1) => [0.0, 1.0, 2.0].contains(&a).into();
    "take": stack([b, b + 1.0]).take(a) => if a == 0.0 || a == 1.0 { b + a } else { 0.0 };
    "embedding": Tensor::constant(&[2, 1], &[5.0, 6.0]).embedding(a) => if a == 0.0 || a == 1.0 { 5.0 + a } else { 0.0 };
    "atan2": a.atan2(b) => a.atan2(b);
    // Quotients are exact only up to 2²⁴, so the largest finite operand is left out.
    "floor-div": a.equal(3e9).select(0.0, a.floor_div(b)) => if a == 3e9 { 0.0 } else { (a / b).floor() };
    "remainder": a.equal(3e9).select(0.0, a % b) => if a == 3e9 { 0.0 } else { a - b * (a / b).floor() };
    "bit-and": a & b => bits(a, b, |a, b| Some(a & b));
    "bit-or": a | b => bits(a, b, |a, b| Some(a | b));
    "bit-xor": a ^ b => bits(a, b, |a, b| Some(a ^ b));
    "shift-left": a << b => bits(a, b, |a, b| (b >= 0).then(|| (a << b.min(24)) & LOW_BITS));
    "shift-right": a >> b => bits(a, b, |a, b| (b >= 0).then(|| a >> b.min(32)));
    "wrapping-add": a.wrapping_add(b) => bits(a, b, |a, b| Some((a + b) & LOW_BITS));
    "wrapping-mul": a.wrapping_mul(b) => bits(a, b, |a, b| Some((a * b) & LOW_BITS));
    "bit-count": a.bit_count() => bits(a, 0.0, |a, _| Some((a & LOW_BITS).count_ones().into()));
    "take, wide": wide(b, b).take(a) => if [0.0, 1.0, 2.0].contains(&a) { b } else { 0.0 };
    "gather": stack([b, b + 1.0]).gather(-1, stack([a])) => if a == 0.0 || a == 1.0 { b + a } else { 0.0 };
    "gather, across": Tensor::stack(&[b, b + 1.0], 0).gather(0, a.unsqueeze(0)) => if a == 0.0 || a == 1.0 { b + a } else { 0.0 };
    "index-select": Tensor::constant(&[2], &[5.0, 6.0]).index_select(0, a) => if a == 0.0 || a == 1.0 { 5.0 + a } else { 0.0 };
    "scatter": (stack([a, a]).is_finite() + 2.0).scatter(-1, stack([a]), stack([b])).sum_along(-1) => {
        if a == 0.0 || a == 1.0 { b + 3.0 } else if a.is_finite() { 6.0 } else { 4.0 }
    };
    "scatter, twice": stack([b, b]).scatter(-1, stack([a, a]), Tensor::iota(2)).at(-1, 1) => if a == 1.0 { 1.0 } else { b };
    "scatter-add": stack([b, b]).scatter_add(-1, stack([a, a]), 3.0).at(-1, 1) => if a == 1.0 { b + 6.0 } else { b };
    "index-put": stack([b, b]).index_copy(-1, a.at(0, 0), 7.0).index_add(-1, 1.0, a).at(-1, 1) => b + a;
    "top-k, values": stack([a, b]).top_k(1).0 => greater(a, b);
    "top-k, indices": wide(a, b).top_k(2).1.at(-1, 0) => 20.0 * f32::from(b > a || b.is_nan() && !a.is_nan());
    "matmul": stack([a, b]).unsqueeze(1).matmul(stack([b, a]).unsqueeze(2)) => a * b + b * a;
    "matmul, wide": wide(a, b).unsqueeze(1).matmul(wide(b, a).unsqueeze(2)) => 37.0 * a * b;
    "softmax": stack([a, b]).softmax().at(-1, 0) => {
        let [a, b] = [a, b].map(|x| (x - greater(a, b)).exp());
        a / (a + b)
    };
    "max-pool2d": image(a, b).max_pool2d((1, 2), (1, 2), (0, 0)) => greater(a, b);
    "max-pool2d, padded": image(a, b).max_pool2d((1, 2), (1, 2), (0, 1)).at(1, 0) => a;
    "avg-pool2d": image(a, b).avg_pool2d((1, 3), (1, 3), (0, 1)) => (a + b) / 3.0;
    "conv-transpose2d": {
        let weight = Tensor::constant(&[1, 2, 1, 1], &[2.0, -1.0]);
        image(a, b).conv_transpose2d(weight, None, (1, 1), (0, 1), (0, 0))
    } => b * 2.0 - a;
    "pad, with a value": stack([a]).pad(-1, 1, 1, Padding::Value(3.0)).sum_along(-1) => a + 6.0;
    "pad, reflected": stack([a, b]).pad(-1, 1, 0, Padding::Reflect).at(-1, 0) => b;
    "pad, at the edge": stack([a, b]).pad(-1, 2, 0, Padding::Edge).at(-1, 0) => a;
    "pad, wrapped": stack([a, b]).pad(-1, 0, 1, Padding::Wrap).at(-1, 2) => a;
    "loop": Tensor::iterate(3, &[a], |round, x| vec![x[0] * 0.5 + round * b])[0] => {
        (0..3).fold(a, |x, round| x * 0.5 + round as f32 * b)
    };
    "loop, of no rounds": Tensor::iterate(0, &[a], |_, x| vec![x[0] + b])[0] => a;
    "loop, nested": Tensor::iterate(2, &[a], |_, x| Tensor::iterate(3, x, |_, x| vec![x[0] + b]))[0] => a + 6.0 * b;
    "loop, ended early": Tensor::iterate_until(9, &[a], |round, x| (vec![x[0] + b], round.equal(1.0)))[0] => a + 2.0 * b;
    "grad of relu": slope(a + 1.0, Tensor::relu, b) => if a + 1.0 > 0.0 { b } else { 0.0 };
    "grad of tanh": slope(a * 0.001, Tensor::tanh, b.less(1.0)) => f32::from(b < 1.0) * (1.0 - (a * 0.001).tanh().powi(2));
}
