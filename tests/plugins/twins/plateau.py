"""The twin of `plateau`."""

from sandlot import Option, Stage, Watch


class Plateau(Stage):
    metric = Option("score")
    source = Option("eval", choices=Watch.SOURCES)
    goal = Option("auto", choices=Watch.GOALS)
    patience = Option.required(int, min=1)

    def open(self, context, control):
        self.watch, self.best = Watch(self.source, self.metric, self.goal, context), None

    def observe(self, row, control):
        if (value := self.watch.read(row)) is None:
            return
        if not self.best or self.best["metric"] != self.watch.metric or self.watch.gain(value, self.best["value"]) > 0:
            self.best = {"metric": self.watch.metric, "value": value, "step": row.step}
        control.log("best", self.best["value"])
        if row.step - self.best["step"] >= self.patience:
            control.stop("it has not improved")
