"""What the benchmarks share: the binary, and tables."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

BENCHES = Path(__file__).resolve().parent
ROOT = BENCHES.parent


@cache
def binary() -> str:
    """The one that SANDLOT names; or else it is built."""
    if named := os.environ.get("SANDLOT"):
        return named
    return subprocess.run([ROOT / ".dev/build"], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def sandlot(*args: str) -> dict[str, Any]:
    """Runs a command, and returns its JSON."""
    done = subprocess.run([binary(), *args, "--json"], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"`sandlot {' '.join(args)}` failed:\n{done.stderr}")
    result: dict[str, Any] = json.loads(done.stdout)
    return result


def measure(command: Sequence[str], variables: Mapping[str, str] | None = None) -> tuple[dict[str, Any], float]:
    """Runs a program whose output ends in a line of JSON. Returns that, and the peak MB of its largest process."""
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, env=variables) as process,
    ):
        try:
            output = process.stdout.read() if process.stdout else b""
        except BaseException:
            # A script that reaches its time limit would otherwise wait for the program to end.
            process.kill()
            raise
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            errors.seek(0)
            sys.exit(f"`{' '.join(command)}` failed:\n{(output + errors.read()).decode(errors='replace')[-4000:]}")
    last = next(line for line in reversed(output.splitlines()) if line.startswith(b"{"))
    return json.loads(last), usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def metrics(summary: dict[str, Any]) -> list[dict[str, Any]]:
    """A run's rows of training."""
    rows = map(json.loads, Path(summary["run"], "metrics.jsonl").read_text().splitlines())
    return [row for row in rows if row["kind"] == "train"]


def print_row(cells: Sequence[object]) -> None:
    """Prints a row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles: str) -> None:
    """Starts a Markdown table."""
    print_row(titles)
    print("|---" * len(titles) + "|")
