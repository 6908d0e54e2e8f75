import math
import os
from fractions import Fraction

import numpy as np
import pytest
import torch

import neat_bridge as nb
from neat_bridge.operands import Argument, Protocol, Setting, StructuredType, TensorOperand

Type = StructuredType.Type
TORCH_TYPES = {
    "u64": torch.uint64,
    "s64": torch.int64,
    "u32": torch.uint32,
    "s32": torch.int32,
    "u16": torch.uint16,
    "s16": torch.int16,
    "u8": torch.uint8,
    "s8": torch.int8,
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "bf8": torch.float8_e5m2,
    "hf8": torch.float8_e4m3fn,
    "f8_e8m0": torch.float8_e8m0fnu,
}


def echo_protocol(element):
    pointer = StructuredType(element, "global_pointer")
    return Protocol(
        f"echo_{element.name}", [Argument("x", "in", element), Argument("y", "out", pointer)]
    )


@pytest.fixture(scope="module")
def echo(build):
    """Send a scalar through C, and return the bits that arrive as an unsigned integer."""
    protocols = {t: echo_protocol(t) for t in Type if t is not Type.any}
    library = build(
        "".join(
            f"{p.c_declaration()}void {p.name}({t.c_name} x, {t.c_name} *y) {{ *y = x; }}\n"
            for t, p in protocols.items()
        )
    )

    def call(name, value):
        result = torch.empty(1, dtype=TORCH_TYPES.get(name, torch.uint8))
        protocols[Type[name]].bind(library)(value, result)
        return int(result.view(torch.uint8).numpy().view(f"u{result.itemsize}")[0])

    return call


@pytest.mark.parametrize("name", [t.name for t in Type if t.name[0] in "us"])
def test_an_integer_arrives_whole_or_is_refused(echo, name):
    bits = int(name[1:])
    lowest = -(2 ** (bits - 1)) if name[0] == "s" else 0
    for value in (lowest, lowest + 2**bits - 1, np.int8(3), True):
        assert echo(name, value) == int(value) % 2**bits
    for value in (lowest - 1, lowest + 2**bits, 1.0, None):
        with pytest.raises(nb.BridgeError, match=f"'x' of echo_{name}"):
            echo(name, value)


@pytest.mark.parametrize(
    ("name", "value", "bits"),
    [
        ("f64", -2, 0xC000000000000000),
        ("f32", np.float32(1.5), 0x3FC00000),
        ("f32", torch.tensor(1.5), 0x3FC00000),
        ("f32", np.array(1.5), 0x3FC00000),
        ("f32", math.inf, 0x7F800000),
        ("f16", 0.1, 0x2E66),
        ("f16", -math.inf, 0xFC00),
        ("bf16", -1.5, 0xBFC0),
        ("bf8", 1.25, 0b0_01111_01),
        ("hf8", 448, 0b0_1111_110),
        ("f8_e8m0", 4, 129),
        ("f4_e2m1", -1.5, 0b1_01_1),
        ("f4_e3m0", 1, 0b0_011),
    ],
)
def test_a_float_arrives_as_the_bits_of_its_type(echo, name, value, bits):
    assert echo(name, value) == bits


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("f64", 10**400),
        ("f64", Fraction(10**400)),
        ("f32", 1j),
        ("f32", np.array(1j)),
        ("f16", 70000),
        ("hf8", math.inf),
        ("f8_e8m0", -2),
        ("f8_e8m0", 0),
        ("f4_e2m1", 5),
        ("f4_e3m0", math.nan),
    ],
)
def test_a_float_that_its_type_cannot_hold_is_refused(echo, name, value):
    with pytest.raises(nb.BridgeError, match=f"'x' of echo_{name}"):
        echo(name, value)


def test_dtypes_name_element_types():
    for name, dtype in TORCH_TYPES.items():
        assert StructuredType(dtype) == StructuredType(name)
    assert StructuredType(np.uint8) == StructuredType("uint8") == StructuredType("u8", "scalar", 1)


@pytest.mark.parametrize("language", ["c", "c++"])
def test_every_type_in_every_format_compiles_and_binds(build, language):
    forms = ("global_pointer", "local_pointer", "tensor")
    arguments = [
        Argument(f"{form}_{element.name}_{direction}", direction, StructuredType(element, form))
        for element in Type
        for form in forms
        for direction in ("in", "out")
    ]
    unused, used = Protocol("unused", arguments), Protocol("used", settings=[Setting("rows")])
    header = unused.c_declaration() + used.c_declaration()
    library = build(f"{header}const int64_t used_rows = 7; void used(void) {{}}\n", language)
    kernel = used.bind(library)
    kernel()
    assert kernel.settings == {"rows": 7}
    with pytest.raises(nb.BridgeValueError, match="compiled for"):
        Protocol("used", arguments[:1]).bind(library)


