"""Numbers that are given as torch tensors."""

import numpy as np
import pytest

import neat_bridge as nb

torch = pytest.importorskip("torch")
REALS = nb.Tensor.from_numpy(np.ones((2, 3), np.float32))


@pytest.mark.parametrize(
    ("value", "call"),
    [
        ([1, 2], lambda given: nb.Tensor.from_vector(given, (2,))),
        (1, lambda given: nb.Tensor.from_vector([given], (1,))),
        (0.5, REALS.quantize),
        ([0.5, 2.0], lambda given: REALS.quantize(given, axis=0)),
        (1, lambda given: REALS.quantize(0.5, given)),
        (0.5, nb.QuantSpec),
        (1, lambda given: REALS[given]),
        (1, lambda given: REALS[:, given:]),
        ([1, 2], REALS.tessellate),
        (3, lambda given: REALS.reshape(given, 2)),
        (4, nb.make_cpu_owned_storage),
    ],
)
def test_a_number_is_read_from_a_torch_tensor_unless_its_storage_has_shrunk(value, call):
    call(torch.tensor(value))
    given = torch.tensor(value)
    given.untyped_storage().resize_(0)
    with pytest.raises(nb.BridgeError, match="has shrunk"):
        call(given)


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.skipif(not hasattr(torch, "quantize_per_tensor"), reason="torch has dropped these")
def test_boxes_that_torch_has_quantised_are_refused():
    boxes = torch.quantize_per_tensor(torch.ones(1, 4), 0.5, 0, torch.qint8)
    with pytest.raises(nb.BridgeValueError, match=r"dequantize\(\)"):
        nb.PreprocessRuntimeMeta().boxes_to_original(boxes)
