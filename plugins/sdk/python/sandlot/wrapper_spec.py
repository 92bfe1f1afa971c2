"""The spaces that a wrapper is given, and may change."""

from typing import Any

from .spaces import Box, Parts, parts_from_json, parts_to_json


class GroupSpaces:
    """The spaces that the agents of one group have in common, by the name of each part."""

    def __init__(self, entry: dict[str, Any], name: str | None) -> None:
        self.name = name
        """The group's name, if the environment is a game."""
        self.agents = 1 if name is None else len(entry["teams"])
        """How many agents the group has in each slot."""
        self.observation: Parts = parts_from_json(entry["observation"])
        self.action: Parts = parts_from_json(entry["action"])


class WrapperSpec:
    """The spaces of what a wrapper wraps. The agent sees them as the wrapper's `spec` leaves them."""

    def __init__(self, document: dict[str, Any]) -> None:
        groups = [GroupSpaces(entry, entry["name"]) for entry in document.get("groups") or []]
        self.is_game = bool(groups)
        """Whether the environment is a game, in which agents have turns and endings of their own."""
        self.groups = tuple(groups or [GroupSpaces(document, None)])
        """The groups of a game. Any other environment has one group, of one agent."""

    def write(self, document: dict[str, Any]) -> None:
        """Replaces the spaces in the spec that this was read from."""
        for group, entry in zip(self.groups, document.get("groups") or [document], strict=True):
            entry["observation"] = write_parts(group.observation, entry["observation"])
            entry["action"] = write_parts(group.action, entry["action"])


def write_parts(parts: Parts, old_entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A part that is as it was keeps the keys that the SDK does not know, such as `source`.

    A box that has been resized loses the names of its features, since they no longer fit.
    """
    for space in parts.values():
        if isinstance(space, Box) and [len(space.features)] != space.dims[-1:]:
            space.features = ()
    old = parts_to_json(parts_from_json(old_entries))
    return [old_entries[old.index(entry)] if entry in old else entry for entry in parts_to_json(parts)]
