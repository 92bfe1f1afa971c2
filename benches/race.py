"""Runs Sandlot and its peers on the same work, in turn, and prints how they compare."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from common import BENCHES, binary, measure, metrics, print_header, print_row, sandlot

# Sandlot has learned as much if its return is within this share of the peer's, which is about the spread between seeds.
LEEWAY = 0.1


class Result(NamedTuple):
    """One run."""

    seconds: float
    score: float | None
    megabytes: float
    compiling: float | None = None
    """The seconds that a peer spent compiling, which are not among its `seconds`."""


class Limit(NamedTuple):
    """What Sandlot must stay under, whatever its peers do."""

    seconds: float | None = None
    megabytes: float | None = None


Entrant = Callable[[Path, int], Result]
"""Takes a config with every key, and a seed."""


class Work(NamedTuple):
    """A group of the table's rows."""

    title: str
    config: str
    ours: Entrant
    rivals: dict[str, Entrant]
    target: float | dict[str, float]
    """Against the fastest of the rivals; or a target for each trainer, against the fastest rival whose name starts so."""
    others: dict[str, Entrant] | None = None
    rounds: int = 3
    limit: Limit = Limit()


def peer(script: str, *settings: str, launcher: Sequence[str] = (sys.executable,), **variables: str) -> Entrant:
    """One of `peers/`. A setting of `now` becomes the time of its launch."""

    def run(config: Path, seed: int) -> Result:
        own = [str(time.time()) if setting == "now" else setting for setting in settings]
        command = [*launcher, str(BENCHES / "peers" / f"{script}.py"), str(config), str(seed), *own]
        found, megabytes = measure(command, os.environ | variables)
        return Result(found["seconds"], found["score"], megabytes, found["compiling"])

    return run


Reading = Callable[[dict[str, Any], float], tuple[float, float | None]]
"""From a run's summary and its time from launch to exit, the seconds and the return that count."""


def trained(reading: Reading, *flags: str, device: str = "cpu") -> Entrant:
    """Sandlot, with no periodic evaluation unless the flags ask for it, since the peers have none."""

    def run(config: Path, seed: int) -> Result:
        with tempfile.TemporaryDirectory() as folder:
            command = [binary(), "train", str(config), "--device", device, "--seed", str(seed), "--out", folder]
            start = time.perf_counter()
            summary, megabytes = measure([*command, "--json", *(flags or ["--set", "eval.every=0"])])
            return Result(*reading(summary, time.perf_counter() - start), megabytes)

    return run


def loop(summary: dict[str, Any], _: float) -> tuple[float, float]:
    """The training loop's time, and the greedy return at its end."""
    return summary["seconds"], sandlot("eval", summary["run"], "--episodes", "1000")["mean_return"]


def gradient_step(per_update: int) -> Reading:
    """The median update's time, its advantages included, for each of its gradient steps."""
    return lambda summary, _: (median(row["update_seconds"] for row in metrics(summary)) / per_update, None)


def duration(seconds: float) -> str:
    """To three digits."""
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"


def seconds_of(results: list[Result]) -> float:
    """The median."""
    return median(result.seconds for result in results)


def scores_of(results: list[Result]) -> list[float]:
    """From the least to the greatest."""
    return sorted(result.score for result in results if result.score is not None)


def verdicts(work: Work, results: dict[str, list[Result]]) -> Iterator[tuple[str, str, list[str]]]:
    """Each of a work's targets: the entrant in whose row it stands, its words, and the ways in which Sandlot fails it."""
    ours = results["Sandlot"]
    for trainer, target in work.target.items() if isinstance(work.target, dict) else [("", work.target)]:
        rival = min(
            (name for name in work.rivals if name.startswith(trainer)), key=lambda own: seconds_of(results[own])
        )
        score, their_score = (median(scores_of(own) or [0.0]) for own in (ours, results[rival]))
        is_slow = seconds_of(results[rival]) < target * seconds_of(ours)
        has_learned = score >= their_score - LEEWAY * abs(their_score)
        yield rival, f"{target:g}", ["missed"] * is_slow + ["learned less"] * (not has_learned)
    used = [(seconds_of(ours), "s"), (max(result.megabytes for result in ours), "MB")]
    for most, (found, unit) in zip(work.limit, used, strict=True):
        if most is not None:
            yield "Sandlot", f"under {most:g} {unit}", ["missed"] * (found >= most)


def figures(results: list[Result]) -> list[str]:
    """An entrant's median time, its range, its memory and its return."""
    times, scores = sorted(result.seconds for result in results), scores_of(results)
    # Later rounds may find the compiler's work in a cache.
    compiling = max(result.compiling or 0 for result in results)
    score = f"{median(scores):.0f}" if scores else ""
    return [
        duration(median(times)) + (f", after {duration(compiling)} of compiling" if compiling else ""),
        f"{duration(times[0])} to {duration(times[-1])}" if len(times) > 1 else "one run",
        f"{max(result.megabytes for result in results):,.0f} MB",
        score + (f" ({scores[0]:.0f} to {scores[-1]:.0f})" if len(scores) > 1 else ""),
    ]


def race(work: Work, rounds: int | None) -> bool:
    """Each round runs every entrant once, so that a change in the machine's load strikes all alike."""
    entrants = {"Sandlot": work.ours} | work.rivals | (work.others or {})
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.toml")
        config.write_text(resolved(work.config))
        seeds = range(1, (rounds or work.rounds) + 1)
        by_round = [{name: run(config, seed) for name, run in entrants.items()} for seed in seeds]
    results = {name: [each[name] for each in by_round] for name in entrants}
    judged = list(verdicts(work, results))
    for name, own in results.items():
        ratio = "" if name == "Sandlot" else f"{seconds_of(own) / seconds_of(results['Sandlot']):.2f}"
        said = [text + "".join(f" **{fault}**" for fault in faults) for row, text, faults in judged if row == name]
        print_row([work.title if name == "Sandlot" else "", name, *figures(own), ratio, "; ".join(said)])
    return not any(faults for _, _, faults in judged)


def resolved(config: str) -> str:
    """A recipe's or a file's config, with every key."""
    with tempfile.NamedTemporaryFile("w+", suffix=".toml") as file:
        for source in (config, file.name):
            text = subprocess.run(
                [binary(), "show", source, "--allow-programs"], check=True, stdout=subprocess.PIPE, text=True
            ).stdout
            Path(file.name).write_text(text)
    return text


def race_all(works: Sequence[Work], rounds: int | None) -> bool:
    """Prints the table, and returns whether every target is met."""
    print_header("Work", "Trainer", "Median time", "Range", "Peak memory", "Return", "Times Sandlot's", "Target")
    met = [race(work, rounds) for work in works]
    return all(met)
