"""An algorithm that tries the methods of `Tensor`. It takes three steps in one environment for each update."""

import json
import math
from pathlib import Path

from componentize_py_types import Err
from sandlot import (
    Acting,
    Algorithm,
    ConvTranspose,
    Distribution,
    Dropout,
    Embedding,
    Error,
    Init,
    Option,
    Program,
    Rollout,
    Tensor,
    Variable,
    where,
)

# Each of these must raise an error that has the phrase. `x` is [batch, 4], `m` is [batch, 2, 3], `v` is [batch], `w` is
# [4, 2], and `s` is [time, batch].
REFUSED = {
    "v.mean(-1)": "never means the batch",
    "x.sum(2)": "has no axis 2",
    "x.sum(axis=0)": "ambiguous",
    "x.mean(-1, keep=True)": "not also `keep`",
    "x.mean(0.5)": "takes a whole number",
    "x.std()": "needs a `dim`",
    "x.max()": "needs a `dim`",
    "x.std(False)": "by name",
    "x.max(dim=0)": "`amax(0)`",
    "x.max(x).values": "`x.max(dim=...)`",
    "x + x.max(dim=-1)": "take its `values`",
    "x.softmax(0)": "`dim` counts that axis too",
    "s.mean(1)": "and keep time",
    "s.amax(0)": "time alone",
    "x.reshape([-1, 2])": "x.reshape(*x.shape[:1], -1, 2)",
    "x.view(-1)": "into the batch",
    "x.reshape([2, -2])": "from 1 to",
    "x.reshape(2, -1, -1)": "more than one -1",
    "x.reshape(3, -1)": "cannot make [3, -1]",
    "x.reshape([4 / 2, 2])": "divide with `//`",
    "x.unsqueeze(0)": "cannot work along axis 0",
    "m.flatten(0, 1)": "cannot work along axis 0",
    "x.T": "`x.mT`",
    "m.permute(1, 0, 2)": "must stay first",
    "x.transpose(0, 1)": "cannot work along axis 0",
    "x.repeat(2, 1)": "1 for the batch",
    "x[0, 1]": "must keep [batch] whole",
    "x[None]": "must keep [batch] whole",
    "s[1:]": "`following()`",
    "x[:, 4]": "out of range",
    "x[:, 0, 0]": "more parts",
    "x[:, 2:2]": "no axis may be empty",
    "x[x > 0]": "`mask.select(x, 0)`",
    "x[:, v]": "`x.take(index)`",
    "x.__setitem__(0, 1)": "never changes",
    "x.add_(1)": "`x = x.add(...)`",
    "Tensor.cat([x, x])": "cannot work along axis 0",
    "Tensor.stack([x, x])": "cannot work along axis 0",
    "Tensor.cat(x, x)": "a list of tensors",
    "v.item()": "`x.debug()`",
    "float(v)": "`x.debug()`",
    "math.exp(v)": "`x.exp()`",
    "f'{v:.2f}'": "`x.debug()`",
    "1 if v > 0 else 0": "`condition.select(a, b)`",
    "max(v, 0)": "`a.maximum(b)`",
    "len(x)": "`x.shape[-1]`",
    "list(v)": "`Tensor.scan`",
    "v.sum() / x.size(0)": "not known while",
    "range(x.shape[0])": "not known while",
    "v.backward()": "`Optimizer.minimize`",
    "x.where(x > 0, 0)": "`sandlot.where(condition, a, b)`",
    "x.clamp()": "needs `min`",
    "x.to(int)": "`x.long()`",
    "x + [1, 2, 3, 4]": "`Tensor.constant`",
    "Tensor([1, 2])": "`Tensor.constant(dims, values)`",
    "x @ Variable.parameter('a', [4, 2])": "`read()`",
    "Variable.parameter('b', [2]).exp()": "`variable.read().exp`",
    "Variable.parameter('c', [-1])": "from 0 to",
    "Variable.parameter('d', [2], 'zeros')": "takes the type Init",
    "v.one_hot(-1)": "`classes` of `one_hot`",
    "x.sum_along(1.0)": "`axis` of `sum_along`",
    "x.slice(0, -1, 1)": "`start` of `slice`",
    "x.label(3)": "takes text",
    "Program.over_steps('p', 64 / 2)": "`count` of `over_steps`",
    "x.pad(-1, 1, 1, 'mirror')": "only constant",
    "Tensor.iterate(-1, [x], lambda i, own: own)": "`count` of `begin_loop`",
    "Tensor.iterate(v, [x], lambda i, own: own)": "takes a whole number",
    "Tensor.iterate(2**32 - 1, [x], lambda i, own: own)": "the count of a `loop`",
    "Tensor.iterate(2, x, lambda i, own: own)": "write `[x]`",
    "x.topk(5)": "cannot keep 5 values",
    "x.gather(1, v)": "as many fixed axes",
    "Dropout(0.1)(x)": "only in a policy's `apply`",
    "Distribution.gaussian(x, 0).log_prob(x).sum(-1)": "summed each row's entries already",
}

