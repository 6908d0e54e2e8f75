"""The CUDA kernel's source, compiled as host code, in the place of a GPU."""

import contextlib
import ctypes
import os
import subprocess
from pathlib import Path

import numpy as np

from neat_bridge.pixels.cuda import backend, compiler

COMPILE = ["g++", "-std=c++17", "-ffp-contract=off", "-Wall", "-Wextra", "-Werror"]
COMPILE += [f"-I{compiler.FOLDER}", f"-I{Path(__file__).parent}"]
SANITIZE = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all", "-g1"]


class HostGpu:
    """Has what the back end asks of `driver.Gpu`, and runs CPU tensors.

    Attributes:
        launches: The number of jobs in each launch so far, other than those of self-checks.
    """

    architecture = 0

    def __init__(self, variants, folder):
        """Compile `variants` together, which is quicker. Others are compiled when needed."""
        self.index, self.launches = -1, []
        self.scratch = np.zeros(1 << 16, np.uint8)
        self._folder, self._kernels = folder, {}
        self._compile(variants)

    def _compile(self, variants):
        source = ['#include "cuda_on_host.h"', "using namespace neat;", "using namespace cuda;"]
        source += (
            f'extern "C" void kernel{n}(unsigned tiles, unsigned jobs, char* data, size_t size) '
            f"{{ run_grid<{variant.in_cpp()}>(tiles, jobs, data, size); }}"
            for n, variant in enumerate(variants)
        )
        sanitized = "libasan" in os.environ.get("LD_PRELOAD", "")
        path = str(self._folder / f"after{len(self._kernels)}.so")
        if variants:
            subprocess.run(
                [*COMPILE, *SANITIZE * sanitized, "-shared", "-fPIC", "-o", path, "-xc++", "-"],
                input="\n".join(source).encode(),
                env={**os.environ, "LD_PRELOAD": ""},
                check=True,
            )
        for n, variant in enumerate(variants):
            self._kernels[variant] = ctypes.CDLL(path)[f"kernel{n}"]

    def stand_in(self, monkeypatch):
        """Become the back end's only GPU, with nothing compiled, failed or told yet."""
        forget_kernels(monkeypatch)
        monkeypatch.setattr(backend, "_gpu", lambda index: self)
        monkeypatch.setattr(compiler, "compile_variant", lambda variant, _: variant)
        self.launches.clear()
        return self

    def setting_up(self):
        return contextlib.nullcontext()

    def load(self, variant):
        if variant not in self._kernels:
            self._compile([variant])
        return self._kernels[variant]

    def current_stream(self, index):
        return 0

    def launch(self, kernel, tiles, jobs, argument, stream):
        self.launches.append(jobs)
        self.run_apart(kernel, tiles, jobs, argument)

    def run_apart(self, kernel, tiles, jobs, argument):
        assert len(argument) <= 4096
        kernel(tiles, jobs, argument, ctypes.c_size_t(len(argument)))


def forget_kernels(monkeypatch):
    """Start the back end afresh, until the test ends."""
    for name, empty in {"_kernels": {}, "_failures": {}, "_told": set()}.items():
        monkeypatch.setattr(backend, name, empty)
    monkeypatch.setattr(backend, "_prepare", backend.lru_cache(backend._prepare.__wrapped__))
