"""What recurrent policies, such as a GRU or an LSTM, have in common."""

from collections.abc import Callable, Sequence

from .layers import Heads, Linear
from .network import Applied, Layout, Memory, Request
from .options import SubNetwork
from .tensor import Tensor

Cell = Callable[[Tensor, Tensor, Sequence[Tensor]], Sequence[Tensor]]


class Recurrent:
    """An encoder, the two products that feed a cell's gates, and the heads. The state's vectors have the length `size`."""

    def __init__(self, request: Request, encoder: SubNetwork, size: int, gates: int) -> None:
        self.encoder, self.size = encoder.create(Request(request.inputs)), size
        self.from_input = Linear("input", self.encoder.layout.features, gates * size, gain=1)
        self.from_state = Linear("state", size, gates * size, gain=1)
        self.heads = Heads(request.heads, size)

    def layout(self, vectors: int = 1) -> Layout:
        """The layout for a cell whose state is this many vectors. A recurrent encoder's state follows them."""
        return Layout(self.size, [*[[self.size]] * vectors, *self.encoder.layout.memory])

    def split(self, x: Tensor) -> list[Tensor]:
        """Splits a product into a slice for each gate."""
        return [x[start : start + self.size] for start in range(0, x.shape.dims[-1], self.size)]

    def apply(self, inputs: Sequence[Tensor], memory: Memory, cell: Cell) -> Applied:
        """`cell` gives the new state from both products and the old state. The first vector of a state is its output."""
        count = len(memory.state) - len(self.encoder.layout.memory)
        encoded = self.encoder.apply(inputs, Memory(memory.state[count:], memory.starts))
        # The input is multiplied outside the loop over time, so that all steps share one large matrix product.
        state = Memory(memory.state[:count], memory.starts).unroll(
            self.from_input(encoded.outputs[0]), lambda x, before: cell(x, self.from_state(before[0]), before)
        )
        return Applied(self.heads(state[0]), [*state, *encoded.memory])
