import copy
import ctypes
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import neat_bridge as nb
from neat_bridge.operands import Protocol

SAMPLE = Path(__file__).parents[1] / "samples" / "kernels-v1.pickle"
WORKER = """
import pickle, sys, numpy as np
image = np.full((1, 1, 3), 5, np.uint8)
pickle.load(sys.stdin.buffer)(image)
print(image.ravel().tolist())
"""


def test_a_kernel_runs_in_a_new_process_in_another_folder(kernels, library, monkeypatch):
    monkeypatch.chdir(library.parent)
    stored = pickle.dumps(kernels.invert.protocol.bind(library.name))
    command = [sys.executable, "-c", WORKER]
    shown = subprocess.check_output(command, input=stored, cwd=library.parent.parent)
    assert shown == b"[250, 250, 250]\n"


def test_every_protocol_and_setting_comes_back(kernels):
    for kernel in vars(kernels).values():
        again = pickle.loads(pickle.dumps(kernel))
        assert (again.protocol, again.settings) == (kernel.protocol, kernel.settings)


def test_a_kernel_of_a_loaded_library_is_copied_but_not_pickled(kernels, library):
    kernel = kernels.invert.protocol.bind(ctypes.CDLL(library))
    assert copy.copy(kernel) is copy.deepcopy(kernel) is kernel
    with pytest.raises(nb.BridgeTypeError, match=r"ctypes\.CDLL.*path"):
        pickle.dumps(kernel)


def test_a_library_that_has_changed_or_gone_is_refused_on_loading(build):
    path = build(Protocol("idle").c_declaration() + "void idle(void) {}\n")
    stored = pickle.dumps(Protocol("idle").bind(path))
    build("void other(void) {}\n").replace(path)
    with pytest.raises(nb.BridgeValueError, match="does not export 'idle'"):
        pickle.loads(stored)
    path.unlink()
    with pytest.raises(nb.SourceError, match=path.name):
        pickle.loads(stored)


def test_the_kept_sample_of_version_1_opens(kernels, library, monkeypatch):
    # The sample names its library with no folder.
    monkeypatch.chdir(library.parent)
    blend, reverse = pickle.loads(SAMPLE.read_bytes())
    assert (blend.protocol, reverse) == (kernels.blend.protocol, kernels.reverse.protocol)
    ones, dst = np.ones((2, 2), np.float32), np.zeros((2, 2), np.float32)
    blend(ones, ones, 2.0, dst)
    assert (dst == 3).all()


def test_a_newer_pickle_is_refused(kernels):
    for stored in (kernels.blend, kernels.blend.protocol):
        with pytest.raises(nb.BridgeValueError, match="Upgrade neat_bridge"):
            object.__new__(type(stored)).__setstate__(stored.__getstate__() | {"version": 2})