# Each pair must give the same values. These are the spellings of the first release, and methods that PyTorch lacks.
SAME = {
    "x.max(-1)": "x.maximum(-1)",
    "x.mean(v > 0)": "x.mean(0, where=v > 0)",
    "x.mean(-1, where=x > 0)": "x.relu().sum(-1) / (x > 0).sum(-1).maximum(1)",
    "x.reshape([2, 2])": "x.view(-1, 2, 2)",
    "m.permute([1, 0])": "m.mT",
    "m[1]": "m[:, :, 1]",
    "x[1:3]": "x[:, 1:3]",
    "sum(x)": "x.sum(1)",
    "x.clamp(low=0, high=1)": "x.clamp(0, 1)",
    "x.leaky_relu(0.5) + x.elu() + x.silu()": "where(x > 0, 2 * x, x / 2 + x.exp() - 1) + x / (1 + (-x).exp())",
    "x.index_select(-1, v * 1e9) + x.index_select(-1, -1) + x.index_select(-1, 0.5)": "v * 0",
    "x.index_copy(-1, 4, 7).index_add(-1, v.log(), 7)": "x",
    "Tensor.full(2**24 - 1, []).wrapping_mul(3).wrapping_add(10).bit_count()": "Tensor.full(3, [])",
    "Embedding('f', 5, 2)(v * 0 + 5)": "x[:, :2] * 0",
    "ConvTranspose('g', 1, 3, 4, 2, 1)(m[..., None] * 0)": "Tensor.zeros(m.shape[0], 4, 6, 3)",
    "s.step(-2)": "s.first() + 1",
    "s.slice_time(1, 2)": "s.first()[:, None] + Tensor.arange(1, 3)",
    "s.sum(0)": "s.sum_time()",
    "s.mean(0)": "s.sum_time() / 3",
    "s.mean((0, 1))": "s.mean()",
    "s.cumsum(0)": "s.accumulate_past(1)",
    "Variable.statistic('e', [2], Init.fill(3)).read()": "Tensor.full(3, [2])",
}


class TensorMethods(Algorithm):
    abilities = ("discrete",)

    task = Option("compare", choices=["compare", "show", "reshape", "nan"])

    def setup(self, context):
        acting = Acting()
        acting.act("action", Tensor.zeros(), Tensor.zeros())
        self.whole, self.steps = Program.over_batch("whole"), Program.over_steps("steps", 3)
        self.whole["row"] = self.time = Tensor.ones_like(self.whole["reward"]).accumulate_past(1) - 1
        self.row, self.wanted = self.steps["row"], []
        getattr(self, self.task)()
        return Rollout(3)

    def reshape(self):
        self.row.one_hot(4).reshape([-1, 2])

    def nan(self):
        self.steps["root"] = (self.row - 1).sqrt()

    def show(self):
        print("row is", self.row, "of", self.row.one_hot(4).shape)
        self.row.one_hot(4).debug("hot")
        (self.row * Tensor.iota(100)).debug("wide")
        Acting()["obs.obs"].sum(-1).mean().isfinite().debug("pooled")

        def body(step, carried):
            return [(carried[0] + step[0]).debug("carried")], []

        Tensor.scan([self.time], [Tensor.zeros()], body)
        Tensor.iterate(2, [self.row], lambda _, own: [own[0].debug("looped")])

    def compare(self):
        given, *cases = json.loads(Path("/data/tensor_methods.json").read_text())
        tables = {name: Tensor.constant(own["shape"], own["values"]) for name, own in given.items()}
        names = {"torch": Tensor, "s": self.time, **globals(), "w": tables["w"]}
        for name in "xmv":
            names[name] = tables[name].view(3, -1).embedding(self.row).reshape(tables[name].shape.dims[1:])
        for case in cases:
            text, result = case["text"], eval(case["text"], names)
            if result.shape.dims != case["dims"] or bool(result.shape.leading) != case["batched"]:
                raise Error(f"`{text}` is {result}, where PyTorch's rows are {case['dims']}")
            flat = result.flatten()
            self.expect(text, self.row.one_hot(3)[..., None] * flat[..., None, :] if case["batched"] else flat, case)
            loss = (flat * Tensor.iota(flat.size(-1)).cos()).sum(-1).sum()
            for name, table in tables.items():
                slopes = case["gradients"].get(name, [0] * table.numel())
                if name in case["gradients"] or name == "x":
                    self.expect(f"the gradient of {text} at {name}", loss.grad(table), {"values": slopes})
        for text, other in SAME.items():
            a, b = eval(text, names), eval(other, names)
            assert a.shape == b.shape, (text, a, b)
            program = self.whole if text.startswith("s.") else self.steps
            self.expect(text, abs(a - b).flatten().sum(-1), {"values": [0]}, program)
        for text, phrase in REFUSED.items():
            try:
                message = f"no error, but {eval(text, names)}"
            except (TypeError, ValueError, IndexError, AttributeError, Err) as error:
                message = str(error)
            assert phrase in message, (text, message)
        names["w"].sum()

    def expect(self, what, x, case, program=None):
        variable = Variable.progress(f"result{len(self.wanted)}", x.shape.dims)
        (program or self.steps).assign(variable, x.sum() if x.shape.leading else x)
        self.wanted.append((what, variable, case["values"]))

    def update(self, learner):
        learner.run(self.whole)
        learner.run(self.steps)
        wrong = []
        for what, variable, values in self.wanted:
            found = learner.get(variable)
            if not all(math.isclose(a, b, rel_tol=1e-4, abs_tol=1e-5) for a, b in zip(found, values, strict=True)):
                wrong.append(f"`{what}` is {found}, not {values}")
        assert not wrong, "\n".join(wrong)
        learner.log(compared=len(self.wanted))


__all__ = ["ConvTranspose", "Distribution", "Dropout", "Embedding", "Init", "where"]
