import os
import shlex
import subprocess
from types import SimpleNamespace

import pytest

from neat_bridge.operands import Argument, Protocol, StructuredType

STRICT = ["-O1", "-Wall", "-Wextra", "-Werror", "-pedantic", "-shared", "-fPIC"]


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Compile source text, as C99 or as C++, and return the library's path."""

    def compile_library(source, language="c"):
        path = tmp_path_factory.mktemp("kernel") / "kernel.so"
        standard = "-std=c99" if language == "c" else "-std=c++17"
        compiler = shlex.split(os.environ.get("CC", "cc"))
        command = [*compiler, *STRICT, standard, "-x", language, "-", "-o", str(path)]
        subprocess.run(command, input=source, text=True, check=True)
        return path

    return compile_library


def _tensor(name, direction, element, ndims):
    return Argument(name, direction, StructuredType(element, ndims=ndims))


def _pointer(name, direction, element, **options):
    return Argument(name, direction, StructuredType(element, "global_pointer"), **options)


_SCRATCH = Argument("scratch", "in_out", StructuredType("f32", "local_pointer"))
_COUNT = Argument("n", "in", "s64")
_KERNELS = {
    Protocol("invert", [_tensor("image", "in_out", "u8", 3)]): """
        void invert(const nb_u8_3d *t) {
            for (int64_t y = 0; y < t->dim[2]; y++)
                for (int64_t x = 0; x < t->dim[1]; x++)
                    for (int64_t c = 0; c < t->dim[0]; c++)
                        t->data[y * t->stride[2] + x * t->stride[1] + c * t->stride[0]] ^= 255;
        }""",
    Protocol(
        "blend",
        [
            _tensor("a", "in", "f32", 2),
            _tensor("b", "in", "f32", 2),
            Argument("gain", "in", "f32"),
            _tensor("dst", "out", "f32", 2),
        ],
        ["lanes"],
    ): """
        #define AT(t) t->data[(y * t->stride[1] + x * t->stride[0]) / 4]
        const int64_t blend_lanes = -8;
        void blend(const nb_const_f32_2d *a, const nb_const_f32_2d *b, float gain,
                   const nb_f32_2d *dst) {
            for (int64_t y = 0; y < dst->dim[1]; y++)
                for (int64_t x = 0; x < dst->dim[0]; x++) AT(dst) = AT(a) + gain * AT(b);
        }""",
    Protocol(
        "reverse",
        [
            _pointer("src", "in", "f32", alignment=32),
            _pointer("dst", "out", "f32"),
            _SCRATCH,
            _COUNT,
        ],
    ): """
        void reverse(const float *src, float *dst, float *scratch, int64_t n) {
            for (int64_t i = 0; i < n; i++) scratch[i] += src[i];
            for (int64_t i = 0; i < n; i++) dst[i] = scratch[n - 1 - i];
        }""",
    Protocol(
        "column",
        [
            _pointer("src", "in", "u8"),
            Argument("pitch", "in", "s64"),
            _COUNT,
            _pointer("dst", "out", "u8"),
        ],
    ): """
        void column(const uint8_t *src, int64_t pitch, int64_t n, uint8_t *dst) {
            for (int64_t i = 0; i < n; i++) dst[i] = src[i * pitch];
        }""",
    Protocol("where", [_tensor("src", "in", "any", 1), _pointer("address", "out", "u64")]): """
        void where(const nb_const_any_1d *src, uint64_t *address) {
            *address = (uintptr_t)src->data;
        }""",
    Protocol("unpack", [_pointer("src", "in", "u4"), _pointer("dst", "out", "u8"), _COUNT]): """
        void unpack(const uint8_t *src, uint8_t *dst, int64_t n) {
            for (int64_t i = 0; i < n; i++) dst[i] = src[i / 2] >> 4 * (i % 2) & 15;
        }""",
    Protocol("split", [_pointer("low", "out", "u8"), _pointer("high", "out", "u8")]): """
        void split(uint8_t *low, uint8_t *high) { *low = 1; *high = 2; }""",
    Protocol(
        "twice",
        [
            _tensor("strided", "in", "u8", 2),
            _pointer("flat", "in", "u8"),
            Argument("number", "in", "s64"),
            _pointer("dst", "out", "s64"),
        ],
    ): """
        void twice(const nb_const_u8_2d *a, const uint8_t *b, int64_t number, int64_t *dst) {
            *dst = *a->data == *b ? number : -1;
        }""",
    # It ends early only if another thread answers while it runs.
    Protocol("handshake", [_pointer("flags", "in_out", "u8")]): """
        #include <time.h>
        void handshake(uint8_t *flags) {
            volatile uint8_t *shared = flags;
            shared[0] = 1;
            for (time_t end = time(0) + 20; !shared[1] && time(0) < end;) {}
            shared[2] = shared[1];
        }""",
}


@pytest.fixture(scope="session")
def library(build):
    return build("".join(f"{p.c_declaration()}{body}\n" for p, body in _KERNELS.items()))


@pytest.fixture
def kernels(library):
    return SimpleNamespace(**{protocol.name: protocol.bind(library) for protocol in _KERNELS})
