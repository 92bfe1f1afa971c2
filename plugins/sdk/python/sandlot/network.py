"""Networks from an algorithm's side: how to request one, and how to apply it."""

import copy
import json
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from .bindings import networks
from .program import Acting, Program
from .spaces import Parts, parts_to_json
from .tensor import Lead, Tensor, handles, optional, wrapped
from .variable import Variable

N = TypeVar("N", bound="Network")


class Head(NamedTuple):
    """One output of a network: a vector for each row. `gain` is how large it is at first."""

    name: str
    size: int
    gain: float = 1.0


class Request(NamedTuple):
    """What a network must take and give. With no heads it is an encoder, whose one output is its features."""

    inputs: Parts
    heads: Sequence[Head] = ()


class Layout(NamedTuple):
    """The length of the vector that a network's heads read, and the shape of each part of its recurrent state."""

    features: int
    memory: Sequence[Sequence[int]] = ()


class Applied(NamedTuple):
    """Each head, and the recurrent state after each row's step."""

    outputs: Sequence[Tensor]
    memory: Sequence[Tensor] = ()


class Memory(NamedTuple):
    """The recurrent state before each row or each sequence. In a sequence it is zeroed wherever `starts` is 1."""

    state: Sequence[Tensor] = ()
    starts: Tensor | None = None

    def unroll(self, x: Tensor, cell: Callable[[Tensor, Sequence[Tensor]], Sequence[Tensor]]) -> Sequence[Tensor]:
        """Runs a cell, which turns one step's input and the state before into the state after. Returns every row's."""
        if x.shape.lead != Lead.STEPS or any(state.shape.lead == Lead.STEPS for state in self.state):
            return cell(x, self.state)

        def body(step: list[Tensor], carried: list[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
            after = cell(step[0], [step[1].select(0, state) if len(step) > 1 else state for state in carried])
            return after, after

        return Tensor.scan([x] if self.starts is None else [x, self.starts], self.state, body)


class Network:
    """A network, built by whichever policy the config names: `[networks.NAME]`, or else `[policy]`."""

    def __init__(self, name: str, request: Request) -> None:
        heads = [head._asdict() for head in request.heads]
        asked = json.dumps({"format": 1, "inputs": parts_to_json(request.inputs), "heads": heads})
        self.handle = networks.create(name, asked)
        layout = json.loads(networks.layout(self.handle))
        self.layout = Layout(layout["features"], layout.get("memory", ()))

    def __call__(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """The heads of a network without recurrent state."""
        return self.apply(inputs, Memory()).outputs

    def apply(self, inputs: Sequence[Tensor], memory: Memory) -> Applied:
        """The heads and the new recurrent state."""
        applied = networks.apply(self.handle, handles(inputs), handles(memory.state), optional(memory.starts))
        return Applied(wrapped(applied.outputs), wrapped(applied.memory))

    def parameters(self) -> list[Variable]:
        """The network's trainable parameters."""
        return [Variable(own) for own in networks.parameters(self.handle)]

    def weights(self) -> list[Variable]:
        """The network's parameters and statistics. A copy lists them in the same order as its original."""
        return [Variable(own) for own in networks.weights(self.handle)]

    def frozen(self) -> "Network":
        """Freezes the network at its initial weights, which are then no longer trainable parameters."""
        networks.freeze(self.handle)
        return self

    def copy(self: N, name: str) -> N:
        """A frozen copy, which changes only by assignment."""
        other = copy.copy(self)
        other.handle = networks.copy(self.handle, name)
        return other

    def follow(self, program: Program, original: "Network", share: float = 1.0) -> None:
        """Makes a program move this copy's weights part of the way to its original's (Polyak averaging)."""
        for own, theirs in zip(self.weights(), original.weights(), strict=True):
            program.assign(own, theirs.read() if share == 1 else own.read() + share * (theirs.read() - own.read()))


class StatefulNetwork(Network):
    """A network whose recurrent state, if it has any, is kept by each agent and stored with each step."""

    def __init__(self, name: str, request: Request) -> None:
        super().__init__(name, request)
        self.states = {f"{name}{index}": dims for index, dims in enumerate(self.layout.memory)}
        self.is_recurrent = bool(self.states)

    def act(self, acting: Acting, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """The heads while acting. This declares the state, so it is called once, before `recall`."""
        applied = self.apply(inputs, Memory([acting.state(name, dims) for name, dims in self.states.items()]))
        for name, following in zip(self.states, applied.memory, strict=True):
            acting.carry(name, following)
        return applied.outputs

    def stored_state(self, program: Program) -> list[Tensor]:
        """The state that the agent had before each of a learner's rows."""
        return [program[f"state.{name}"] for name in self.states]

    def recall(self, program: Program, inputs: Sequence[Tensor]) -> Applied:
        """Applies the network to a learner's rows. Each step or sequence starts from the state stored with it."""
        stored = self.stored_state(program)
        if stored and stored[0].shape.lead == Lead.STEPS:
            return self.apply(inputs, Memory([state.first() for state in stored], program["start"]))
        return self.apply(inputs, Memory(stored))

    def recall_after(self, applied: Applied, next_inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """The heads for the next observation of each row that gave `applied`, even where the episode has ended."""
        return self.apply(next_inputs, Memory(applied.memory)).outputs
