import copy
import dataclasses
import pickle
import sys

import pytest

import neat_bridge as nb
from neat_bridge.conversion.gate import convert
from neat_bridge.metadata.description import Description

NAMED = {
    "nv12": nb.PixelFormat.NV12,
    "float8_e5m2": nb.TensorDType.Float8E5M2,
    "allow_with_trace": nb.ConversionPolicy.AllowWithTrace,
    "cpu": nb.Device(),
    "cuda:1": nb.Device("cuda", 1),
}


def python_calls(function, *arguments):
    names, earlier = [], sys.getprofile()
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        function(*arguments)
    finally:
        sys.setprofile(earlier)
    return names


@pytest.mark.parametrize("name", NAMED)
def test_a_value_hashes_as_its_name_and_runs_no_python_to_do_so(name):
    value = NAMED[name]
    for same in (value, copy.deepcopy(value), pickle.loads(pickle.dumps(value))):
        assert {name: 1}[same] == {same: 1}[name] == 1
        assert python_calls(hash, same) == []


def test_a_device_made_from_another_has_its_own_name():
    assert dataclasses.replace(NAMED["cuda:1"], id=2) in {"cuda:2"}
    assert pickle.loads(pickle.dumps(nb.Device("sima_cvu", 0, True))).emulated


def test_outside_every_block_the_gate_makes_one_python_call():
    desc = Description(nb.TensorDType.UInt8, (4, 4), (4, 1))

    def gated():
        with convert(nb.ConversionKind.Convert, "to", desc, desc):
            pass

    assert python_calls(gated) == ["gated", "convert"]
