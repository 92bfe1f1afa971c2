"""What the benchmarks share: the binary, and tables."""

import json
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent


@cache
def binary() -> str:
    """Builds Sandlot, and returns the path of the binary."""
    return subprocess.run([ROOT / ".dev/build"], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def sandlot(*args: str) -> dict[str, Any]:
    """Runs a command, and returns its JSON."""
    done = subprocess.run([binary(), *args, "--json"], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"`sandlot {' '.join(args)}` failed:\n{done.stderr}")
    result: dict[str, Any] = json.loads(done.stdout)
    return result


def print_row(cells: Sequence[object]) -> None:
    """Prints a row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles: str) -> None:
    """Starts a Markdown table."""
    print_row(titles)
    print("|---" * len(titles) + "|")
