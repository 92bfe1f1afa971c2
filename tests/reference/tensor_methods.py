"""Evaluates what a PyTorch user would type, and writes each result and its gradient to `tensor_methods.json`.

`tests/plugins/tensor_methods.py` evaluates the same text in the sandbox. There `torch` stands for `Tensor`.
"""

import json
import math
from pathlib import Path

import torch
from torch import Tensor

BATCH = 3
SHAPES = {"x": [BATCH, 4], "m": [BATCH, 2, 3], "v": [BATCH], "w": [4, 2]}
"""All but `w` have a batch axis."""

EXPRESSIONS = """
x.mean(-1); x.mean(1); x.mean(dim=0); x.mean(axis=-1, keepdims=True); x.mean(axis=1); m.mean((1, 2)); m.mean([0, -1])
x.sum(-1); m.sum(1, keepdim=True); m.sum(dim=(-2, -1)); v.sum(0); v.sum(); v.mean(); w.sum(0); w.mean(1)
x.var(-1); m.std(1, keepdim=True); v.std(); v.var(unbiased=False); x.std(0); w.var(); x.var(1, correction=0)
x.max(dim=-1).values; x.max(dim=1)[1]; m.min(dim=1, keepdim=True)[0]; m.min(dim=1).indices; v.max(); v.min(); w.max()
x.max(-1, keepdim=True)[0]; x.amax(0); m.amin((1, 2)); x.max(x * x); x.maximum(-x); x.minimum(x * 2)
x.argmax(-1); m.argmax(1); m.argmin(dim=1, keepdim=True); x.norm(dim=-1); m.norm(1, 1); w.norm(); (x * 0).norm(dim=1)
(x > 0).any(-1); (x > -0.5).all(dim=1); m.logsumexp(1); x.logsumexp(0, keepdim=False); m.prod(-1); m.cumsum(-1); x.cumsum(1)
x.softmax(-1); m.softmax(dim=1); m.log_softmax(1); x.log_softmax(dim=-1)
m.view(-1, 6); m.reshape([-1, 3, 2]); m.view(m.size(0), -1); x.reshape(x.shape[0], -1, 2); v.view(-1, 1); v[:, None].view(-1)
x.reshape(*x.shape[:-1], 2, -1); x.view(x.shape[:-1] + (2, 2)); w.reshape(-1); w.view(2, -1); m.flatten(1).view_as(m)
m.flatten(1); m.flatten(-2); m.flatten(start_dim=1); w.flatten(); x.unflatten(-1, (2, -1))
x.unsqueeze(1); x.unsqueeze(-1); v.unsqueeze(1); w.unsqueeze(0); x[:, :1].squeeze(-1); m[:, :1].squeeze(); x.squeeze(1)
m.transpose(1, 2); m.transpose(-1, -2); m.permute(0, 2, 1); m.permute((0, -1, -2)); m.mT; w.T; w.t()
x[:, 0]; x[..., -1]; x[:, 1:3]; x[:, ::2]; m[:, 1]; m[:, 0, 1:]; m[..., None, :]; x[:, [2, 0]]; w[1, :]; w[2:, 0]; w[None]
torch.cat([x, x * 2], dim=1); torch.cat((m, m), -1); torch.cat([w, w]); torch.concat([m, m], dim=1)
torch.stack([v, v * 2], dim=1); torch.stack([x, -x], -1); torch.stack([x, -x], 1); torch.stack([w, w])
x.chunk(2, dim=-1)[1]; x.split(3, 1)[1]; x.split([1, 3], -1)[1]; m.unbind(1)[1]; x.flip(-1); m.flip(dims=[1, 2]); x.roll(1, -1)
v[:, None].expand(-1, 3); w[:1, :].expand(x.size(0), -1); v[:, None].expand_as(x); x.repeat(1, 2); w.repeat(2, 1, 2)
x.detach() * x; x.float().clone().contiguous().to("cpu"); (x * 3).long(); x.relu().bool(); x == x.relu(); x != x.relu()
x @ w; x.matmul(w); w.T @ w; x ** 3; 2 ** x; x.abs() ** x; x ** (x * 2).floor().detach(); x.pow(2); +x; x.square()
x.clamp(min=0); x.clamp(max=0.1); x.clamp(min=-0.5, max=0.5); x.clip(-0.5, 0.5); x.clamp_min(0.2); x.clamp_max(0.2)
where(x > 0, x, 0); x.masked_fill(x < 0, 7); (x > 0) & (x < 1); (x < 0) | (x > 1); ~(x > 0); x.gt(0); x.lerp(x * x, 0.25)
x.sign(); x.ceil(); (x * 3).trunc(); ((x * 8).floor() / 2).round(); x.abs().rsqrt(); x.reciprocal(); x.abs().log2(); (x / 2).tan()
x.abs().log1p(); (x * 1e-6).log1p() * 1e6; x.expm1(); (x * 1e-6).expm1() * 1e6; x.log().isnan(); (1 / x.relu()).isinf()
torch.zeros_like(x) + x; torch.ones(x.shape[0], 2); torch.full_like(v, 3); torch.arange(1, 4) * m; torch.zeros(2, 2)
x * x.size(-1) * x.ndim * len(x.shape) * len(w) * w.numel() * m.dim() / 100
x.gather(1, x.argmin(1, keepdim=True)); m.gather(1, m.argsort(1)); m.gather(-1, m.argmax(-1, keepdim=True)); x.atan2(v[:, None])
x.scatter(1, x.argmax(1, keepdim=True), 9); m.scatter(1, m.argsort(1), m * 2); x.scatter_add(1, (x > 0).long(), x * x)
x.index_select(1, torch.arange(1, 3)); x.index_add(1, torch.arange(2), x[:, 2:]); x.index_copy(1, torch.arange(2), x[:, 2:])
x.topk(2).values; x.topk(2, dim=1, largest=False)[1]; m.topk(1, 1)[0]; x.sort(-1)[0]; m.sort(1, descending=True).indices
m @ m.mT; m.bmm(m.transpose(1, 2)); w @ m; x @ w[:, 0]; w[:, 0].dot(w[:, 1]); m.unsqueeze(1) @ m.mT.unsqueeze(1)
x * 9 // 2; x * 9 % 2; x % -0.7; 7 % (x + 4).detach(); 7 // (x + 4); (x * 9).long() & 5; 3 | (x * 9).long(); (x * 9).long() ^ -3
(x * 9).long().abs() << 2; 1 << (x * 3).long().abs(); (x * 99).long() >> 1; (x > 0) ^ (x > 1)
m.pad(-1, 2, 1, "reflect") => F.pad(m, (2, 1), "reflect"); m.pad(1, 1, 0, value=4) => F.pad(m, (0, 0, 1, 0), value=4)
m.pad(2, 0, 2, "circular") => F.pad(m, (0, 2), "circular"); m.pad(-1, 2, 0, "replicate") => F.pad(m, (2, 0), "replicate")
m[..., None].max_pool2d((1, 2), 1)[..., 0] => F.max_pool2d(m, (1, 2), 1); m[..., None].max_pool2d(2)[..., 0] => F.max_pool2d(m, 2)
m[..., None].avg_pool2d(2, padding=1)[..., 0] => F.avg_pool2d(m, 2, padding=1)
m[..., None].conv_transpose2d(w.view(4, 2, 1, 1), stride=2)[..., 0] => F.conv_transpose2d(m[:, None], w[None, None], stride=2)[:, 0]
torch.iterate(3, [x], lambda i, own: [own[0].sin() * i + x])[0] => (x.sin() + x).sin() * 2 + x
torch.iterate(9, [v.abs()], lambda i, own: [own[0] + 1], lambda own: own[0] > 4)[0] => v.abs() % 1 + 4
"""
"""Cases are separated by `;` or a line's end. One that PyTorch spells otherwise has that spelling after `=>`."""


