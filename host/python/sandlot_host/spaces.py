"""Converts between an environment's own observations, masks and actions, and the host's columns of bytes."""

import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError

Lead = tuple[int, ...]
"""The axes before those of one value: none for a single value, and the number of rows for a batch."""
Path = list[int | dict[str, Any]]
"""The way to a part: an index for each `Tuple` space, and `{"key": KEY}` for each `Dict` space."""

WIRE_TYPES = {"f32": np.float32, "i32": np.int32, "u8": np.uint8}
KINDS = {"box": "Box", "discrete": "Discrete", "multi-discrete": "MultiDiscrete", "multi-binary": "MultiBinary"}


def numbers(value: Any, title: str) -> NDArray[Any]:
    """A value as an array of numbers. `title` names it in the error."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        array = None
    if array is None or array.dtype.kind not in "biuf":
        raise InputError(f"{title} must be made of numbers, but is {describe(value)}", help=advice_for(value))
    return array


def advice_for(value: Any) -> str | None:
    """What to do about a value that does not fit its space, if it has the form of a common mistake."""
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], dict):
        return "`reset` gives `(observation, info)`; pass only the first"
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        return "a batch is one dict, whose arrays have a row for each observation"
    return None


def describe(value: Any) -> str:
    return f"the {type(value).__name__} {reprlib.repr(value)}"


def nest(leaves: Sequence[tuple[Path, Any]], as_dict: Callable[[Any], Any], as_tuple: Callable[[Any], Any]) -> Any:
    """Puts values where their paths say. A place in a tuple that no path leads to gets an empty tuple."""
    if not leaves[0][0]:
        return leaves[0][1]
    branches: dict[Any, list[tuple[Path, Any]]] = {}
    for (step, *rest), value in leaves:
        branches.setdefault(step["key"] if isinstance(step, dict) else step, []).append((rest, value))
    inner = {key: nest(own, as_dict, as_tuple) for key, own in branches.items()}
    if isinstance(leaves[0][0][0], dict):
        return as_dict(list(inner.items()))
    return as_tuple([inner[index] if index in inner else as_tuple([]) for index in range(max(inner) + 1)])


class Part:
    """One part of an observation or an action, from its entry in a spec.

    A part that has no `source` belongs to a component. It stands `alone`, or else under its name in a dict.
    """

    def __init__(self, entry: Mapping[str, Any], whole: str, alone: bool) -> None:
        self.json, source = entry["space"], entry.get("source", {})
        self.wire: np.dtype[Any] = np.dtype(WIRE_TYPES[self.json.get("dtype", "i32")])
        """The type of its numbers in the host's columns."""
        self.kind: str = source.get("kind", KINDS[self.json["type"]])
        self.sizes: Any = None
        """For a part that is made of choices or switches: how many values each entry has."""
        shape, dtype, self.mask_width = self.json.get("shape", ()), self.wire.name, 0
        if self.json["type"] == "discrete":
            dtype, self.sizes, self.mask_width = "int64", self.json["n"], self.json["n"]
        elif self.json["type"] == "multi-binary":
            shape, dtype, self.sizes, self.mask_width = [self.json["n"]], "int8", 2, self.json["n"]
        elif sizes := self.json.get("sizes"):
            shape, dtype, self.mask_width = [len(sizes)], "int64", sum(sizes)
            self.sizes = np.reshape(sizes, source.get("shape", shape))
        self.shape: tuple[int, ...] = tuple(source.get("shape", shape))
        self.dtype = np.dtype(source.get("dtype", dtype))
        self.row_bytes = math.prod(self.shape) * self.wire.itemsize
        axes = source.get("axes", [])
        self.axes: list[int] = [] if axes == sorted(axes) else axes
        """The order in which the host holds the axes, unless that is the order which they have."""
        self.offset = np.reshape(source["offset"], self.shape) if source.get("offset") else None
        """The environment's number for the host's choice 0."""
        self.path: Path = source.get("path", [] if alone else [{"key": entry["name"]}])
        self.keys = [step["key"] if isinstance(step, dict) else step for step in self.path]
        self.whole, self.subscript = whole, "".join(f"[{key!r}]" for key in self.keys)
        self.title = f"{whole}'s {self.subscript}" if self.path else whole

    def find(self, whole: Any, title: str | None = None) -> Any:
        """This part of a whole observation, action or mask."""
        value = whole
        try:
            for key in self.keys:
                if isinstance(value, np.ndarray) and value.dtype.kind != "V":
                    raise TypeError
                value = value[key]
        except (KeyError, IndexError, TypeError):
            has = f"has the keys {list(value)}" if isinstance(value, Mapping) else f"is {describe(value)}"
            where = "it" if value is whole else "what should hold that"
            message = f"{title or self.whole} has no {self.subscript}; {where} {has}"
            raise InputError(message, help=advice_for(whole)) from None
        return value

    def to_host(self, array: NDArray[Any], lead: Lead) -> bytes:
        """The column for one value or a batch of them, which must fit the part."""
        if array.shape != lead + self.shape:
            # Axes of length 1 leave no doubt about which number goes where.
            if lead or array.squeeze().shape != tuple(side for side in self.shape if side != 1):
                wanted = f"{lead + self.shape}, as a batch of {lead[0]}" if lead else f"{self.shape}"
                raise InputError(f"{self.title} has shape {array.shape}, but must have shape {wanted}")
            array = array.reshape(self.shape)
        if self.sizes is not None or (array.dtype != self.wire and self.wire.kind != "f"):
            array = self.whole_numbers(array)
        if self.axes:
            array = array.transpose([0, *(axis + 1 for axis in self.axes)] if lead else self.axes)
        return array.astype(self.wire, copy=False).tobytes()

    def whole_numbers(self, array: NDArray[Any]) -> NDArray[Any]:
        """Values in the host's numbering. Refuses one that is no choice of the part's, or that its type cannot hold."""
        counted = array if self.offset is None else array - self.offset
        if self.sizes is not None:
            fits = (counted >= 0) & (counted < self.sizes)
        else:
            fits = (counted >= np.iinfo(self.wire).min) & (counted <= np.iinfo(self.wire).max)
        if array.dtype.kind == "f":
            fits &= array == np.floor(array)
        if not fits.all():
            value = f"the {array.dtype} value {array[~fits].flat[0]}"
            raise InputError(f"{self.title} has {value}, which is not in {self.space()}")
        return counted

    def from_host(self, column: bytes, start: int, lead: Lead) -> Any:
        """The values that begin at `start` in some bytes, as a new array in the environment's own form."""
        if self.axes:
            held = np.ndarray((*lead, *(self.shape[axis] for axis in self.axes)), self.wire, column, start)
            array = held.transpose([*range(len(lead)), *(np.argsort(self.axes) + len(lead))])
        else:
            array = np.ndarray(lead + self.shape, self.wire, column, start)
        if self.offset is not None:
            array = np.asarray(array + self.offset)
        return array.astype(self.dtype, order="C")

    @cached_property
    def bounds(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The least and the greatest value of each entry, in the environment's own layout."""
        if self.sizes is not None:
            low = np.zeros(self.shape) + (0 if self.offset is None else self.offset)
            return low, low + self.sizes - 1
        held = [self.shape[axis] for axis in self.axes] or self.shape
        whole = np.iinfo(self.dtype) if self.dtype.kind in "iu" else None
        widest = (whole.min, np.nextafter(whole.max + 1.0, 0) // 1) if whole else (-np.inf, np.inf)
        given = (np.resize(np.array(self.json[end], np.float64), held) for end in ("low", "high"))
        low, high = (np.where(np.isnan(own), none, own).clip(*widest) for own, none in zip(given, widest, strict=True))
        back = np.argsort(self.axes) if self.axes else None
        return (low, high) if back is None else (low.transpose(back), high.transpose(back))

    def space(self) -> Any:
        """The part as one of Gymnasium's spaces."""
        from gymnasium import spaces  # It is slow to import, and predicting does not need it.

        low, high = (np.asarray(own).astype(self.dtype) for own in self.bounds)
        dtype: Any = self.dtype.type
        if self.kind == "Discrete":
            return spaces.Discrete(self.sizes, start=int(low))
        if self.kind == "MultiDiscrete":
            return spaces.MultiDiscrete(self.sizes, dtype, start=low)
        if self.kind == "MultiBinary":
            return spaces.MultiBinary(self.shape[0] if len(self.shape) == 1 else self.shape)
        return spaces.Box(low, high, self.shape, dtype)


class Masks:
    """The masks of an action's parts. As one vector, they have the choices of those parts one after another."""

    def __init__(self, parts: Sequence[Part], entry: Mapping[str, Any]) -> None:
        self.parts, self.width = parts, sum(part.mask_width for part in parts)
        self.has_switches = any(part.kind == "MultiBinary" for part in parts)
        self.key: str | None = entry.get("mask_key")
        """The key under which the observation carries the mask, if it does."""
        form = entry.get("mask_source", {})
        self.shape, self.dtype = tuple(form.get("shape", [self.width])), np.dtype(form.get("dtype", "int8"))
        """The form in which the observation carries the mask."""

    def to_host(self, given: Any, lead: Lead) -> list[bytes]:
        """A column for each part. The mask may be flat, or nested as the action is, with None for a part that is free."""
        if self.parts[0].path and isinstance(given, Mapping | tuple):
            found = ((part.find(given, "the action mask"), part.mask_width) for part in self.parts)
            rows = math.prod(lead)
            flat = np.hstack([np.ones((rows, width)) if own is None else self.rows(own, lead) for own, width in found])
        else:
            flat = self.rows(given, lead)
        # Stable-Baselines3's masks have an entry for each state of a switch.
        if self.has_switches and flat.shape[1] == 2 * self.width:
            flat = flat[:, 1::2]
        if flat.shape[1] != self.width:
            raise InputError(f"the action mask has {flat.shape[1]} entries, where the action has {self.width} choices")
        if flat.dtype != np.bool_:
            if not (flat.min() >= 0 and flat.max() <= (1 if self.has_switches else np.inf)):
                raise InputError(f"the action mask must be made of 0 and 1, but is {describe(given)}")
            flat = flat != 0
        columns, start = [], 0
        for part in self.parts:
            columns.append(flat[:, start : start + part.mask_width].tobytes())
            start += part.mask_width
        return columns

    def rows(self, given: Any, lead: Lead) -> NDArray[Any]:
        """A mask, or a sequence of masks for the entries of an action, as an array with a row for each observation."""
        if isinstance(given, tuple if lead else tuple | list) and given and np.ndim(given[0]) > len(lead):
            return np.hstack([self.rows(own, lead) for own in given])
        array, rows = numbers(given, "the action mask"), math.prod(lead)
        if rows > 1 and (array.ndim < 2 or len(array) != rows):
            raise InputError(
                f"the action mask has shape {array.shape}, but needs a row for each of {rows} observations"
            )
        return array.reshape(rows, -1)

    def from_host(self, columns: bytes, start: int, rows: int) -> NDArray[np.int8]:
        """The masks that begin at `start` in some bytes, as one vector for each row."""
        masks = []
        for part in self.parts:
            masks.append(np.ndarray((rows, part.mask_width), np.int8, columns, start))
            start += rows * part.mask_width
        return np.hstack(masks)


class Spaces:
    """What one agent observes and does, from the parts that the host has listed."""

    def __init__(self, spec: Mapping[str, Any]) -> None:
        observation, action = spec["observation"], spec["action"]
        visible = [entry for entry in observation if not entry.get("critic_only")]
        self.observed = [Part(entry, "the observation", len(observation) == 1) for entry in visible]
        self.acted = [Part(entry, "the action", len(action) == 1) for entry in action]
        masked = [index for index, entry in enumerate(action) if entry.get("masked")]
        self.masks = Masks([self.acted[index] for index in masked], action[masked[0]]) if masked else None
        self.input_bytes = sum(part.row_bytes for part in self.observed) + (self.masks.width if self.masks else 0)
        self.action_bytes = sum(part.row_bytes for part in self.acted)

    def observation_space(self) -> Any:
        """The parts of the observation that the policy reads, as one of Gymnasium's spaces."""
        from gymnasium import spaces  # It is slow to import, and predicting does not need it.

        leaves = [(part.path, part.space()) for part in self.observed]
        if self.masks and self.masks.key:
            dtype: Any = self.masks.dtype.type
            leaves.append(([{"key": self.masks.key}], spaces.Box(0, 1, self.masks.shape, dtype)))
        return nest(leaves, spaces.Dict, spaces.Tuple)

    def action_space(self) -> Any:
        """The action, as one of Gymnasium's spaces."""
        from gymnasium import spaces  # It is slow to import, and predicting does not need it.

        return nest([(part.path, part.space()) for part in self.acted], spaces.Dict, spaces.Tuple)

    def inputs_to_host(self, observation: Any, masks: Any) -> tuple[Lead, list[bytes]]:
        """The columns of an observation and its masks. The first part's shape tells one observation from a batch."""
        columns: list[bytes] = []
        lead: Lead = ()
        for part in self.observed:
            array = numbers(part.find(observation), part.title)
            if not columns and array.ndim == len(part.shape) + 1 and array.shape[1:] == part.shape:
                lead = array.shape[:1]
            columns.append(part.to_host(array, lead))
        if lead == (0,):
            raise InputError("the observation is a batch with no rows")
        if self.masks:
            if masks is None and self.masks.key in (observation if isinstance(observation, Mapping) else ()):
                masks = observation[self.masks.key]
            if masks is None:
                carried = f", or an observation with the key {self.masks.key!r}" if self.masks.key else ""
                advice = f"pass the environment's mask; to allow every action, pass {self.masks.width} ones"
                raise InputError(f"the policy was trained with masks, and needs `action_masks`{carried}", help=advice)
            columns += self.masks.to_host(masks, lead)
        elif masks is not None:
            raise InputError("`action_masks` does not apply: the policy was trained without masks")
        return lead, columns

    def inputs_from_host(self, columns: bytes, rows: int) -> list[tuple[Any, NDArray[np.int8] | None]]:
        """Each row's observation, and its mask if there is one."""
        arrays, start = [], 0
        for part in self.observed:
            arrays.append(part.from_host(columns, start, (rows,)))
            start += rows * part.row_bytes
        masks = self.masks.from_host(columns, start, rows) if self.masks else None
        inputs = []
        for row in range(rows):
            mask = None if masks is None else masks[row]
            leaves = [(part.path, one(part, own[row, ...])) for part, own in zip(self.observed, arrays, strict=True)]
            if self.masks and self.masks.key and mask is not None:
                leaves.append(([{"key": self.masks.key}], mask.astype(self.masks.dtype).reshape(self.masks.shape)))
            inputs.append((nest(leaves, dict, tuple), mask))
        return inputs

    def action_from_host(self, columns: bytes, start: int, lead: Lead) -> Any:
        """The action, or the batch of them, whose columns begin at `start` in some bytes."""
        leaves = []
        for part in self.acted:
            if part.sizes is None and part.dtype != part.wire:
                # A bound of another type may lie just inside its nearest float32.
                exact = np.ndarray(lead + part.shape, part.wire, columns, start).astype(np.float64)
                rounded = exact if part.dtype.kind == "f" else np.rint(exact)
                array = np.asarray(np.clip(rounded, *part.bounds)).astype(part.dtype)
            else:
                array = part.from_host(columns, start, lead)
            leaves.append((part.path, array if lead else one(part, array)))
            start += math.prod(lead) * part.row_bytes
        return nest(leaves, dict, tuple)

    def action_to_host(self, action: Any) -> list[bytes]:
        """One action's row of each column. A box is clipped to its bounds, as an agent's is."""
        rows = []
        for part in self.acted:
            array = numbers(part.find(action), part.title)
            if part.kind == "Box" and array.size == math.prod(part.shape):
                array = np.asarray(np.clip(array, *(own.reshape(array.shape) for own in part.bounds)))
            rows.append(part.to_host(array, ()))
        return rows


def one(part: Part, array: NDArray[Any]) -> Any:
    """A single value as Gymnasium has it: a NumPy integer for a `Discrete` space, and else an array."""
    return array[()] if part.kind == "Discrete" else array
