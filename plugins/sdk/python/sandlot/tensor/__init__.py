"""Tensors, whose operators record a graph.

`core` has the class and the host's own operations. The other modules compose the methods that PyTorch's tensors have
from those, or refuse them with the cure.
"""

from .core import Body, Operand, Tensor, handle, handles, optional, where, wrapped
from .shapes import Lead, Shape

__all__ = ["Body", "Lead", "Operand", "Shape", "Tensor", "handle", "handles", "optional", "where", "wrapped"]
