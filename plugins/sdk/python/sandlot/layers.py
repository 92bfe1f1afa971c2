"""Building blocks of networks. Weights start orthogonal, and biases at zero."""

import math
from collections.abc import Callable, Sequence

from .modes import BatchNorm, Dropout
from .network import Head
from .spaces import Box, Discrete, MultiDiscrete, Space
from .tensor import Tensor
from .variable import Init, Variable

MAX_PIXEL = 65_536
"""An image whose upper bound is greater than this is treated as unbounded, and is not divided by it."""


class Linear:
    """A fully connected layer along the last axis."""

    def __init__(self, name: str, inputs: int, outputs: int, gain: float = math.sqrt(2)) -> None:
        self.weight = Variable.parameter(f"{name}.weight", [inputs, outputs], Init.orthogonal(float(gain)))
        self.bias = Variable.parameter(f"{name}.bias", [outputs])

    def __call__(self, x: Tensor) -> Tensor:
        return x.linear(self.weight.read(), self.bias.read())


class Conv:
    """A convolution over [height, width, channels], with a square kernel."""

    def __init__(self, name: str, inputs: int, outputs: int, kernel: int, stride: int = 1, padding: int = 0) -> None:
        self.weight = Variable.parameter(f"{name}.weight", [kernel, kernel, inputs, outputs], Init.orthogonal(2**0.5))
        self.bias, self.stride, self.padding = Variable.parameter(f"{name}.bias", [outputs]), stride, padding

    def __call__(self, x: Tensor) -> Tensor:
        return x.conv2d(self.weight.read(), self.bias.read(), self.stride, self.padding)


class ConvTranspose:
    """A transposed convolution over [height, width, channels], with a square kernel. It enlarges by its stride."""

    def __init__(self, name: str, inputs: int, outputs: int, kernel: int, stride: int = 1, padding: int = 0) -> None:
        self.weight = Variable.parameter(f"{name}.weight", [kernel, kernel, outputs, inputs], Init.orthogonal(2**0.5))
        self.bias, self.stride, self.padding = Variable.parameter(f"{name}.bias", [outputs]), stride, padding

    def __call__(self, x: Tensor) -> Tensor:
        return x.conv_transpose2d(self.weight.read(), self.bias.read(), self.stride, self.padding)


class Embedding:
    """A learned vector for each of some classes, which starts as standard normal numbers."""

    def __init__(self, name: str, classes: int, features: int) -> None:
        self.weight = Variable.parameter(f"{name}.weight", [classes, features], Init.normal(1.0))

    def __call__(self, index: Tensor) -> Tensor:
        return self.weight.read().embedding(index)


class LayerNorm:
    """Standardises the last axis, and then scales and shifts it by learned amounts."""

    def __init__(self, name: str, features: int) -> None:
        self.scale = Variable.parameter(f"{name}.scale", [features], 1.0)
        self.shift = Variable.parameter(f"{name}.shift", [features])

    def __call__(self, x: Tensor) -> Tensor:
        return x.layer_norm() * self.scale.read() + self.shift.read()


class Stack:
    """Hidden layers, each linear, then perhaps normalised, then activated, and then perhaps thinned by dropout.

    They are named `layer0` and so on. `features` is the length of the last one's output.
    """

    def __init__(
        self,
        inputs: int,
        widths: Sequence[int],
        activation: Callable[[Tensor], Tensor] = Tensor.tanh,
        layer_norm: bool = False,
        *,
        batch_norm: bool = False,
        dropout: float = 0.0,
    ) -> None:
        self.layers: list[list[Callable[[Tensor], Tensor]]] = []
        self.features = inputs
        for index, width in enumerate(widths):
            self.layers.append([Linear(f"layer{index}", self.features, width)])
            self.layers[-1] += [LayerNorm(f"norm{index}", width)] if layer_norm else []
            self.layers[-1] += [activation, Dropout(dropout)]
            self.features = width
        if batch_norm:
            for index, width in enumerate(widths):
                self.layers[index].insert(1, BatchNorm(f"batch_norm{index}", width))

    def __call__(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            for part in layer:
                x = part(x)
        return x


class Heads:
    """A linear layer for each head of a request. With no heads, it gives the features themselves."""

    def __init__(self, heads: Sequence[Head], features: int) -> None:
        self.layers = [Linear(head.name, features, head.size, head.gain) for head in heads]

    def __call__(self, features: Tensor) -> list[Tensor]:
        return [layer(features) for layer in self.layers] or [features]


def encode(space: Space, x: Tensor) -> Tensor:
    """A value as a network should see it: choices as one-hot vectors, and bytes and images divided by their bound.

    A box keeps its shape. Flattened, the result has `space.choices` entries.
    """
    match space:
        case Discrete():
            return x.one_hot(space.n)
        case MultiDiscrete():
            return Tensor.concat([x[index].one_hot(size) for index, size in enumerate(space.sizes)])
        case Box(dtype="u8"):
            return x * (1 / max(1, *(min(high, 255) for _, high in space.bounds())))
        case Box(is_image=True):
            reach = max(abs(bound) for bounds in space.bounds() for bound in bounds)
            return x * (1 / reach) if 0 < reach < MAX_PIXEL and reach != 1 else x
        case _:
            return x
