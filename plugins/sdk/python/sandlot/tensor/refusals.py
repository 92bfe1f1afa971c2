"""What a PyTorch user may try on a tensor that cannot work, each with what to write instead."""

from typing import NoReturn

from ..bindings import tensors
from ..calls import place

NO_VALUE = "a tensor has no value while it is recorded"
TO_SEE = "`x.debug()` prints its values during the run, and a program's `report` logs a number"

CURES = {
    ("item", "tolist", "numpy"): f"{NO_VALUE}; {TO_SEE}",
    ("backward", "requires_grad", "requires_grad_", "retain_grad", "grad_fn"): (
        "the host takes gradients by itself: pass the loss to `Optimizer.minimize`, or call `loss.grad(x)`"
    ),
    ("values", "indices"): "only `x.max(dim=...)` gives these; `x.max(other)` is the elementwise maximum",
    ("data",): "use `x.detach()` to stop a gradient, and a program's `assign` to change a variable",
    ("dtype", "device", "type"): "every value is a float32, and the run chooses the device",
    ("nonzero", "masked_select", "unique", "argwhere"): (
        "a shape cannot depend on values; use `mask.select(x, 0)`, or `x.mean(where=mask)`"
    ),
    ("multinomial",): "use `Distribution.categorical(logits).sample()`",
    ("bernoulli",): "use `Tensor.rand_like(p) < p`",
    ("einsum",): "use `@`, `permute` and `sum`",
    ("equal", "allclose"): f"{NO_VALUE}; `a == b` compares entry by entry",
}


def caution(message: str) -> None:
    """Warns the user about the line that is being recorded."""
    tensors.caution(f"{place()}: {message}")


def missing(x: object, name: str) -> NoReturn:
    """Refuses an attribute that tensors do not have."""
    cure = next((cure for names, cure in CURES.items() if name in names), None)
    if not cure and name.endswith("_") and not name.startswith("_"):
        pure = f"write `x = x.{name[:-1]}(...)`" if hasattr(type(x), name[:-1]) else "make a new one"
        cure = f"a tensor never changes, so {pure}; a program's `assign` changes a variable"
    raise AttributeError(f"a tensor has no `{name}`" + (f": {cure}" if cure else ""), name=name, obj=x)


def truth(_: object) -> bool:
    raise TypeError(
        f"{NO_VALUE}, so `if`, `and`, `or`, `not`, `in`, `assert`, `min` and `max` cannot test it; "
        "use `condition.select(a, b)`, `&`, `|`, `~`, `a.minimum(b)` and `a.maximum(b)`"
    )


def number(_: object) -> NoReturn:
    raise TypeError(
        f"{NO_VALUE}, so `float`, `int` and the module `math` cannot take it; "
        f"use its own methods, such as `x.exp()` and `x.trunc()`; {TO_SEE}"
    )


def assign_entry(x: object, index: object, value: object) -> NoReturn:
    raise TypeError(
        "a tensor never changes, so `x[...] = ...` cannot work; "
        "make a new one with `mask.select(value, x)`, `x.index_copy(-1, index, value)` or `Tensor.stack`"
    )


def where(x: object, *_: object) -> NoReturn:
    """Refused, since libraries differ on whether the condition comes first."""
    raise TypeError("write `sandlot.where(condition, a, b)`, or `condition.select(a, b)`")
