"""Speaks the batched form of the server protocol to `sandlot serve`."""

import contextlib
import importlib.util
import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or importlib.util.find_spec("sandlot_host"):
    from sandlot_host.errors import SandlotError as Base
    from sandlot_host.plugins import as_path as as_path  # noqa: PLC0414
    from sandlot_host.process import binary, child_variables
else:
    # This package is also installed by itself, without the rest of Sandlot's wheel.
    class Base(Exception):
        pass

    def binary() -> str:
        return os.environ.get("SANDLOT", "sandlot")

    as_path, child_variables = os.fspath, os.environ.copy


Columns = dict[str, bytes]


class SandlotError(Base, RuntimeError):
    """The server has refused a request, or has ended."""


class Client:
    """A connection to one `sandlot serve` process, which ends when its stdin closes."""

    def __init__(self, env: str, slots: int, options: Mapping[str, object], settings: Sequence[str]) -> None:
        try:
            command = [binary(), "serve", *(f"--set={own}" for own in settings), "--", env]
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=child_variables()
            )
        except (FileNotFoundError, Base):
            name = os.environ.get("SANDLOT", "sandlot")
            raise SandlotError(f"there is no `{name}`: put it on PATH, or name it in SANDLOT") from None
        self.requests = 0
        try:
            self.spec: dict[str, Any] = self.ask("open", protocol=1, slots=slots, options=options)[0]["spec"]
        except BaseException:
            self.close()
            raise

    def ask(self, call: str, columns: Columns | None = None, **fields: object) -> tuple[dict[str, Any], Columns]:
        """Sends a request. Returns the reply, and the columns that come with it."""
        requests, replies = self.process.stdin, self.process.stdout
        if requests is None or replies is None or requests.closed:
            raise SandlotError("the environment has been closed")
        self.requests += 1
        if columns is not None:
            fields["columns"] = [[name, len(data)] for name, data in columns.items()]
        with contextlib.suppress(BrokenPipeError):
            requests.write(json.dumps({"id": self.requests, "call": call, **fields}).encode() + b"\n")
            requests.writelines([*columns.values(), b".\n"] if columns is not None else [])
            requests.flush()
        line = replies.readline()
        if not line:
            raise SandlotError(f"`sandlot serve` has exited with status {self.process.wait()}; its message is above")
        reply = json.loads(line)
        received = {name: replies.read(size) for name, size in reply.get("columns", [])}
        if "columns" in reply:
            replies.readline()
        if "error" in reply or reply["reply"] != self.requests:
            raise SandlotError(reply.get("error", "an earlier call was interrupted; make a new environment"))
        return reply, received

    def close(self) -> None:
        """Ends the server. Calling it again is harmless."""
        for pipe in filter(None, (self.process.stdin, self.process.stdout)):
            with contextlib.suppress(BrokenPipeError):
                pipe.close()
        # A fork of this process may hold its stdin open.
        self.process.kill()
        self.process.wait()
