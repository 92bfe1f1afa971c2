from collections.abc import Sequence

from sandlot import Applied, Heads, Layout, Linear, Memory, Option, Policy, Request, Tensor, encode


class Residual(Policy):
    """One hidden layer, with a shortcut around a second."""

    width = Option(64, "The width of both layers.", min=1, max=4096)

    def create(self, request: Request) -> Layout:
        self.spaces = list(request.inputs.values())
        self.first = Linear("first", sum(space.choices for space in self.spaces), self.width, gain=1)
        self.second = Linear("second", self.width, self.width, gain=1)
        self.heads = Heads(request.heads, self.width)
        return Layout(self.width)

    def apply(self, inputs: Sequence[Tensor], memory: Memory) -> Applied:
        encoded = [encode(space, x).flatten() for space, x in zip(self.spaces, inputs, strict=True)]
        x = self.first(Tensor.concat(encoded)).tanh()
        return Applied(self.heads(x + self.second(x).tanh()))
