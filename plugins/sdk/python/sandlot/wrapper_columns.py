"""The columns that pass through a wrapper. Each is fetched when it is first read, and put only if it has been set."""

from collections.abc import Iterator
from typing import Any

from .bindings import columns
from .slots import Codec
from .spaces import Box, Discrete, Parts, Space
from .wrapper_spec import GroupSpaces, WrapperSpec

FLAG, REWARD = Box(1, dtype="u8"), Box(1)


class RowType:
    """Turns one row of a column into a Python value, and back."""

    def __init__(self, column: str, space: Space, is_mask: bool) -> None:
        self.codec = Codec("column", {column: space}, named=False, masks=is_mask)
        self.struct = self.codec.rows[0]
        self.is_number = not is_mask and (isinstance(space, Discrete) or space is FLAG or space is REWARD)

    def read(self, data: bytes | bytearray, row: int) -> Any:
        values = self.struct.unpack_from(data, row * self.struct.size)
        return values[0] if self.is_number else values

    def write(self, data: bytearray, row: int, value: Any) -> None:
        size = self.struct.size
        data[row * size : (row + 1) * size] = self.codec.pack((value,) if self.is_number else value)[0]


class Column:
    """One column, which comes to the wrapper in the space `before` and leaves it in the space `after`."""

    def __init__(self, name: str, rows: int, before: Space | None, after: Space | None, is_mask: bool = False) -> None:
        self.name, self.rows = name, rows
        self.incoming, self.outgoing = (space and RowType(name, space, is_mask) for space in (before, after))
        self.converted = after is not None and (before is None or before.to_json() != after.to_json())
        """Whether its space changes, so that no row can pass through."""
        self.fetched: bytes | None = None
        self.changed = bytearray()
        self.set_rows: set[int] = set()

    def fetch(self) -> bytes:
        if self.fetched is None:
            self.fetched = columns.get(self.name)
        return self.fetched

    def get(self, row: int) -> Any:
        """A row as the wrapper has last set it, or else as it came."""
        if self.outgoing and row in self.set_rows:
            return self.outgoing.read(self.changed, row)
        return self.get_incoming(row)

    def get_incoming(self, row: int) -> Any:
        """A row as it came."""
        if not self.incoming:
            raise KeyError(f"`{self.name}` cannot be read before it is set: it is the wrapper that makes it")
        return self.incoming.read(self.fetch(), row)

    def set(self, row: int, value: Any) -> None:
        if not self.outgoing:
            raise KeyError(f"`{self.name}` cannot be set: the wrapper does not pass it on")
        if not self.set_rows:
            self.changed = bytearray(self.rows * self.outgoing.struct.size if self.converted else self.fetch())
        self.outgoing.write(self.changed, row, value)
        self.set_rows.add(row)

    def finish(self, due: bool) -> None:
        """Ends a call. A column that is `due` is put even if none of its rows mattered."""
        if self.set_rows:
            columns.put(self.name, bytes(self.changed))
        elif due and self.outgoing:
            columns.put(self.name, bytes(self.rows * self.outgoing.struct.size))
        self.fetched = None
        self.set_rows.clear()


def part_columns(prefix: str, rows: int, before: Parts, after: Parts, is_mask: bool = False) -> dict[str, Column]:
    """A column for each part that comes to the wrapper or leaves it."""
    return {
        part: Column(f"{prefix}.{part}", rows, before.get(part), after.get(part), is_mask) for part in before | after
    }


class Endings:
    """The two flags that end an episode."""

    def __init__(self, prefix: str, rows: int) -> None:
        self.terminated = Column(prefix + "terminated", rows, FLAG, FLAG)
        self.truncated = Column(prefix + "truncated", rows, FLAG, FLAG)


class GroupColumns:
    """The columns of one group, which have a row for each of its agents, slot after slot."""

    def __init__(self, inner: GroupSpaces, outer: GroupSpaces, slots: int) -> None:
        prefix, rows = "" if inner.name is None else f"{inner.name}/", slots * inner.agents
        before, after = ({name: own for name, own in side.action.items() if own.masked} for side in (inner, outer))
        self.agents, self.masked = inner.agents, before
        self.observations = part_columns(prefix + "obs", rows, inner.observation, outer.observation)
        self.masks = part_columns(prefix + "mask", rows, before, after, is_mask=True)
        self.chosen = part_columns(prefix + "action", rows, outer.action, inner.action)
        """In `act`: the actions, which come in the agent's spaces and leave in the environment's."""
        self.taken = part_columns(prefix + "action", rows, inner.action, {})
        """In `observe`: the actions that the environment was given."""
        self.reward = Column(prefix + "reward", rows, REWARD, REWARD)
        self.endings = Endings(prefix, rows)
        self.turn = None if inner.name is None else Column(prefix + "turn", rows, FLAG, None)
        shown = [column for column in (*self.observations.values(), *self.masks.values()) if column.converted]
        self.converted = {
            "begin": shown,
            "act": [own for own in self.chosen.values() if own.converted],
            "observe": shown,
        }
        """For each of a wrapper's methods: the columns that it must set, because their spaces have been changed."""

    def __iter__(self) -> Iterator[Column]:
        for parts in (self.observations, self.masks, self.chosen, self.taken):
            yield from parts.values()
        yield from (self.reward, self.endings.terminated, self.endings.truncated)
        if self.turn:
            yield self.turn


class Batch:
    """All the columns of one instance of a wrapper."""

    def __init__(self, inner: WrapperSpec, outer: WrapperSpec, slots: int) -> None:
        self.call = "begin"
        """The name of the wrapper's method that is being called."""
        self.groups = [GroupColumns(*pair, slots) for pair in zip(inner.groups, outer.groups, strict=True)]
        self.endings = Endings("", slots) if inner.is_game else self.groups[0].endings
        """The endings of whole slots. Outside a game they are the one agent's."""

    def finish(self) -> None:
        """Ends a call: puts the columns that have been set, and forgets those that have been fetched."""
        for group in self.groups:
            for column in group:
                column.finish(due=column in group.converted[self.call])
        self.endings.terminated.finish(due=False)
        self.endings.truncated.finish(due=False)
