"""Each task is a function, each candidate an optimisation pass, and the score the size of its machine code."""

import json
import math
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from compiler import Function

PASSES = [
    "sroa", "instruction_combine", "simplify_cfg", "new_gvn", "sccp", "reassociate", "aggressive_dce",
    "dead_store_elimination", "jump_threading", "sinking", "loop_rotate", "loop_unroll", "loop_deletion",
    "loop_strength_reduce", "lower_switch", "register_to_memory",
]  # fmt: skip
KINDS = ["alloca", "load", "store", "br", "phi"]
MAX_PASSES = 12
# A pass is known by its name. `idle` says that nothing has changed since it last ran, so it could do no more.
FEATURES = [*PASSES, "runs", "idle"]
CONTEXT = [*KINDS, "passes", "size"]

Reply = dict[str, Any]


class Episode:
    def __init__(self, path: Path) -> None:
        self.function, self.runs, self.idle = Function(path), Counter[str](), set[str]()
        self.census = self.function.census()

    def show(self) -> Reply:
        total, count = self.census.total(), self.runs.total()
        candidates = [[*(name == other for other in PASSES), self.runs[name], name in self.idle] for name in PASSES]
        context = [*(4 * self.census[kind] / total for kind in KINDS), count / MAX_PASSES, math.log(total) / 5]
        return {"candidates": candidates if count < MAX_PASSES else [], "obs": context}

    def step(self, action: int | None) -> Reply:
        if action is None:
            return {"terminated": True, "score": self.function.size()}
        name, before = PASSES[action], self.census
        self.function.run(name)
        self.runs[name] += 1
        self.census = self.function.census()
        self.idle = (self.idle if self.census == before else set()) | {name}
        return self.show()


def spec(corpus: Path) -> Reply:
    if not (corpus / "baselines.json").exists():
        return {"error": f"there is no corpus in {corpus.absolute()}; make one with corpus.py"}
    sizes = json.loads((corpus / "baselines.json").read_text()).items()
    tasks = [
        {"id": name, "baseline": size, "split": "test" if index % 4 == 3 else "train"}
        for index, (name, size) in enumerate(sizes)
    ]
    candidates = {"max": len(PASSES), "features": FEATURES}
    return {
        "spec": {
            "candidates": candidates,
            "observation": {"features": CONTEXT},
            "tasks": tasks,
            "goal": "min",
            "time_limit": MAX_PASSES + 1,
        }
    }


def main() -> None:
    corpus, episodes = Path(), dict[int, Episode]()
    for request in map(json.loads, sys.stdin):
        if request["call"] == "open":
            corpus = Path(request["options"].get("corpus", "corpus"))
            reply = spec(corpus)
        elif request["call"] == "reset":
            episodes[request["slot"]] = Episode(corpus / f"{request['task']}.ll")
            reply = episodes[request["slot"]].show()
        elif request["call"] == "step":
            reply = episodes[request["slot"]].step(request["action"])
        else:
            reply = {"error": f"there is no call {request['call']}"}
        print(json.dumps({"reply": request["id"], **reply}), flush=True)


if __name__ == "__main__":
    main()
