"""Walk along a line to 0. A whole server, in the simple form of the protocol."""

import json
import random
import sys
from typing import Any

SPEC = {"observation": {"shape": [1]}, "action": {"type": "discrete", "n": 2}, "time_limit": 20}
positions: dict[int, int] = {}


def answer(request: dict[str, Any]) -> dict[str, Any]:
    if request["call"] == "open":
        return {"spec": SPEC}
    slot = request["slot"]
    if request["call"] == "reset":
        positions[slot] = random.Random(request["seed"]).choice([-3, -2, -1, 1, 2, 3])
        return {"obs": [positions[slot]]}
    if request["call"] == "step":
        positions[slot] += 1 if request["action"] == 1 else -1
        return {"obs": [positions[slot]], "reward": -1, "terminated": positions[slot] == 0}
    return {"error": f"there is no call {request['call']}"}


for line in sys.stdin:
    request = json.loads(line)
    print(json.dumps({"reply": request["id"], **answer(request)}), flush=True)
