"""A server that counts its steps, or with `corpus` offers candidates. Its options make it go wrong."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

TASKS = ["easy", "=hard,one", "empty", "broken", "held-out"]
options, episodes, steps = {}, {}, 0


def first_time():
    try:
        Path("struck").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def misbehave(request):
    fault = options.get("fault")
    if fault == "chatter":
        print(json.dumps(request), {"reply": "no"}, sep="\n")
        print("and no line end {", end="")
    if steps != 30 or not (options.get("always") or first_time()):
        return {}
    print("these are my last words", file=sys.stderr, flush=True)
    if fault == "exit":
        os._exit(3)
    if fault == "hang":
        time.sleep(600)
    if fault == "garble":
        print('{"reply": 7, "obs": [', flush=True)
    odd = {"late": {"reply": request["id"] - 1}, "long": {"obs": [1, 2]}, "done": {"done": True}}
    return (odd | {"error": {"error": "I give up"}, "nan": {"reward": float("nan")}}).get(fault, {})


def counting(request):
    slot = request["slot"]
    if request["call"] == "reset":
        episodes[slot] = 0
        return {"obs": [0]}
    episodes[slot] += 1
    return {"obs": [episodes[slot]], "reward": 1, "terminated": episodes[slot] == 5} | misbehave(request)


def picking(request):
    """A pick adds its feature to the cost. `broken` would teach the opposite, and far more loudly."""
    slot = request["slot"]
    if request["call"] == "reset":
        episodes[slot] = {"task": request["task"], "left": [-1, 2, -3], "cost": 10}
        if request["task"] == options.get("fatal"):
            os._exit(3)
        if request["task"] == "empty":
            return {"terminated": True, "score": 10}
    own = episodes[slot]
    if request["call"] == "reset":
        with open("resets", "a") as log:
            print(os.getpid(), request["task"], request["seed"], file=log)
        if options.get("fault") == "dawdle" and first_time():
            while len(Path("resets").read_text().splitlines()) < options["others"]:
                time.sleep(0.01)
    elif request["action"] is not None:
        own["cost"] += own["left"].pop(request["action"])
    elif own["task"] == "broken":
        return {"invalid": "it does not compile", "reward": 1000 * own["cost"]}
    else:
        return {"terminated": True, "score": own["cost"]}
    return {"candidates": [[feature] for feature in own["left"]]}


def spec():
    if options.get("children"):
        sleeper = [sys.executable, "-c", "import time; time.sleep(600)"]
        pids = [os.getpid(), *(subprocess.Popen(sleeper, start_new_session=own).pid for own in (False, True))]
        with open("pids", "a") as log:
            print(*pids, file=log)
    if not options.get("corpus"):
        return {
            "observation": {"shape": [1]},
            "action": {"type": "discrete", "n": 2},
            "max_slots": options.get("slots"),
        }
    tasks = [
        {"id": task, "baseline": 6 if "hard" in task else 10, "split": "test" if task == "held-out" else "train"}
        for task in TASKS
    ]
    return {
        "candidates": {"max": 3, "features": ["change"]},
        "tasks": tasks,
        "goal": "min",
        "time_limit": options.get("limit"),
    }


for request in map(json.loads, sys.stdin):
    steps += request["call"] == "step"
    options |= request.get("options", {})
    reply = (
        {"spec": spec()}
        if request["call"] == "open"
        else picking(request)
        if options.get("corpus")
        else counting(request)
    )
    print(json.dumps({"reply": request["id"]} | reply), flush=True)
