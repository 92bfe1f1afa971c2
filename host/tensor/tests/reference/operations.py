"""Asks PyTorch for each operation's value and gradients, and writes `operations.json` beside this file.

A case lists its inputs as `T` (time and batch), `B` (batch) or `W` (neither), with their fixed axes. The gradient is
that of the sum of the result times fixed random weights.
"""

import json
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, Normal, kl_divergence

TIME, BATCH = 3, 5
LEADS = {"T": [TIME, BATCH], "B": [BATCH], "W": []}


def accumulate(x: Tensor, decay: Tensor, reverse: bool) -> Tensor:
    y, steps = torch.zeros_like(x[0]), {}
    for t in reversed(range(TIME)) if reverse else range(TIME):
        y = steps[t] = x[t] + decay[t] * y
    return torch.stack([steps[t] for t in range(TIME)])


def rnn(x: Tensor, h: Tensor, w: Tensor, b: Tensor, reverse: bool) -> Tensor:
    steps = {}
    for t in reversed(range(TIME)) if reverse else range(TIME):
        h = steps[t] = torch.tanh(x[t] + h @ w + b)
    return torch.stack([steps[t] for t in range(TIME)])


def conv(x: Tensor, w: Tensor, b: Tensor, stride: tuple[int, int], padding: tuple[int, int]) -> Tensor:
    return F.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), b, stride, padding).permute(0, 2, 3, 1)


def index(x: Tensor) -> Tensor:
    """0, 1 or 2."""
    return (x.detach().abs() * 2).floor().clamp(max=2).long()


def masked(logits: Tensor) -> Categorical:
    return Categorical(logits=logits.masked_fill(torch.tensor([False, False, False, True]), -1e9))


def slope(x: Tensor, w: Tensor) -> Tensor:
    return torch.autograd.grad(torch.tanh(x @ w).sum(), x, create_graph=True)[0]


def whole(x: Tensor) -> Tensor:
    """Integers of either sign, of up to 23 bits."""
    return (x.detach() * 50).floor().long() * 100_003


