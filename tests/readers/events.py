"""Prints the steps and the values of each tag, as TensorBoard reads a folder."""

import json
import sys

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

events = EventAccumulator(sys.argv[1], size_guidance={"scalars": 0}).Reload()
print(json.dumps({tag: [[own.step, own.value] for own in events.Scalars(tag)] for tag in events.Tags()["scalars"]}))
