"""Methods of `Tensor` that work along time, and its loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..bindings import tensors
from . import core

open_loops: list[int] = []
"""The count of each loop whose body is being recorded."""


def first(x: core.Tensor) -> core.Tensor:
    """A sequence's first step."""
    return core.Tensor(tensors.first(x.handle))


def last(x: core.Tensor) -> core.Tensor:
    """A sequence's last step."""
    return core.Tensor(tensors.last(x.handle))


def sum_time(x: core.Tensor) -> core.Tensor:
    """The sum of a sequence's steps."""
    return core.Tensor(tensors.sum_time(x.handle))


def step(x: core.Tensor, time: int) -> core.Tensor:
    """One step of a sequence, counted from the end if `time` is negative."""
    return core.Tensor(tensors.step(x.handle, time))


def slice_time(x: core.Tensor, time: int, length: int) -> core.Tensor:
    """Some steps of a sequence, from the step `time` on, as [batch, length, ...]."""
    return core.Tensor(tensors.slice_time(x.handle, time, length))


def step_number() -> core.Tensor:
    """Each step's number in its sequence, from 0 on, as [time, batch]."""
    return core.Tensor(tensors.step_number())


def accumulate_future(x: core.Tensor, decay: core.Operand) -> core.Tensor:
    """y[t] = x[t] + decay[t] * y[t + 1]."""
    return core.Tensor(tensors.accumulate(x.handle, core.handle(decay), True))


def accumulate_past(x: core.Tensor, decay: core.Operand) -> core.Tensor:
    """y[t] = x[t] + decay[t] * y[t - 1]."""
    return core.Tensor(tensors.accumulate(x.handle, core.handle(decay), False))


def following(x: core.Tensor) -> core.Tensor:
    """Each step's successor; zero after the last."""
    return core.Tensor(tensors.shift(x.handle, True))


def preceding(x: core.Tensor) -> core.Tensor:
    """Each step's predecessor; zero before the first."""
    return core.Tensor(tensors.shift(x.handle, False))


def scan(
    sequences: Sequence[core.Tensor], initial: Sequence[core.Tensor], body: core.Body, reverse: bool = False
) -> list[core.Tensor]:
    """Loops over time. `body` turns a step of each sequence and the carries into the next carries and its outputs."""
    step = tensors.begin_scan(core.handles(sequences), core.handles(initial), reverse)
    carries, outputs = body(core.wrapped(step.inputs), core.wrapped(step.carries))
    return core.wrapped(tensors.end_scan(core.handles(carries), core.handles(outputs)))


def iterate(
    count: int,
    initial: Sequence[core.Operand],
    body: Callable[[core.Tensor, list[core.Tensor]], Sequence[core.Operand]],
    until: Callable[[list[core.Tensor]], core.Tensor] | None = None,
) -> list[core.Tensor]:
    """Loops `count` times. `body` turns the round's number and the carries into the next carries. Returns the last.

    `body` is called once, to record. `until` is given the next carries: a row for which it is not zero keeps them, and
    takes no more rounds. The loop works while acting, and may be nested.
    """
    start = tensors.begin_loop(count, core.handles(initial))
    open_loops.append(count)
    try:
        following = core.handles(body(core.Tensor(start.round), core.wrapped(start.carries)))
        done = until(core.wrapped(following)) if until else None
    finally:
        open_loops.pop()
    return core.wrapped(tensors.end_loop(following, core.optional(done)))
