"""What the policies that score candidates have in common."""

from collections.abc import Sequence

from .layers import encode
from .network import Head, Request
from .options import Error
from .spaces import Box, Space
from .tensor import Shape, Tensor


class CandidateInputs:
    """A request's inputs, as a set of candidates and a context. It refuses a request that has no candidates."""

    def __init__(self, request: Request) -> None:
        self._parts = request.inputs
        sets = [(name, own) for name, own in self._parts.items() if isinstance(own, Box) and own.candidates]
        if not sets:
            raise Error("it scores candidates, and this environment offers none")
        self._name, space = sets[0]
        self.most = space.dims[0]
        """The greatest number of candidates."""
        self.features = list(space.features)
        """The names of a candidate's features."""
        self.context = [entry for name, own in self._parts.items() if name != self._name for entry in names(name, own)]
        """The names of the numbers in all the other inputs."""

    def is_choice(self, head: Head) -> bool:
        """Whether a head has a number for each candidate, and then one for stopping."""
        return head.size == self.most + 1

    def split(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The candidates, as [most, features]; and the context as a vector, which ends with a 1."""
        encoded = {name: encode(space, x) for (name, space), x in zip(self._parts.items(), inputs, strict=True)}
        candidates = encoded.pop(self._name)
        one = Tensor.full(1, Shape(candidates.shape.lead, [1]))
        return candidates, Tensor.concat([*(x.flatten() for x in encoded.values()), one])


def names(part: str, space: Space) -> list[str]:
    """A name for each number of an encoded part."""
    if isinstance(space, Box) and len(space.features) == space.choices:
        return list(space.features)
    return [f"{part}-{entry}" for entry in range(space.choices)]
