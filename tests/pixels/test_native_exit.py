import subprocess
import sys

import pytest

SCRIPT = """
import threading, time, numpy as np, neat_bridge as nb
frame = nb.Tensor.from_cv_mat(np.zeros((480, 640, 3), np.uint8))
pre, started = nb.Preprocess(nb.Letterbox(320), threads=1), threading.Event()

def loop():
    while True:
        {call}
        started.set()

threading.Thread(target=loop, daemon=True).start()
assert started.wait(60)
time.sleep(0.05)
"""


@pytest.mark.parametrize(
    "call", ["pre(frame)", "frame.to_format('rgb')", "frame.to_layout('chw').contiguous()"]
)
def test_the_interpreter_exits_cleanly_while_a_daemon_thread_is_in_a_kernel(call):
    script = SCRIPT.format(call=call)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
