"""Runs each model that a JSON file lists on its inputs, and prints the outputs. Numbers are given as their bits."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
results = []
for job in json.loads(Path(sys.argv[1]).read_text()):
    session = onnxruntime.InferenceSession(job["file"], options)
    given = zip(session.get_inputs(), job["inputs"], strict=True)
    feed = {own.name: np.array(bits, np.uint32).view(np.float32).reshape(-1, own.shape[1]) for own, bits in given}
    results.append([output.view(np.uint32).ravel().tolist() for output in session.run(None, feed)])
print(json.dumps(results))
