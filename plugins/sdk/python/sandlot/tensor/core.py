"""The class `Tensor`, with the operations that the host offers."""

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ..bindings import tensors
from ..calls import place
from . import arranging, creating, elementwise, gathering, images, indexing, integers, reductions, refusals, sequences
from .shapes import Shape, Size, as_shape


class Tensor:
    """A recorded value. Its shape is [time, batch], [batch] or neither, and then fixed axes.

    An `axis` counts the fixed axes alone, and a `dim` counts the batch too, as in PyTorch. From the end, both count
    alike. Every value is a float, and comparisons give 1 or 0.
    """

    def __init__(self, handle: int) -> None:
        if not isinstance(handle, int):
            raise TypeError("`Tensor(...)` is not for plugins to call; use `Tensor.constant(dims, values)`")
        self.handle = handle

    @staticmethod
    def concat(parts: Sequence["Tensor"], axis: int = -1, *, dim: int | None = None) -> "Tensor":
        """Joins tensors along a fixed `axis`, or along PyTorch's `dim`."""
        return Tensor(tensors.concat(handles(parts), axis)) if dim is None else arranging.cat(parts, dim)

    @property
    def shape(self) -> Size:
        """Its symbolic axes, and the sizes of its fixed ones."""
        shape = tensors.shape_of(self.handle)
        return Size(shape.lead, shape.dims)

    @property
    def ndim(self) -> int:
        """The number of its axes, with the batch."""
        return len(self.shape)

    @property
    def T(self) -> "Tensor":
        """The transpose of a tensor that has no batch axis."""
        return arranging.reverse_axes(self)

    @property
    def mT(self) -> "Tensor":
        """The tensor with its last two axes swapped."""
        return arranging.transpose(self, -2, -1)

    def size(self, dim: int | None = None) -> Any:
        """Its shape, or the size of one axis. That of time or batch has no value, but `reshape` takes it."""
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        """The number of its axes, with the batch."""
        return len(self.shape)

    def numel(self) -> int:
        """The number of its values, if it has no batch axis."""
        return int(math.prod(self.shape))

    def label(self, name: str) -> "Tensor":
        """Gives the tensor a name to use in error messages."""
        tensors.label(self.handle, name)
        return self

    def debug(self, name: str = "") -> "Tensor":
        """Prints its values in the first runs of its program, and now and then after them. Returns the tensor itself."""
        tensors.debug(self.handle, name, place())
        return self

    def __repr__(self) -> str:
        # The host has the graph at hand only during `setup` and `update`.
        with contextlib.suppress(Exception):
            return f"Tensor {tensors.describe(self.handle)}"
        return f"Tensor {self.handle}"

    def __format__(self, spec: str) -> str:
        return refusals.number(self) if spec else repr(self)

    def __pos__(self) -> "Tensor":
        return self

    def __rpow__(self, base: float) -> "Tensor":
        return elementwise.power(base, self)

    def __neg__(self) -> "Tensor":
        return Tensor(tensors.neg(self.handle))

    def __abs__(self) -> "Tensor":
        return Tensor(tensors.abs(self.handle))

    def __matmul__(self, weight: "Tensor") -> "Tensor":
        if self.shape.dims and len(Tensor(handle(weight)).shape.dims) == 2:
            return self.linear(weight)
        return Tensor(tensors.matmul(self.handle, handle(weight)))

    def __add__(self, other: "Operand") -> "Tensor":
        return Tensor(tensors.add(self.handle, handle(other)))

    def __radd__(self, other: "Operand") -> "Tensor":
        return Tensor(tensors.add(handle(other), self.handle))

    def __sub__(self, other: "Operand") -> "Tensor":
        return Tensor(tensors.sub(self.handle, handle(other)))

    def __rsub__(self, other: "Operand") -> "Tensor":
        return Tensor(tensors.sub(handle(other), self.handle))

    def __mul__(self, other: "Operand") -> "Tensor":
        return Tensor(tensors.mul(self.handle, handle(other)))

    def __rmul__(self, other: "Operand") -> "Tensor":
        return Tensor(tensors.mul(handle(other), self.handle))

    def __truediv__(self, other: "Operand") -> "Tensor":
        return Tensor(tensors.div(self.handle, handle(other)))

    def __rtruediv__(self, other: "Operand") -> "Tensor":
        return Tensor(tensors.div(handle(other), self.handle))

    def __lt__(self, other: "Operand") -> "Tensor":
        return Tensor(tensors.less(self.handle, handle(other)))

    def __le__(self, other: "Operand") -> "Tensor":
        return Tensor(tensors.less_equal(self.handle, handle(other)))

    def __gt__(self, other: "Operand") -> "Tensor":
        return Tensor(tensors.less(handle(other), self.handle))

    def __ge__(self, other: "Operand") -> "Tensor":
        return Tensor(tensors.less_equal(handle(other), self.handle))

    def __eq__(self, other: "Operand") -> "Tensor":  # type: ignore[override]
        return Tensor(tensors.equal(self.handle, handle(other)))

    def __ne__(self, other: "Operand") -> "Tensor":  # type: ignore[override]
        return 1 - (self == other)

    def __hash__(self) -> int:
        return self.handle

    def grad(self, other: "Operand") -> "Tensor":
        """The gradient of this number at another tensor."""
        return Tensor(tensors.grad(self.handle, handle(other)))

    def atan2(self, other: "Operand") -> "Tensor":
        """The angle of the point whose y this is and whose x is `other`, from -pi to pi."""
        return Tensor(tensors.atan2(self.handle, handle(other)))

    def take(self, other: "Operand") -> "Tensor":
        """The entry of the last axis at each index; zero where that is out of range."""
        return Tensor(tensors.take(self.handle, handle(other)))

    def embedding(self, other: "Operand") -> "Tensor":
        """The row of this table at each index; zeros where that is out of range."""
        return Tensor(tensors.embedding(self.handle, handle(other)))

    def detach(self) -> "Tensor":
        """The same value, through which no gradient flows."""
        return Tensor(tensors.detach(self.handle))

    def exp(self) -> "Tensor":
        """The exponential."""
        return Tensor(tensors.exp(self.handle))

    def log(self) -> "Tensor":
        """The natural logarithm."""
        return Tensor(tensors.log(self.handle))

    def sqrt(self) -> "Tensor":
        """The square root."""
        return Tensor(tensors.sqrt(self.handle))

    def tanh(self) -> "Tensor":
        """The hyperbolic tangent."""
        return Tensor(tensors.tanh(self.handle))

    def sigmoid(self) -> "Tensor":
        """1 / (1 + exp(-x))."""
        return Tensor(tensors.sigmoid(self.handle))

    def relu(self) -> "Tensor":
        """max(x, 0)."""
        return Tensor(tensors.relu(self.handle))

    def softplus(self) -> "Tensor":
        """log(1 + exp(x))."""
        return Tensor(tensors.softplus(self.handle))

    def sin(self) -> "Tensor":
        """The sine."""
        return Tensor(tensors.sin(self.handle))

    def cos(self) -> "Tensor":
        """The cosine."""
        return Tensor(tensors.cos(self.handle))

    def floor(self) -> "Tensor":
        """The greatest whole number that is no greater."""
        return Tensor(tensors.floor(self.handle))

    def is_finite(self) -> "Tensor":
        """1 where it is neither infinite nor NaN."""
        return Tensor(tensors.is_finite(self.handle))

    def greatest(self) -> "Tensor":
        """The greatest value over time and batch."""
        return Tensor(tensors.max_batch(self.handle))

    def min_along(self, axis: int = -1) -> "Tensor":
        """The least value along a fixed axis."""
        return -(-self).max_along(axis)

    def variance(self) -> "Tensor":
        """The variance over time and batch."""
        return ((self - self.mean()) ** 2).mean()

    def select(self, then: "Operand", otherwise: "Operand") -> "Tensor":
        """`then` where this is not zero, else `otherwise`."""
        return Tensor(tensors.select(self.handle, handle(then), handle(otherwise)))

    def broadcast(self, shape: Shape) -> "Tensor":
        """Repeats it along the axes that it lacks."""
        return Tensor(tensors.broadcast(self.handle, as_shape(shape)))

    def sum_along(self, axis: int = -1) -> "Tensor":
        """Sums a fixed axis away."""
        return Tensor(tensors.sum_along(self.handle, axis))

    def mean_along(self, axis: int = -1) -> "Tensor":
        """The mean along a fixed axis."""
        return Tensor(tensors.mean_along(self.handle, axis))

    def max_along(self, axis: int = -1) -> "Tensor":
        """The greatest value along a fixed axis."""
        return Tensor(tensors.max_along(self.handle, axis))

    def one_hot(self, classes: int) -> "Tensor":
        """Adds a last axis that is 1 at each index."""
        return Tensor(tensors.one_hot(self.handle, classes))

    def layer_norm(self, epsilon: float = 1e-5) -> "Tensor":
        """Brings the last axis to mean 0 and variance 1."""
        return Tensor(tensors.layer_norm(self.handle, epsilon))

    def linear(self, weight: "Tensor", bias: "Tensor | None" = None) -> "Tensor":
        """`self @ weight + bias`, for a weight of [inputs, outputs]."""
        return Tensor(tensors.linear(self.handle, handle(weight), optional(bias)))

    def slice(self, axis: int, start: int, length: int) -> "Tensor":
        """A run of consecutive entries along an axis."""
        return Tensor(tensors.slice(self.handle, axis, start, length))

    constant, full, iota = staticmethod(creating.constant), staticmethod(creating.full), staticmethod(creating.iota)
    zeros, ones, arange = staticmethod(creating.zeros), staticmethod(creating.ones), staticmethod(creating.arange)
    zeros_like, ones_like = staticmethod(creating.zeros_like), staticmethod(creating.ones_like)
    full_like = staticmethod(creating.full_like)
    uniform = rand = staticmethod(creating.uniform)
    normal = randn = staticmethod(creating.normal)
    rand_like, randn_like = staticmethod(creating.rand_like), staticmethod(creating.randn_like)
    uniform_between, random_below = staticmethod(creating.uniform_between), staticmethod(creating.random_below)
    cat, stack = staticmethod(arranging.cat), staticmethod(arranging.stack)

    reshape = view = arranging.reshape
    reshape_as = view_as = arranging.reshape_as
    flatten, unflatten = arranging.flatten, arranging.unflatten
    squeeze, unsqueeze = arranging.squeeze, arranging.unsqueeze
    permute, transpose, t = arranging.permute, arranging.transpose, arranging.reverse_axes
    expand, expand_as, repeat = arranging.expand, arranging.expand_as, arranging.repeat
    split, chunk, unbind = arranging.split, arranging.chunk, arranging.unbind
    flip, roll, pad = arranging.flip, arranging.roll, arranging.pad
    __getitem__, __iter__, __len__ = indexing.index, indexing.entries, indexing.length

    gather, scatter, scatter_add = gathering.gather, gathering.scatter, gathering.scatter_add
    index_select, index_copy, index_add = gathering.index_select, gathering.index_copy, gathering.index_add
    sum_by_index, sort, argsort = gathering.sum_by_index, gathering.sort, gathering.argsort
    topk = top_k = gathering.topk
    conv2d, conv_transpose2d = images.conv2d, images.conv_transpose2d
    max_pool2d, avg_pool2d = images.max_pool2d, images.avg_pool2d

    first, last, step, slice_time = sequences.first, sequences.last, sequences.step, sequences.slice_time
    following, preceding, sum_time = sequences.following, sequences.preceding, sequences.sum_time
    accumulate_future, accumulate_past = sequences.accumulate_future, sequences.accumulate_past
    scan, iterate = staticmethod(sequences.scan), staticmethod(sequences.iterate)
    step_number = staticmethod(sequences.step_number)

    floor_divide = floor_div = __floordiv__ = integers.floor_divide
    remainder = __mod__ = integers.remainder
    bitwise_and = __and__ = __rand__ = integers.bitwise_and
    bitwise_or = __or__ = __ror__ = integers.bitwise_or
    bitwise_xor = __xor__ = __rxor__ = integers.bitwise_xor
    __lshift__, __rshift__, bit_count = integers.shift_left, integers.shift_right, integers.bit_count
    wrapping_add, wrapping_mul = integers.wrapping_add, integers.wrapping_mul
    __rfloordiv__, __rmod__ = integers.reflected(integers.floor_divide), integers.reflected(integers.remainder)
    __rlshift__, __rrshift__ = integers.reflected(integers.shift_left), integers.reflected(integers.shift_right)

    sum, mean, var, std, norm = reductions.sum, reductions.mean, reductions.var, reductions.std, reductions.norm
    min, max, amin, amax = reductions.min, reductions.max, reductions.amin, reductions.amax
    argmin, argmax, any, all = reductions.argmin, reductions.argmax, reductions.any, reductions.all
    prod, cumsum, logsumexp = reductions.prod, reductions.cumsum, reductions.logsumexp
    softmax, log_softmax, argmax_among = reductions.softmax, reductions.log_softmax, reductions.argmax_among

    abs, neg, add, sub, mul, div = __abs__, __neg__, __add__, __sub__, __mul__, __truediv__
    matmul = bmm = mm = dot = __matmul__
    eq, ne, lt, le, gt, ge, isfinite = __eq__, __ne__, __lt__, __le__, __gt__, __ge__, is_finite
    pow = __pow__ = elementwise.power
    clamp = clip = elementwise.clamp
    clamp_min, clamp_max = elementwise.clamp_min, elementwise.clamp_max
    minimum, maximum, lerp = elementwise.minimum, elementwise.maximum, elementwise.lerp
    square, reciprocal, rsqrt = elementwise.square, elementwise.reciprocal, elementwise.rsqrt
    log1p, expm1, log2, tan = elementwise.log1p, elementwise.expm1, elementwise.log2, elementwise.tan
    leaky_relu, elu, silu = elementwise.leaky_relu, elementwise.elu, elementwise.silu
    sign, isnan, isinf, masked_fill = elementwise.sign, elementwise.isnan, elementwise.isinf, elementwise.masked_fill
    __floor__ = floor
    ceil = __ceil__ = elementwise.ceil
    round = __round__ = elementwise.round
    logical_not = __invert__ = elementwise.logical_not
    logical_and, logical_or = elementwise.logical_and, elementwise.logical_or
    trunc = __trunc__ = long = int = elementwise.trunc
    float = double = clone = contiguous = cpu = cuda = elementwise.unchanged
    bool, to = elementwise.truth, elementwise.to

    __bool__, __setitem__, where = refusals.truth, refusals.assign_entry, refusals.where
    __float__ = __int__ = refusals.number
    if not TYPE_CHECKING:
        __getattr__ = refusals.missing


Operand = Tensor | float
Body = Callable[[list[Tensor], list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]


def handle(x: Operand) -> int:
    if isinstance(x, Tensor):
        return x.handle
    if not hasattr(x, "__float__"):
        cures = {"Variable": "; call its `read()`", "Extremes": "; take its `values`"}
        cure = "; `Tensor.constant` makes one of a list" if isinstance(x, list | tuple) else ""
        raise TypeError(f"a {type(x).__name__} is neither a tensor nor a number{cures.get(type(x).__name__, cure)}")
    return int(tensors.scalar(float(x)))


def where(condition: Operand, then: Operand, otherwise: Operand) -> Tensor:
    """`then` where the condition is not zero, else `otherwise`."""
    return Tensor(handle(condition)).select(then, otherwise)


def optional(x: Operand | None) -> int | None:
    return None if x is None else handle(x)


def handles(xs: Iterable[Operand]) -> list[int]:
    if isinstance(xs, Tensor):
        raise TypeError(f"a list of tensors is wanted here, not {xs}; write `[x]`")
    return [handle(x) for x in xs]


def wrapped(found: Iterable[int]) -> list[Tensor]:
    return [Tensor(own) for own in found]