def bits(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    """A remainder shows an error in any bit, which a relative tolerance would not."""
    return lambda a, b: function(whole(a), whole(b)) % 101 + a * b


def on_image(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: function(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def transposed_conv(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return on_image(lambda x: F.conv_transpose2d(x, w.permute(3, 2, 0, 1), b, (2, 3), (1, 0), (1, 2)))(x)


def replaced(x: Tensor, i: Tensor, values: Tensor) -> Tensor:
    """One index at a time, since PyTorch leaves the winner among equal indices open."""
    for turn in range(i.shape[1]):
        x = x.scatter(1, index(i)[:, turn, None, None].expand(-1, 1, 2), values[:, turn, None])
    return x


def by_rows(function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    return torch.stack([function(*row) for row in zip(*operands, strict=True)])


def rounds(h: Tensor, w: Tensor, stops: bool) -> Tensor:
    running = torch.ones(BATCH, 1, dtype=torch.bool)
    for number in range(4):
        h = torch.where(running, torch.tanh(h @ w + number / 4), h)
        running = running & ~((h[:, :1] > 0.3) & stops)
    return h


def steepness(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The gradient of a function at its first operand, so that the case checks the gradients of its gradient."""
    return lambda *x: torch.autograd.grad(function(*x).tanh().sum(), x[0], create_graph=True)[0]


LOW_BITS = 2**24 - 1

CASES: dict[str, tuple[str, Callable[..., Tensor]]] = {
    "neg": ("B3", lambda x: -x),
    "abs": ("B3", torch.abs),
    "exp": ("B3", torch.exp),
    "log": ("B3", lambda x: x.abs().log()),
    "sqrt": ("B3", lambda x: x.abs().sqrt()),
    "tanh": ("B11", torch.tanh),
    "sigmoid": ("B3", torch.sigmoid),
    "relu": ("B11", torch.relu),
    "softplus": ("B3", F.softplus),
    "sin": ("B3", torch.sin),
    "cos": ("B3", torch.cos),
    "floor": ("B3", lambda x: x.floor() * x),
    "detach": ("B3", lambda x: x.detach() * x),
    "add": ("T2,3 W3", torch.add),
    "sub": ("T3 B3", torch.sub),
    "mul": ("B4,1 B1,3", torch.mul),
    "div": ("B3 W3", lambda a, b: a / b.exp()),
    "min": ("B3 B3", torch.minimum),
    "max": ("B9 W9", torch.maximum),
    "tied_min": ("B3", lambda x: torch.minimum(x, x.clamp(-0.5, 0.5))),
    "select": ("B3 B3", lambda a, b: torch.where(a < b, a * a, b)),
    "clamp": ("B9", lambda x: x.clamp(-0.5, 0.7)),
    "whole_power": ("B3", lambda x: x**3),
    "inverse_power": ("B3", lambda x: x.exp() ** -2),
    "fractional_power": ("B3", lambda x: x.abs() ** 0.6),
    "slice": ("B2,5,2", lambda x: x[:, :, 1:4]),
    "narrow_concat": ("B2,1 B2,2", lambda a, b: torch.cat([a, b], -1)),
    "wide_concat": ("B2,3,2 W2,1,2", lambda a, b: torch.cat([a, b.expand(BATCH, -1, -1, -1)], -2)),
    "permute": ("B2,3,4", lambda x: x.permute(0, 3, 1, 2)),
    "reshape": ("B2,6", lambda x: x.reshape(BATCH, 4, 3).sum(-1)),
    "narrow_sum": ("B2,3", lambda x: x.sum(-2)),
    "wide_sum": ("T2,5,2", lambda x: x.sum(-2)),
    "narrow_max": ("B4", lambda x: x.amax(-1)),
    "wide_max": ("W3,20", lambda x: x.amax(-1)),
    "tied_max": ("B9", lambda x: x.clamp(-0.5, 0.2).amax(-1) + x.sum(-1)),
    "mean_along": ("B10", lambda x: x.mean(-1)),
    "sum_batch": ("T3", lambda x: x.sum((0, 1))),
    "max_batch": ("B3", lambda x: x.amax(0)),
    "standardise": ("T2", lambda x: (x - x.mean((0, 1))) / x.std((0, 1), correction=0)),
    "masked_mean": ("T", lambda x: x[x > 0].mean()),
    "argmax": ("B10", lambda x: x.argmax(-1) * x.sum(-1)),
    "take": ("B3 B", lambda x, i: x.gather(1, index(i)[:, None])[:, 0]),
    "embedding": ("W3,4 B", lambda table, i: table[index(i)]),
    "log_softmax": ("B2,5", lambda x: x.log_softmax(-1)),
    "layer_norm": ("B12", lambda x: F.layer_norm(x, [12])),
    "linear": ("T7 W7,5 W5", lambda x, w, b: x @ w + b),
    "vector_linear": ("B2,3 W3,16 W16", lambda x, w, b: x @ w + b),
    "unbatched_linear": ("W2,3 W3,4 W4", lambda x, w, b: x @ w + b),
    "batched_weight": ("B3 B3,2", lambda x, w: (x[:, None] @ w)[:, 0]),
    "conv": ("B4,3,2 W2,2,2,16 W16", lambda x, w, b: conv(x, w, b, (2, 1), (0, 0))),
    "padded_conv": ("B5,4,2 W3,2,2,3 W3", lambda x, w, b: conv(x, w, b, (2, 3), (1, 1))),
    "accumulate": ("T2 T2", lambda x, decay: accumulate(x, decay, False)),
    "accumulate_reverse": ("T T", lambda x, decay: accumulate(x, decay, True)),
    "shift": ("T2", lambda x: torch.cat([x[:1] * 0, x[:-1]])),
    "shift_reverse": ("T2", lambda x: torch.cat([x[1:], x[:1] * 0])),
    "ends": ("T2", lambda x: x[0] * x[-1]),
    "sum_time": ("T2", lambda x: x.sum(0)),
    "scan": ("T9 B9 W9,9 W9", lambda x, h, w, b: rnn(x, h, w, b, False)),
    "scan_reverse": ("T2 B2 W2,2 W2", lambda x, h, w, b: rnn(x, h, w, b, True)),
    "second_order": ("B3 W3,4", slope),
    "categorical": ("B4 B", lambda x, i: masked(x).log_prob(index(i)) + 2 * masked(x).entropy()),
    "categorical_kl": ("B2,3 B2,3", lambda p, q: kl_divergence(Categorical(logits=p), Categorical(logits=q)).sum(-1)),
    "bernoulli": (
        "B3 B3",
        lambda x, v: (Bernoulli(logits=x).log_prob((v > 0).double()) + 2 * Bernoulli(logits=x).entropy()).sum(-1),
    ),
    "bernoulli_kl": ("B3 B3", lambda p, q: kl_divergence(Bernoulli(logits=p), Bernoulli(logits=q)).sum(-1)),
    "normal": ("B2 W2 B2", lambda m, s, v: (Normal(m, s.exp()).log_prob(v) + 2 * Normal(m, s.exp()).entropy()).sum(-1)),
    "normal_kl": ("B2 W2 B2 B2", lambda m, s, n, t: kl_divergence(Normal(m, s.exp()), Normal(n, t.exp())).sum(-1)),
    "tanh_log_slope": ("B2", lambda x: (1 - x.tanh() ** 2).log().sum(-1)),
    "atan2": ("B9 B9", torch.atan2),
    "remainder": ("B9 W9", lambda a, b: torch.remainder(a * 3.01, b)),
    "floor_div": ("B9 B9", lambda a, b: torch.floor_divide(a.detach() * 3.01, b.detach()) * a),
    "whole_remainder": ("B9 B9", bits(lambda a, b: a % (b // 1000 | 1))),
    "whole_floor_div": ("B9 B9", bits(lambda a, b: a // (b // 100_000 | 1))),
    "bit_and": ("B9 B9", bits(torch.bitwise_and)),
    "bit_or": ("B9 B9", bits(torch.bitwise_or)),
    "bit_xor": ("B9 B9", bits(torch.bitwise_xor)),
    "shift_left": ("B9 B9", bits(lambda a, b: a << b % 37 & LOW_BITS)),
    "shift_right": ("B9 B9", bits(lambda a, b: a >> b % 37)),
    "wrapping_add": ("B9 B9", bits(lambda a, b: a + b & LOW_BITS)),
    "wrapping_mul": ("B9 B9", bits(lambda a, b: a * b & LOW_BITS)),
    "bit_count": ("B9 B9", bits(lambda a, _: (a[..., None] >> torch.arange(24) & 1).sum(-1))),
    "gather": ("B2,3,2 B2,4,2", lambda x, i: x.gather(2, index(i))),
    "gather_last": ("T2,3 B1,4", lambda x, i: x.gather(3, index(i).expand(TIME, -1, 2, -1))),
    "gather_from_table": ("W3,2 T4,2", lambda x, i: x.expand(TIME, BATCH, -1, -1).gather(2, index(i))),
    "index_select": ("B2,3,2 B2,2", lambda x, i: by_rows(lambda x, i: x[:, i], x, index(i))),
    "index_select_shared": ("B2,3,2 W4", lambda x, i: x[:, :, index(i)]),
    "long_take": ("B40 B", lambda x, i: x.gather(1, 17 * index(i)[:, None])[:, 0]),
    "scatter_add": ("B3,2 B4,2 B4,2", lambda x, i, v: x.scatter_add(1, index(i), v)),
    "index_put": ("B3,2 B4 B4,2", replaced),
    "index_add": ("W3,2 B4 W2", lambda x, i, v: by_rows(lambda i: x.index_add(0, i, v.expand(4, 2)), index(i))),
    "sum_by_index": ("T4,2 T4", lambda v, i: v.new_zeros(3, 2).index_add(0, index(i).flatten(), v.reshape(-1, 2))),
    "one_hot_linear": (
        "B2 B W302,2 W2",
        lambda x, i, w, b: torch.cat([x, F.one_hot(140 * index(i), 300)], -1) @ w + b,
    ),
    "top_k": ("B2,7", lambda x: torch.add(*x.sort(descending=True, stable=True))[..., :3]),
    "matmul": ("B2,3,5 B2,5,6", torch.matmul),
    "matmul_broadcast": ("T2,1,2,3 B2,3,2", lambda a, b: a @ b[:, None]),
    "matmul_vectors": ("B11 B11", lambda a, b: (a * b).sum(-1)),
    "matmul_unbatched": ("W2,5,7 W2,7,19", torch.matmul),
    "matmul_shared_right": ("B2,3,4 W2,4,3", torch.matmul),
    "matmul_shared_left": ("W3,4 B4", lambda a, b: b @ a.T),
    "matmul_second_order": ("B2,3 B3,4", steepness(torch.matmul)),
    "softmax": ("B2,9", lambda x: x.softmax(-1)),
    "max_pool": ("B5,4,2", on_image(lambda x: F.max_pool2d(x, (3, 2), (2, 1), (1, 0)))),
    "tied_max_pool": ("B4,4,1", on_image(lambda x: F.max_pool2d(x - x.detach() + x.detach().floor(), 3, 2, 1))),
    "avg_pool": ("B5,4,2", on_image(lambda x: F.avg_pool2d(x, (3, 2), (2, 1), (1, 0)))),
    "conv_transpose": ("B2,2,3 W3,2,2,3 W2", transposed_conv),
    "pad_value": ("B2,4", lambda x: F.pad(x, (2, 1), value=0.5)),
    "pad_edge": ("B2,4", lambda x: F.pad(x, (2, 3), "replicate")),
    "pad_reflect": ("B2,4", lambda x: F.pad(x, (2, 3), "reflect")),
    "pad_wrap": ("B2,4", lambda x: F.pad(x, (2, 3), "circular")),
    "slice_time": ("T2", lambda x: x[-2:].transpose(0, 1) * x[1][:, None]),
    "step_number": ("T", lambda x: x * torch.arange(TIME)[:, None]),
    "loop": ("B3 W3,3", lambda h, w: rounds(h, w, False)),
    "loop_until": ("B3 W3,3", lambda h, w: rounds(h, w, True)),
}

OPTIMIZERS: dict[str, Callable[[list[Tensor]], torch.optim.Optimizer]] = {
    "adam": lambda p: torch.optim.Adam(p, 0.1, eps=1e-5),
    "adamw": lambda p: torch.optim.AdamW(p, 0.1, eps=1e-5, weight_decay=0.3),
    "rmsprop": lambda p: torch.optim.RMSprop(p, 0.1, alpha=0.9, eps=1e-3, momentum=0.5),
    "sgd": lambda p: torch.optim.SGD(p, 0.1, momentum=0.5),
}


def draw(shape: list[int]) -> Tensor:
    """Short decimals that are never zero."""
    return (torch.randint(-150, 150, shape).double() * 2 + 1) / 200


def numbers(x: Tensor) -> list[float]:
    return [float(f"{value:.7g}") for value in x.flatten().tolist()]


def ask(signature: str, function: Callable[..., Tensor]) -> dict[str, object]:
    specs = [(word[0], [int(dim) for dim in word[1:].split(",") if dim]) for word in signature.split()]
    inputs = [draw(LEADS[lead] + dims).requires_grad_() for lead, dims in specs]
    result = function(*inputs)
    weights = draw(list(result.shape))
    gradients = torch.autograd.grad((result * weights).sum(), inputs, materialize_grads=True)
    return {
        "inputs": [
            {"lead": lead, "dims": dims, "values": numbers(x), "gradient": numbers(gradient)}
            for (lead, dims), x, gradient in zip(specs, inputs, gradients, strict=True)
        ],
        "weights": numbers(weights),
        "result": numbers(result),
    }


def descend(make: Callable[[list[Tensor]], torch.optim.Optimizer]) -> list[float]:
    """Five steps on the sum of fourth powers, with the gradient clipped to norm 2."""
    x = torch.tensor([1.0, -0.5, 0.25], dtype=torch.float64, requires_grad=True)
    optimizer = make([x])
    for _ in range(5):
        optimizer.zero_grad()
        (x**4).sum().backward()
        torch.nn.utils.clip_grad_norm_([x], 2.0)
        optimizer.step()
    return numbers(x)


def main() -> None:
    torch.manual_seed(0)
    answers: dict[str, object] = {"optimizers": {name: descend(make) for name, make in OPTIMIZERS.items()}}
    answers |= {name: ask(*case) for name, case in CASES.items()}
    lines = [
        f'"{name}":{json.dumps(answer, separators=(",", ":"), allow_nan=False)}' for name, answer in answers.items()
    ]
    Path(__file__).with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
