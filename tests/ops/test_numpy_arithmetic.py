"""Casts and quantisation where torch is not installed."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

CALLS = """
import numpy as np, neat_bridge as nb

real = (np.random.default_rng(0).integers(-2000, 2000, (90, 3, 300)) * 0.05).astype("float32")
real.flat[:4] = np.nan, np.inf, -np.inf, 1e30
tensor, modest = nb.Tensor.from_numpy(real)[::-1], nb.Tensor.from_numpy(np.abs(real[1:]))
frame = nb.Tensor.from_cv_mat(np.arange(72, dtype="uint8").reshape(4, 6, 3))
made = [modest.to(dtype) for dtype in nb.TensorDType if dtype.in_numpy]
made += [frame.to_format("rgb"), nb.adapt(frame, nb.TensorConstraint(dtypes="int32", fmt="rgb"))]
for dtype in ("int8", "uint8", "int16"):
    for source in (tensor, tensor.to("float64"), modest.to("float16"), tensor[0, 0, 0]):
        made.append(source.quantize(0.1, 4, dtype=dtype))
        made.append(made[-1].dequantize())
    made.append(tensor.quantize([0.1, 0.5, 0.013], [0, 7, 100], 1, dtype))
    made.append(made[-1].dequantize())
made = [each.to_numpy() for each in made]
"""
WITHOUT_TORCH = f"""
import pickle, sys
sys.modules["torch"] = None
{CALLS}
try:
    modest.to("bfloat16")
except nb.MissingDependencyError as error:
    pickle.dump((made, str(error)), sys.stdout.buffer)
"""


@pytest.fixture(scope="module")
def without_torch():
    command = [sys.executable, "-W", "error", "-c", WITHOUT_TORCH]
    return pickle.loads(subprocess.check_output(command))


def test_numpy_gives_the_bits_that_torch_does(without_torch):
    pytest.importorskip("torch")
    exec(CALLS, with_torch := {})
    for ours, theirs in zip(without_torch[0], with_torch["made"], strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_type_that_numpy_lacks_asks_for_torch(without_torch):
    assert "pip install torch" in without_torch[1]
