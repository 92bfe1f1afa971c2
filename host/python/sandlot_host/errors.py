"""The exceptions that Sandlot raises: one class for each kind of error that the host tells apart."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .wording import for_python

if TYPE_CHECKING:
    from .agent import Agent


class SandlotError(Exception):
    """A refusal or a failure. Its text says what is wrong, where, and what to do."""

    def __init__(self, message: str, key: str | None = None, place: str | None = None, help: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.key = key
        """The config key at fault, such as `algorithm.lr`, if the host blames one."""
        self.place = place
        """The file and line, or the setting, at fault."""
        self.help = help
        """What to do about it."""
        self.agent: Agent | None = None
        """If training had begun: the agent, as its last checkpoint has it."""

    def __str__(self) -> str:
        return (
            self.message
            + (f"\n  --> {self.place}" if self.place else "")
            + (f"\nhelp: {self.help}" if self.help else "")
        )


class InputError(SandlotError, ValueError):
    """A setting, an argument or a file cannot be used."""


class CallError(InputError, TypeError):
    """A call does not fit the function's signature, for which Python's own error is a `TypeError`."""


class ContractError(SandlotError):
    """A plugin or an environment has reported a failure, or has given something that is not allowed."""


class TrapError(SandlotError):
    """A plugin, an environment or the host has crashed, has been stopped from outside, or has run past a limit."""


class NumericsError(SandlotError):
    """A value in a program or a weight is NaN or infinite."""


class DeviceError(SandlotError):
    """A GPU has failed, or has too little memory."""


class StorageError(SandlotError):
    """A file cannot be read or written."""


class NetworkError(SandlotError):
    """A node cannot be reached, or has been lost."""


KINDS: dict[str, type[SandlotError]] = {
    "input": InputError,
    "contract": ContractError,
    "trap": TrapError,
    "numerics": NumericsError,
    "device": DeviceError,
    "storage": StorageError,
    "network": NetworkError,
}


def from_json(line: Mapping[str, Any]) -> SandlotError:
    """The exception for a line `{"error": {...}}` of the host's, or for the object within such a line."""
    fields = line.get("error", line)
    message, advice = for_python(fields["message"]), fields.get("help") and for_python(fields["help"])
    place = fields.get("place") and fields["place"].removeprefix("--set ").removeprefix("--")
    if place and "/env.pickle:" in place:
        # The caller has passed a class or a function, and knows nothing of the temporary file that holds it.
        place = None
    return KINDS.get(fields.get("kind"), SandlotError)(message, fields.get("key"), place, advice)
