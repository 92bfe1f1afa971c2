"""Finds the `sandlot` command, and runs it as a child that ends with this interpreter."""

import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import threading
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import IO, Any

from .errors import InputError, SandlotError, TrapError, from_json
from .progress import write_line
from .wording import for_python

EXIT_SECONDS = 30.0
"""How long a child has to save and exit once its stdin has closed. The host gives itself a little less."""
REFUSED = 2
"""The exit status of a command whose arguments cannot be used."""


def binary() -> str:
    """The path of the `sandlot` command: the one that the variable SANDLOT names, or else the installed one."""
    if named := os.environ.get("SANDLOT"):
        if found := shutil.which(named):
            return os.path.abspath(found)
        raise InputError(f"the variable SANDLOT names `{named}`, which is no program")
    return installed_binary()


@cache
def installed_binary() -> str:
    """The command that was installed with this package, whether or not its folder is on PATH."""
    folders = [Path(__file__).parents[1] / "bin", Path(sysconfig.get_path("scripts"))]
    with suppress(metadata.PackageNotFoundError):
        files = metadata.files("sandlot") or []
        folders[:0] = [Path(str(file.locate())).parent for file in files if file.name == "sandlot"]
    if found := shutil.which("sandlot", path=os.pathsep.join([*map(str, folders), *os.get_exec_path()])):
        return os.path.abspath(found)
    raise InputError("the `sandlot` command is not installed", help="install the wheel, or set the variable SANDLOT")


def added_paths() -> list[str]:
    """The entries of `sys.path` that a new process of this interpreter would not have by itself."""
    library = Path(sysconfig.get_path("stdlib"))
    archive = library.with_name(f"python{sys.version_info.major}{sys.version_info.minor}.zip")
    known: list[str | Path] = [
        library,
        library / "lib-dynload",
        archive,
        *site.getsitepackages(),
        site.getusersitepackages(),
    ]
    paths = (os.path.abspath(entry) for entry in sys.path if isinstance(entry, str))
    standard = {os.path.abspath(path) for path in known}
    return [path for path in dict.fromkeys(paths) if path not in standard and os.pathsep not in path]


def child_variables() -> dict[str, str]:
    """The environment variables of a `sandlot` command, which name this interpreter and what it can import."""
    return {**os.environ, "SANDLOT_PYTHON": sys.executable, "SANDLOT_PYTHON_PATH": os.pathsep.join(added_paths())}


def relay(messages: IO[bytes], last: deque[str]) -> None:
    """Copies a child's stderr to `sys.stderr`, which is what a notebook shows, and keeps the last lines."""
    with messages:
        for line in messages:
            last.append(line.decode(errors="replace").rstrip())
            with suppress(OSError, ValueError):
                write_line(for_python(last[-1]))


def end(child: "subprocess.Popen[bytes]", relaying: threading.Thread, owner: int) -> None:
    """Closes a child's pipes, which tells it to exit, and kills it if it does not. Only its parent does so."""
    if os.getpid() != owner:
        return
    try:
        for pipe in filter(None, (child.stdin, child.stdout)):
            with suppress(OSError):
                pipe.close()
        with suppress(subprocess.TimeoutExpired):
            child.wait(EXIT_SECONDS)
    finally:
        child.kill()
        child.wait()
    if relaying is not threading.current_thread():
        relaying.join(1.0)


class Process:
    """A running `sandlot` command that speaks in lines of JSON, and that exits when its stdin closes.

    The system closes that pipe however the interpreter ends. The child has a session of its own, so a Ctrl-C in the
    terminal reaches only Python. Python environments that it starts run on this interpreter, with its `sys.path`.
    """

    def __init__(self, args: Sequence[str]) -> None:
        pipe, command, variables = subprocess.PIPE, [binary(), *args], child_variables()
        try:
            child = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, env=variables, start_new_session=True
            )
        except (OSError, ValueError) as error:
            raise InputError(f"cannot start {command[0]}: {error}") from None
        assert child.stdin and child.stdout and child.stderr
        self.child = child
        self.stdin: IO[bytes] = child.stdin
        self.stdout: IO[bytes] = child.stdout
        self.last_lines: deque[str] = deque(maxlen=20)
        relaying = threading.Thread(
            target=relay, args=(child.stderr, self.last_lines), name="sandlot-stderr", daemon=True
        )
        relaying.start()
        self._end = weakref.finalize(self, end, child, relaying, os.getpid())
        running.add(self)

    def send(self, message: Mapping[str, Any]) -> None:
        """Writes a line. If the child has died, the next `receive` says why."""
        with suppress(BrokenPipeError):
            self.stdin.write(json.dumps(message).encode() + b"\n")
            self.stdin.flush()

    def receive(self) -> dict[str, Any]:
        """Reads a line. Raises the error that the line reports, or a `TrapError` if the child has died."""
        line = self.stdout.readline()
        if not line.endswith(b"\n"):
            raise self.death()
        message: dict[str, Any] = json.loads(line)
        if "error" in message:
            raise from_json(message)
        return message

    def death(self) -> SandlotError:
        """Waits for a child whose stdout has ended, and describes how it ended."""
        self.close()
        status = self.child.returncode or 0
        if status == REFUSED and self.last_lines:
            said = "\n".join(line for line in self.last_lines if line and not line.startswith(("Usage:", "For more")))
            return InputError(for_python(said.removeprefix("error: ")))
        how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        output = "".join(f"\n  | {line}" for line in self.last_lines)
        return TrapError(f"the `sandlot` process {how}" + (output and f"; its last output:{output}"))

    def close(self) -> None:
        """Ends the child, and waits for it. Closing twice does no harm."""
        self._end()

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def ask(args: Sequence[str]) -> dict[str, Any]:
    """Runs a task of `sandlot drive` that needs no answers, and returns its result."""
    with Process(["drive", "--quiet", *args]) as process:
        return process.receive()


running: "weakref.WeakSet[Process]" = weakref.WeakSet()


def release_pipes() -> None:
    """In a fork of the interpreter, drops the copies of the children's pipes, which would keep the children alive."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for process in running:
        for pipe in (process.stdin, process.stdout):
            if not pipe.closed:
                os.dup2(nothing, pipe.fileno(), inheritable=False)
    os.close(nothing)


os.register_at_fork(after_in_child=release_pipes)