def test_a_library_written_by_hand_to_the_documented_struct_binds(build, monkeypatch):
    path = build("""
        #include <stdint.h>
        struct view { const float *data; int64_t dim[2], stride[2]; };
        void describe(const struct view *v, int64_t *out) {
            out[0] = (int64_t)*v->data;
            out[1] = v->dim[0], out[2] = v->dim[1], out[3] = v->stride[0], out[4] = v->stride[1];
        }
    """)
    arguments = [
        Argument("v", "in", StructuredType("f32", ndims=2)),
        Argument("out", "out", StructuredType("s64", "global_pointer")),
    ]
    monkeypatch.chdir(path.parent)
    seen = np.zeros(5, np.int64)
    Protocol("describe", arguments).bind(path.name)(
        np.arange(40, dtype=np.float32).reshape(4, 10)[1:, ::2], seen
    )
    assert seen.tolist() == [10, 5, 3, 8, 40]


def test_bind_refuses_a_library_that_does_not_match(library, kernels, tmp_path):
    with pytest.raises(nb.SourceError, match=r"absent\.so"):
        Protocol("invert").bind(tmp_path / "absent.so")
    with pytest.raises(nb.BridgeTypeError, match="None"):
        Protocol("invert").bind(None)
    with pytest.raises(nb.BridgeValueError, match="does not export 'absent'"):
        Protocol("absent").bind(library)
    with pytest.raises(nb.BridgeValueError, match="does not export 'blend_rows'"):
        Protocol("blend", kernels.blend.protocol.arguments, ["rows"]).bind(library)
    edited = Argument("image", "in_out", StructuredType("u8", ndims=2))
    with pytest.raises(nb.BridgeValueError, match=r"compiled for .*rank 3.*protocol is .*rank 2"):
        Protocol("invert", [edited]).bind(library)
    assert kernels.blend.settings == {"lanes": -8}


@pytest.mark.parametrize(
    "name",
    ["", "NULL", "2x", "a b", "a-b", "x\n", "größe", "int", "class", "int64_t", "__x", "nb_x", 3],
)
def test_a_name_that_c_cannot_take_is_refused(name):
    makers = (Protocol, Setting, lambda n: Argument(n, "in", "u8"), lambda n: TensorOperand(n, ONE))
    for make in makers:
        with pytest.raises(nb.BridgeError, match="name is"):
            make(name)


ONE = np.zeros(1)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: StructuredType("f4"), "no ElementType"),
        (lambda: StructuredType(np.complex64), "no ElementType"),
        (lambda: StructuredType("u8", "global_pointer", 2), "has no axes"),
        (lambda: StructuredType("u8", ndims=0), "at least 1"),
        (lambda: Argument("x", "out", "u8"), "by value"),
        (lambda: Argument("x", "in", StructuredType()), "any type"),
        (lambda: Argument("x", "up", "u8"), "'in_out'"),
        (lambda: Argument("x", "in", "u8", alignment=24), "power of two"),
        (lambda: Protocol("k", [Argument("x", "in", "u8")] * 2), "twice"),
        (lambda: Protocol("k", settings=["a", "a"]), "twice"),
        (lambda: Protocol("k", settings="rows"), "a list"),
        (lambda: Protocol("k", ["x"]), "Argument"),
        (lambda: Protocol("static", settings=["cast"]), "reserves"),
        (lambda: Protocol("thread", settings=["local"]), "reserves"),
    ],
)
def test_a_declaration_that_cannot_work_is_refused(make, reason):
    with pytest.raises(nb.BridgeError, match=reason):
        make()


def test_directions_say_who_reads_and_who_writes():
    arguments = [Argument("x", d, StructuredType("u8", ndims=1)) for d in Argument.Direction]
    assert [(a.in_(), a.out()) for a in arguments] == [(True, False), (False, True), (True, True)]


def test_binding_again_after_a_rebuild_runs_the_new_code(build, tmp_path):
    protocol = Protocol("version", [Argument("y", "out", StructuredType("u8", "global_pointer"))])
    path, bound = tmp_path / "version.so", []
    for number in range(3):
        body = f"void version(uint8_t *y) {{ *y = {number}; }}\n"
        build(protocol.c_declaration() + body).replace(path)
        bound += [protocol.bind(path), protocol.bind(path)]
    seen = np.zeros((6, 1), np.uint8)
    for kernel, result in zip(bound, seen, strict=True):
        kernel(result)
    assert seen.ravel().tolist() == [0, 0, 1, 1, 2, 2]
    assert str(path) in repr(bound[-1])


def test_a_format_or_a_rank_alone_is_of_any_type():
    assert StructuredType(3) == StructuredType("any", "tensor", 3)
    pointer = StructuredType.Format.GlobalPointer
    assert Argument("x", "in", pointer).stype == StructuredType("any", "global_pointer")


def test_a_missing_kernel_is_not_taken_from_the_c_library(library, build):
    with pytest.raises(nb.BridgeValueError, match="does not export 'select'"):
        Protocol("select").bind(library)
    own = Protocol("step", [Argument("y", "out", StructuredType("u8", "global_pointer"))])
    seen = np.zeros(1, np.uint8)
    own.bind(build(own.c_declaration() + "void step(uint8_t *y) { *y = 5; }\n"))(seen)
    assert seen[0] == 5


def test_the_kernel_base_name_is_the_symbol_that_the_header_declares():
    protocol = Protocol("blur")
    assert f"void {protocol.kernel_base_name}(" in protocol.c_declaration()


def test_a_path_that_gives_bytes_is_bound(kernels, library):
    [entry] = os.scandir(os.fsencode(library.parent))
    assert kernels.blend.protocol.bind(entry).settings == {"lanes": -8}
