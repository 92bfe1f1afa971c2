"""Follows a run that the host trains: shows its progress, answers for the callback, and stops it when Python must."""

import inspect
import json
import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

from .errors import InputError, from_json
from .process import Process
from .progress import Meter, write_line

Row = dict[str, Any]
Callback = Callable[[Row], bool | Mapping[str, float] | None]
"""Is given a row of metrics. It returns False to stop the run, or a dict to set live options."""


def with_nans(row: Row) -> Row:
    """JSON has null for a number that is missing. As NaN, it can be compared and formatted like any other."""
    return {name: math.nan if value is None else value for name, value in row.items()}


def answer(callback: Callback, rows: list[Row]) -> dict[str, Any]:
    """Shows a callback the rows of training and of evaluation. Returns the line that tells the host what it wants."""
    options: dict[str, float] = {}
    for row in rows:
        result: Any = None if row["kind"] == "stage" else callback(with_nans(row))
        # A comparison of NumPy's numbers gives NumPy's own bool.
        result = result.item() if getattr(result, "shape", None) == () else result
        if result is False:
            return {"stop": True}
        if isinstance(result, Mapping):
            for key, value in result.items():
                if not (isinstance(key, str) and isinstance(value, numbers.Real) and math.isfinite(value)):
                    raise InputError(
                        f"the callback set `{key}` to {value!r:.80}, but a live option takes a finite number"
                    )
                options[key] = float(value)
        elif result is not None and result is not True:
            raise InputError(f"the callback returned {result!r:.80}, and not None, a bool, or a dict of live options")
    return {"set": options}


def takes_one_row(callback: object) -> bool:
    """Whether a callback can be called with one argument, as far as its signature tells."""
    if not callable(callback) or inspect.iscoroutinefunction(callback):
        return False
    try:
        # Some built-in functions have no signature.
        with suppress(ValueError):
            inspect.signature(callback).bind({})
    except TypeError:
        return False
    return True


class Training:
    """One stretch of training, from a start or a resume to a stop."""

    def __init__(self, callback: Callback | None, verbose: bool) -> None:
        if callback is not None and not takes_one_row(callback):
            advice = 'a row is a dict of metrics, as in `callback=lambda row: print(row["step"], row["mean_return"])`'
            raise InputError(f"`callback` takes a function of one row, not {callback!r:.80}", help=advice)
        self.callback, self.verbose = callback, verbose
        self.folder: str | None = None
        """The whole path of the run's folder, once the host has stored the run."""
        self.has_trained = False
        """Whether the host has reported any progress, which it does not for a run that is already over."""
        self.start = os.getcwd()
        """The host's working folder, which stays as it is if a callback changes Python's."""

    def run(self, args: Sequence[str]) -> dict[str, Any]:
        """Runs `train` or `resume`, and returns its summary. Before an exception is passed on, the run is saved."""
        flags = ["--rows"] * (self.callback is not None) + ["--quiet"] * (not self.verbose)
        with Process(["drive", *flags, *args]) as process, closing(Meter(self.verbose)) as meter:
            try:
                return self.follow(process, meter)
            except BaseException:
                meter.close()
                self.stop(process)
                raise

    def follow(self, process: Process, meter: Meter) -> dict[str, Any]:
        """Handles the host's lines until one is the summary."""
        while True:
            line = process.receive()
            self.note_folder(line)
            if "progress" in line:
                self.has_trained = True
                meter.show(line["progress"])
                if line["last"]:
                    meter.close()
            elif "rows" in line and self.callback is not None:
                process.send(wanted := answer(self.callback, line["rows"]))
                if "stop" in wanted and self.verbose:
                    write_line("the callback returned False, so the run stops")
            else:
                return line | {"run": self.folder}

    def note_folder(self, line: Mapping[str, Any]) -> None:
        """Every line but an error names the run's folder, which the user may rename meanwhile."""
        if line.get("run"):
            self.folder = os.path.join(self.start, line["run"])

    def stop(self, process: Process) -> None:
        """Has the host save and exit, and waits for that. A Ctrl-C meanwhile kills it."""
        if process.stdout.closed:
            return
        try:
            process.send({"stop": True})
            for text in process.stdout:
                # The interruption may have come in the middle of a line.
                with suppress(ValueError, AttributeError):
                    self.note_folder(line := json.loads(text))
                    if "error" in line:
                        write_line(f"warning: while the run was being stopped: {from_json(line)}")
        except BaseException:
            process.child.kill()
            raise