def numbers(x: Tensor) -> list[float]:
    return [float(f"{value:.7g}") for value in x.flatten().tolist()]


def case(text: str, inputs: dict[str, Tensor]) -> dict[str, object]:
    """The loss of the gradient weights entry `i` of a row by cos(i)."""
    text, _, other = text.partition(" => ")
    result = eval(other or text, {"torch": torch, "where": torch.where, "F": torch.nn.functional, **inputs}).double()
    # No other axis that comes first has the batch's size.
    batched = result.shape[:1] == (BATCH,)
    dims = list(result.shape[batched:])
    loss = (result * torch.arange(math.prod(dims)).cos().reshape(dims)).sum()
    every = list(inputs.values())
    # PyTorch has no gradient for `//`.
    flat = not loss.requires_grad or "//" in text
    found = [0 * x for x in every] if flat else torch.autograd.grad(loss, every, materialize_grads=True)
    slopes = {name: numbers(slope) for name, slope in zip(inputs, found, strict=True) if slope.any()}
    return {"text": text, "batched": batched, "dims": dims, "values": numbers(result), "gradients": slopes}


def main() -> None:
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    inputs = {name: (torch.randn(shape).round(decimals=3)).requires_grad_() for name, shape in SHAPES.items()}
    given = {name: {"shape": SHAPES[name], "values": numbers(x)} for name, x in inputs.items()}
    texts = [text.strip() for line in EXPRESSIONS.strip().splitlines() for text in line.split(";")]
    lines = [json.dumps(own, separators=(",", ":")) for own in (given, *(case(text, inputs) for text in texts))]
    Path(__file__).with_suffix(".json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
