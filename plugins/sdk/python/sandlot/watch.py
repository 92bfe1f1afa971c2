"""Follows one metric through a run's rows, for the stages that let the user name it."""

import sys
from typing import NamedTuple

from .options import Error
from .stage import Row, Stage, StageContext

# After this many steps and episodes any warm-up is over, so a training metric that has had no value never will.
SETTLED_STEPS, SETTLED_EPISODES = 1_000_000, 100


class WatchedMetric(NamedTuple):
    """A metric that a stage watches. Values that were read under two different ones cannot be compared."""

    name: str
    source: str
    goal: str
    scoring: str | None
    """How the run scores its evaluations, if the metric is read from those."""


class Watch:
    """Reads a metric from rows, and refuses one that never appears. Make it in `open`, as an attribute of the stage.

    Its arguments are the values of the stage's options `source`, `metric` and `goal`, and errors blame those options.
    """

    SOURCES = ("train", "eval")
    """The choices for the option `source`."""
    GOALS = ("auto", "max", "min")
    """The choices for the option `goal`. "auto" is `eval.goal` for the evaluations' `score`, and otherwise "max"."""

    def __init__(self, source: str, metric: str, goal: str, context: StageContext) -> None:
        if source not in self.SOURCES or goal not in self.GOALS:
            raise ValueError(f"a Watch takes a source among {self.SOURCES}, and a goal among {self.GOALS}")
        every = context.eval.every
        if source == "eval" and every == 0:
            cure = 'set `eval.every`, or watch a training metric with `source = "train"` and `metric`'
            problem = f"it watches `{metric}` in evaluations, and with `eval.every = 0` there are none"
            raise Error(f"{problem}: {cure}", option="source")
        if source == "eval" and every > context.steps:
            # This is no error, since the run may be a short trial of a config, or be resumed for longer.
            print(f"it will not see `{metric}`: the run ends before `eval.every`, {every} steps", file=sys.stderr)
        if goal == "auto":
            goal = context.eval.goal if (source, metric) == ("eval", "score") else "max"
        self.metric = WatchedMetric(metric, source, goal, context.eval.scoring if source == "eval" else None)
        """The metric, to compare with the one that a saved best value was read under."""
        self.run_steps = context.steps
        self.seen: WatchedMetric | None = None
        """The metric that last had a value. A resumed run may be watching another."""

    def concerns(self, row: Row) -> bool:
        """Whether a row is of the kind that has the metric."""
        return row.kind == self.metric.source

    def gain(self, value: float, other: float) -> float:
        """How much better `value` is than `other`. It is negative if `value` is worse."""
        return value - other if self.metric.goal == "max" else other - value

    def read(self, row: Row) -> float | None:
        """The metric's value in a row, if it has one there.

        A training metric may be missing at first, until episodes have ended or a warm-up is over. A metric that has
        never had a value is an error half way through the run, or after a million steps and 100 episodes. So is one
        that the first evaluation lacks.
        """
        name, in_evaluations = self.metric.name, self.metric.source == "eval"
        if not self.concerns(row):
            return None
        if (value := row.metric(name)) is not None:
            self.seen = self.metric
            return value
        settled = row.step >= SETTLED_STEPS and (row.metric("episodes") or 0) >= SETTLED_EPISODES
        overdue = row.step >= self.run_steps // 2 or settled or (in_evaluations and name not in row.metrics)
        if not overdue or self.seen == self.metric:
            return None
        rows = "evaluation" if in_evaluations else "training row"
        known = ", ".join(key for key, own in row.metrics.items() if own is not None)
        raise Error(f"no {rows} has had a value for `{name}` in {row.step} steps; the last had {known}", "metric")


def renew_watches(saved: Stage, opened: Stage) -> Stage:
    """Gives a stage from a checkpoint the watches that `open` has just made, since the config may have changed."""
    for name, watch in vars(opened).items():
        if isinstance(watch, Watch):
            watch.seen = getattr(getattr(saved, name, None), "seen", None)
            setattr(saved, name, watch)
    return saved
