"""An algorithm that applies an encoder in each way, and checks what it gives against the formulas.

The encoder must be one tanh layer, with either batch normalisation or dropout.
"""

import math
from statistics import fmean, pvariance, variance

from sandlot import Acting, Algorithm, Box, Network, Option, Program, Request, Rollout, Tensor, Variable

ROWS = [[0.5, -1.0], [2.0, 0.25], [-0.75, 1.5], [1.0, 3.0]]


def assert_close(what, found, expected):
    pairs = zip(found, expected, strict=True)
    assert all(math.isclose(a, b, rel_tol=1e-4, abs_tol=2e-5) for a, b in pairs), (what, found, expected)


class Modes(Algorithm):
    abilities = ("discrete",)

    dropout = Option(0.0)

    def setup(self, context):
        network = Network("encoder", Request({"x": Box(2)}))
        self.target, self.width = network.copy("target"), network.layout.features
        self.weights, self.copied = network.weights(), self.target.weights()
        acting = Acting()
        acting.act("action", Tensor.zeros(), Tensor.zeros())
        acting["acted"] = network([Tensor.constant([2], ROWS[0]) + 0 * acting["start"]])[0]

        self.learn = learn = Program.over_batch("learn")
        row = Tensor.step_number() + 0 * learn["reward"]
        x = Tensor.constant([4, 2], [value for own in ROWS for value in own]).embedding(row)
        trained, judged, copied = network([x])[0], network([x])[0], self.target([x])[0]
        loss = ((trained - judged.detach() + copied) ** 3).sum(-1).mean() + trained.take(judged.argmax()).mean()
        self.results = {}
        for name, y in {"trained": trained, "judged": judged, "copied": copied, "acted": learn["acted"]}.items():
            self.store(name, y.sum_by_index(row, 4))
        self.store("slope", loss.grad(network.parameters()[1].read()))
        self.follow = Program.over_batch("follow")
        self.target.follow(self.follow, network, 0.5)
        return Rollout(4)

    def store(self, name, x):
        self.results[name] = Variable.progress(name, x.shape.dims)
        self.learn.assign(self.results[name], x)

    def update(self, learner):
        before = [learner.get(own) for own in self.weights]
        copy = [learner.get(own) for own in self.copied]
        learner.run(self.learn)
        found = {name: learner.get(own) for name, own in self.results.items()}
        weight, width = before[0], self.width
        columns = [[a * weight[unit] + b * weight[width + unit] for a, b in ROWS] for unit in range(width)]
        (self.check_dropout if self.dropout else self.check_batch_norm)(learner, found, columns, before, copy)
        learner.run(self.follow)

    def check_dropout(self, learner, found, columns, before, copy):
        plain = [math.tanh(column[row]) for row in range(4) for column in columns]
        for name in ("judged", "copied"):
            assert_close(name, found[name], plain)
        assert_close("acted", found["acted"], plain[: self.width] * 4)
        kept = [value != 0 for value in found["trained"]]
        assert_close(
            "trained", found["trained"], [a * b / (1 - self.dropout) for a, b in zip(kept, plain, strict=True)]
        )
        assert abs(1 - fmean(kept) - self.dropout) < 0.05, fmean(kept)
        assert kept != getattr(self, "kept", None) and kept[: self.width] != kept[-self.width :]
        self.kept = kept

    def check_batch_norm(self, learner, found, columns, before, copy):
        def outputs(means, variances):
            moments = list(zip(columns, means, variances, strict=True))
            return [math.tanh((own[row] - m) / math.sqrt(v + 1e-5)) for row in range(4) for own, m, v in moments]

        means = [fmean(column) for column in columns]
        assert_close("trained", found["trained"], outputs(means, map(pvariance, columns)))
        assert_close("judged", found["judged"], outputs(*before[-2:]))
        assert_close("copied", found["copied"], outputs(*copy[-2:]))
        assert_close("acted", found["acted"], outputs(*before[-2:])[: self.width] * 4)
        # The bias cancels only if the gradient also flows through the minibatch's mean.
        assert_close("slope", found["slope"], [0] * self.width)
        for own, old, new in zip(self.weights[-2:], before[-2:], (means, map(variance, columns)), strict=True):
            assert_close("kept", learner.get(own), [0.9 * a + 0.1 * b for a, b in zip(old, new, strict=True)])
        assert [learner.get(own) for own in self.copied] == copy
