"""torch's threads, for a program that never imports torch itself."""

import os
import subprocess
import sys

import pytest
from support.bridge import needs_torch

pytestmark = needs_torch

SCRIPT = """
import os, signal, sys, time
from concurrent.futures import ThreadPoolExecutor
import numpy as np, neat_bridge as nb

values = np.full((400, 500, 3), 7, np.float32)
frame = nb.Tensor.from_cv_mat(values)

def cast():
    return int(frame.to("int16").to_numpy().max())

with ThreadPoolExecutor(1) as pool:
    first = pool.submit(cast)
    while "torch" not in sys.modules and not first.done():
        time.sleep(0.001)
    print("during the import:", cast(), first.result(), flush=True)

sys.modules["torch"].set_num_threads(2)
calls = [
    lambda: frame.to("int16"),
    lambda: frame.to_format("rgb"),
    lambda: frame.quantize(1.0).dequantize(),
    lambda: nb.Preprocess(nb.Stretch(300))(frame),
]
expected = [call() for call in calls]
if child := os.fork():
    sys.exit(os.waitpid(child, 0)[1] != 0)
signal.alarm(30)
same = [np.allclose(call(), result) for call, result in zip(calls, expected)]
with nb.trace() as log:
    frame.to("int16")
print("traced after a fork:", log.bytes_copied, flush=True)
print("after a fork:", all(same), sys.modules["torch"].get_num_threads(), flush=True)
os._exit(0)
"""


@pytest.fixture(scope="module")
def done():
    return subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)


def test_a_thread_waits_for_the_import_of_torch_that_another_began(done):
    assert "during the import: 7 7" in done.stdout, done.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
def test_a_forked_child_converts_after_its_parent_has_and_keeps_its_thread_count(done):
    assert "after a fork: True 2" in done.stdout, done.stderr
    assert "traced after a fork: 1200000" in done.stdout
