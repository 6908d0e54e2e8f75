import subprocess
import sys

import pytest
import torch
from support.bridge import bound, noise, records, write_shows
from torch.utils.data import default_collate

import neat_bridge as nb
from neat_bridge.interop import torch_tensors
from neat_bridge.metadata.torch_memory import require_memory


def test_a_strided_tensor_is_the_same_memory_for_numpy_and_torch():
    original = torch.arange(60.0).reshape(3, 4, 5).permute(2, 0, 1)[1:, ::2]
    with records("View", "View", "View"):
        tensor = nb.Tensor.from_torch(original)
        copies = [tensor.to_numpy(), tensor.to_torch()]
    for again in copies:
        assert again.tolist() == original.tolist()
        assert write_shows(again, original)


@pytest.mark.parametrize("importer", [nb.Tensor.from_torch, nb.Tensor.from_dlpack])
@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (lambda: torch.ones(2, requires_grad=True), r"detach\(\)"),
        (lambda: torch.ones(2, device="meta"), "real tensor"),
        (lambda: torch.eye(2).to_sparse(), r"to_dense\(\)"),
        (lambda: torch.nested.nested_tensor([torch.ones(1)], layout=torch.jagged), r"unbind\(\)"),
    ],
)
def test_what_torch_will_not_export_names_the_call_that_fixes_it(importer, make, remedy):
    with pytest.raises(nb.ExchangeError, match=remedy):
        importer(make())


def test_a_tensor_with_no_memory_of_its_own_is_refused():
    with pytest.raises(nb.ExchangeError, match="no memory"):
        torch.vmap(nb.Tensor.from_torch)(torch.ones(2, 3))


@pytest.mark.parametrize("importer", [nb.Tensor.from_torch, nb.Tensor.from_dlpack])
def test_pending_conjugates_and_signs_are_resolved_in_a_traced_copy(importer):
    conjugate = torch.tensor([1 + 2j, 3 - 4j]).conj()
    assert conjugate.imag.is_neg()
    for lazy, values in ((conjugate, [1 - 2j, 3 + 4j]), (conjugate.imag, [-2, 4])):
        with records("Pack"):
            tensor = importer(lazy)
        assert tensor.to_numpy().tolist() == values
        with pytest.raises(nb.CopyRequiredError):
            importer(lazy, copy=False)


@pytest.mark.parametrize("move", [lambda t: t.resize_(1 << 20), lambda t: t.share_memory_()])
def test_the_tensor_follows_a_storage_that_torch_moves(move):
    original = torch.arange(4)
    tensor = nb.Tensor.from_torch(original)
    before = tensor.data_ptr()
    move(original)
    original[0] = 9
    assert tensor.data_ptr() == original.data_ptr() != before
    assert tensor.to_numpy().tolist() == [9, 1, 2, 3]


def test_the_tensor_keeps_its_memory_when_set_gives_the_original_another():
    original = torch.arange(4)
    tensor = nb.Tensor.from_torch(original)
    original.set_(torch.zeros(2, dtype=torch.int64))
    assert tensor.to_numpy().tolist() == [0, 1, 2, 3]


def test_an_exported_array_blocks_a_resize_that_would_free_it():
    original = torch.arange(4)
    array = nb.Tensor.from_torch(original).to_numpy()
    with pytest.raises(RuntimeError, match="resiz"):
        original.resize_(1 << 20)
    assert array.tolist() == [0, 1, 2, 3]


def test_a_storage_that_shrank_is_an_error_and_not_a_stray_read():
    original = torch.arange(4)
    tensor = nb.Tensor.from_torch(original)
    original.untyped_storage().resize_(0)
    exports = (tensor.to_numpy, tensor.to_torch, tensor.data_ptr, tensor.__dlpack__, tensor.map)
    for use in (*exports, tensor.clone, tensor.mla, lambda: default_collate([tensor])):
        with pytest.raises(nb.DeviceError, match="shrank"):
            use()


