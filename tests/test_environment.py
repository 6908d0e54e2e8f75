import subprocess
import sys

import av
import numpy as np
import pytest

import neat_bridge as nb
from neat_bridge import environment
from neat_bridge.pixels import native


def test_info_gives_the_versions_that_the_libraries_give():
    facts = nb.info()
    assert facts["neat_bridge"] == nb.__version__
    assert (facts["numpy"], facts["av"]) == (np.__version__, av.__version__)
    assert pytest.importorskip("torch").__version__.startswith(facts["torch"])


def test_info_names_the_kernel_in_use():
    for isa in native.isas():
        with native.forced_isa(isa):
            assert nb.info()["kernel"] == isa


def test_a_gpu_driver_without_torch_is_no_failure(monkeypatch):
    monkeypatch.setattr(environment, "_has_gpu_driver", lambda: True)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert nb.info()["gpu"] == "none"
    assert "gpu_backend" not in nb.info()


@pytest.mark.cuda
def test_info_names_the_gpu_and_its_back_end():
    import torch

    facts = nb.info()
    assert (facts["gpu"], facts["gpu_backend"]) == (torch.cuda.get_device_name(), "cuda")


@pytest.mark.skipif(environment._has_gpu_driver(), reason="with a GPU driver, info asks torch")
def test_info_and_the_commands_parser_import_nothing_heavy():
    code = (
        "import sys; from neat_bridge.cli import main; main(['info']);"
        "sys.exit(sorted({'torch', 'cv2', 'av', 'PIL'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
