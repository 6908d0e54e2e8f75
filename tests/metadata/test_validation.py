import os
import subprocess
import sys

import numpy as np
import pytest
from support.bridge import limited, noise

import neat_bridge as nb

Y, UV = nb.Plane("y", (4, 4)), nb.Plane("uv", (2, 2, 2), byte_offset=16)
TEXT, IMAGE = nb.TextSpec(), nb.ImageSpec("unknown")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"shape": (25,)}, "only 24"),
        ({"shape": (4,), "byte_offset": 21}, "only 24"),
        ({"shape": (4,), "strides_bytes": (-1,), "byte_offset": 2}, "bytes -1"),
        ({"shape": (4, 6), "strides_bytes": (7, 1)}, "only 24"),
        ({"shape": (4,), "dtype": "float64"}, "only 24"),
        ({"shape": (-1,)}, "from 0 up"),
        ({"shape": (2**40, 2**40), "strides_bytes": (0, 0)}, "fit in memory"),
        ({"shape": (4, 6), "strides_bytes": (6,)}, "one stride per axis"),
        ({"shape": (4, 6), "layout": "hwc"}, "one label per axis"),
        ({"shape": (4, 6), "axis_semantics": "hh"}, "no label twice"),
        ({"shape": (4, 6), "layout": "hw", "axis_semantics": "wh"}, "only one of the two"),
        ({"shape": (4, 4), "fmt": "nv12", "planes": [Y]}, "has the planes"),
        ({"shape": (4, 4), "planes": [Y, UV]}, "has the planes"),
        ({"shape": (4, 4), "fmt": "nv12", "planes": [Y, UV], "byte_offset": 1}, "byte_offset 0"),
        ({"shape": (4, 3), "fmt": "nv12", "planes": [Y, UV]}, "has the shape"),
        ({"shape": (4, 6), "semantic": nb.Semantic(text=TEXT)}, "1-D uint8"),
        (
            {"shape": (4,), "dtype": "int16", "semantic": nb.Semantic(encoded=nb.EncodedSpec())},
            "1-D",
        ),
        ({"shape": (4,), "semantic": nb.Semantic(text=TEXT, image=IMAGE)}, "no image"),
        (
            {
                "shape": (4,),
                "semantic": nb.Semantic(byte_stream=nb.ByteStreamSpec(), tess=nb.TessSpec((2,))),
            },
            "tile",
        ),
        (
            {"shape": (4,), "dtype": "float32", "semantic": nb.Semantic(quant=nb.QuantSpec())},
            "integers",
        ),
        (
            {"shape": (4, 6), "semantic": nb.Semantic(audio=nb.AudioSpec(8000, 2))},
            "frames, channels",
        ),
        ({"shape": (4, 6), "semantic": nb.Semantic(tess=nb.TessSpec((2,)))}, "one side per axis"),
        ({"shape": (4,), "device": "cuda"}, "not there"),
    ],
)
def test_an_invalid_description_cannot_be_constructed(fields, message):
    with pytest.raises(nb.BridgeValueError, match=message):
        nb.Tensor(nb.make_cpu_owned_storage(24), **fields)


def test_a_description_is_immutable():
    tensor = nb.Tensor.from_cv_mat(noise(4, 6, 3))
    targets = [(tensor, "shape"), (tensor.storage, "size_bytes"), (tensor.semantic.image, "format")]
    for target, name in targets:
        with pytest.raises(AttributeError):
            setattr(target, name, None)
    assert tensor.validate() is None


def test_limits_are_adjustable_and_apply_to_frames_already_seen():
    frame = noise(4, 60, 3)
    tensor = nb.Tensor.from_cv_mat(frame)
    refused = {
        "max_side": (59, lambda: nb.Tensor.from_cv_mat(frame)),
        "max_rank": (3, lambda: tensor[None]),
        "max_output_bytes": (719, tensor.clone),
    }
    for name, (limit, call) in refused.items():
        with limited(**{name: limit}), pytest.raises(nb.LimitError, match=name):
            call()
        with limited(**{name: limit + 1}):
            assert getattr(nb.get_limits(), name) == limit + 1
            call()


def test_a_16k_panorama_is_within_the_default_limits():
    panorama = np.broadcast_to(np.uint8(1), (8640, 17280, 3))
    wanted = nb.TensorConstraint(dtypes="float32", layout="chw")
    (step,) = nb.plan(nb.Tensor.from_cv_mat(panorama), wanted)
    assert step.cost.bytes_copied < nb.get_limits().max_output_bytes


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS is enforced only on Linux")
def test_under_a_memory_cap_the_limit_refuses_before_anything_is_allocated():
    script = """
import resource, numpy as np, neat_bridge as nb
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
huge = nb.Tensor.from_cv_mat(np.broadcast_to(np.uint8(1), (60000, 60000, 3)))
calls = [lambda: huge.to("float32"), lambda: huge.to("sima_cvu", "float32"),
         lambda: nb.make_cpu_owned_storage(1 << 40), lambda: nb.Preprocess(nb.Stretch(60000))(huge),
         huge.clone, huge.copy_payload_bytes]
for call in calls:
    try:
        call()
    except nb.BridgeError as error:
        print(type(error).__name__)
"""
    # OpenBLAS reserves address space for each core, which would count against the cap.
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=env)
    assert done.stdout.split() == ["LimitError"] * 4 + ["OutOfMemoryError"] * 2, done.stderr