FORMS = [lambda t: t, lambda t: t[2:], lambda t: t.permute(2, 0, 1)[:, ::3], lambda t: t[3, 5, 2]]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("size", [0, 1, 4 * 72 - 1])
def test_a_tensor_that_outgrew_its_storage_is_refused_and_can_be_mended(form, size):
    original = form(torch.ones(4, 6, 3))
    original.untyped_storage().resize_(size)
    assert torch_tensors.host_array(original) is None
    uses = [nb.Tensor.from_torch, nb.Tensor.from_dlpack, lambda t: require_memory([(1, t)], "it")]
    uses += [lambda t: nb.Tensor.from_planes("nv12", t, t), nb.Tensor.from_numpy(noise(1)).to]
    for use in uses:
        with pytest.raises(nb.ExchangeError, match="shrunk"):
            use(original)
    original.untyped_storage().resize_(4 * 72)
    original.fill_(2)
    assert (torch_tensors.host_array(original) == 2).all()


def test_a_view_that_the_shrunken_storage_still_holds_is_taken():
    view = torch.arange(8)[:4:3]
    view.untyped_storage().resize_(32)
    assert torch_tensors.host_array(view).tolist() == [0, 3]
    assert nb.Tensor.from_torch(view).to_numpy().tolist() == [0, 3]


@pytest.mark.parametrize("owned", [False, True])
def test_changing_an_exported_view_in_place_changes_no_other(owned):
    original = torch.arange(6).view(2, 3)
    tensor = nb.Tensor.from_torch(original)
    with bound("sima_mla", "cpu"):
        tensor = tensor.mla() if owned else tensor
    for held in (original, tensor.to_torch(), tensor.storage.holder):
        held.unsqueeze_(0).set_(torch.zeros(9, dtype=held.dtype))
    tensor.to_torch().t_()
    tensor[1].to_torch().detach_()
    assert tensor.to_torch().tolist() == [[0, 1, 2], [3, 4, 5]]
    assert tensor[1].to_torch().tolist() == [3, 4, 5]


def test_a_subclass_comes_back_as_a_plain_tensor():
    class Labelled(torch.Tensor):
        pass

    back = nb.Tensor.from_torch(torch.arange(3).as_subclass(Labelled)).to_torch()
    assert (type(back), back.tolist()) == (torch.Tensor, [0, 1, 2])


def test_what_was_wrapped_in_inference_mode_can_be_written_and_trained_on_after_it():
    with torch.inference_mode():
        tensor = nb.Tensor.from_torch(torch.ones(4))
    weight = torch.ones(4, requires_grad=True)
    tensor[1:].to_torch().add_(1)
    (tensor.to_torch() * weight).sum().backward()
    assert weight.grad.tolist() == [1, 2, 2, 2]


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no jit.trace")
@pytest.mark.filterwarnings("ignore:.*jit.trace")
def test_jit_trace_is_refused_since_it_would_freeze_the_values():
    with pytest.raises(nb.ExchangeError, match=r"jit\.trace"):
        torch.jit.trace(lambda x: nb.Tensor.from_torch(x).clone().to_torch(), torch.ones(3))


def test_operations_work_inside_and_after_inference_mode():
    with torch.inference_mode():
        inside = nb.Tensor.from_torch(torch.arange(4)).to("float32")
    assert inside.quantize(0.5).to_torch().tolist() == [0, 2, 4, 6]


def test_default_collate_stacks_in_one_pack():
    frames = [noise(4, 6, 3, seed=seed) for seed in range(3)]
    batch = [{"x": nb.Tensor.from_cv_mat_view(frame[::-1])} for frame in frames]
    with records("Pack"):
        stacked = default_collate(batch)["x"]
    assert torch.equal(stacked, torch.stack([torch.from_numpy(f).flip(0) for f in frames]))


def test_default_collate_refuses_to_mix_channel_orders():
    bgr = nb.Tensor.from_cv_mat(noise(4, 6, 3))
    with pytest.raises(nb.BridgeValueError, match="one form"):
        default_collate([bgr, bgr.to_format("rgb")])


def test_importing_the_package_loads_nothing_heavy_and_collate_still_works_afterwards():
    script = """
import sys, numpy, neat_bridge as nb
tensor = nb.Tensor.from_cv_mat(numpy.ones((2, 2, 3), "uint8")).to_layout("chw").contiguous()
tensor.to_cv_mat()
print(sorted({"torch", "cv2", "av", "PIL", "torchvision", "gi"} & set(sys.modules)))
from torch.utils.data import default_collate
print(tuple(default_collate([tensor]).shape))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[]", "(1, 3, 2, 2)"], done.stderr
