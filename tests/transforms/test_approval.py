"""A pipeline is approved whole, before any step runs or draws."""

import random

import numpy as np
import pytest
import torch
import torchvision.transforms as v1
from support.drop_ins import as_bgr_frame, as_tensor, photo, seeded
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

import neat_bridge as nb
from neat_bridge.transforms import from_timm, from_torchvision

UNDRAWN = seeded(lambda: None)[1]


def under(call, *inputs, allow=("convert", "pack"), max_bytes=None):
    """Return the call's result or error, its rows, and the state of the generators after it."""
    with nb.trace() as log, nb.policy("strict", allow=allow, max_bytes=max_bytes):
        result, state = seeded(call, *inputs)
    return result, log.traces, state


def assert_refused_at_once(call, *inputs, **policy):
    result, rows, state = under(call, *inputs, **policy)
    assert isinstance(result, nb.ConversionError), result
    assert not rows
    assert state == UNDRAWN


def assert_approved_whole(call, image):
    """The strictest policy that fits the call's rows passes it, and any stricter refuses it."""
    _, rows, state = under(call, image)
    kinds = {row.kind for row in rows}
    most = max((row.bytes_copied for row in rows), default=0)
    result, _, same_state = under(call, image, allow=kinds, max_bytes=most)
    assert not isinstance(result, Exception), result
    assert same_state == state
    for kind in kinds:
        assert_refused_at_once(call, image, allow=kinds - {kind})
    if rows:
        assert_refused_at_once(call, image, max_bytes=most - 1)


@pytest.mark.parametrize("T", [v1, v2], ids=["v1", "v2"])
def test_the_libraries_own_steps_are_refused_before_any_work_and_only_if_they_would_copy(T):
    rng = random.Random(0)
    steps = [
        *(T.Resize(50), T.Resize((90, 20), Mode.NEAREST_EXACT), T.RandomResizedCrop(32)),
        *(T.CenterCrop(20), T.RandomCrop(15), T.Pad(30), T.RandomHorizontalFlip(1.0)),
        *(T.ColorJitter(0.4), T.RandomVerticalFlip(), T.RandomRotation(9), T.Grayscale()),
        *(T.Grayscale(3), T.RandAugment(), T.RandomApply([T.RandomInvert()])),
    ]
    floats = [v1.ToTensor()] if T is v1 else [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    again = [*floats, T.RandomErasing(), T.ToPILImage(), T.Resize(99), T.PILToTensor()]
    for _ in range(30):
        middle = rng.sample(steps, rng.randint(1, 4))
        image = photo(mode=rng.choice(["RGB", "L"]))
        ending = rng.choice([[], [T.PILToTensor()], floats, again])
        fast = from_torchvision(T.Compose(middle + ending))
        assert_approved_whole(fast, rng.choice([image, nb.Tensor.from_pil(image)]))
        fast = from_torchvision(T.Compose([*middle, T.ConvertImageDtype(torch.float32)]))
        pixels = as_tensor(image)
        assert_approved_whole(fast, rng.choice([pixels, torch.stack([pixels] * 2)]))


def test_timms_training_pipeline_and_with_meta_are_approved_whole():
    training = {"input_size": 32, "is_training": True, "re_prob": 0.5}
    assert_approved_whole(from_timm(training | {"auto_augment": "rand-m9"}), photo())
    assert_approved_whole(from_timm(training).with_meta, as_bgr_frame(photo()))
    assert_approved_whole(from_torchvision(v2.RandomCrop(9)).with_meta, as_tensor(photo()))
    arrays = v1.Compose([v1.ToPILImage(), v1.RandomCrop(9), v1.ColorJitter(0.4), v1.ToTensor()])
    assert_approved_whole(from_torchvision(arrays), np.array(photo()))


def test_the_way_from_a_device_to_a_pil_image_is_approved_before_the_crop_is_drawn():
    fast = from_torchvision(v1.Compose([v1.RandomCrop(9), v1.ColorJitter(0.4), v1.ToTensor()]))
    assert_refused_at_once(fast, as_bgr_frame(photo()).mla())


def test_every_frame_of_a_sample_is_approved_before_the_first_is_read():
    small, large = as_bgr_frame(photo(7, 5)), as_bgr_frame(photo())
    assert_refused_at_once(from_torchvision(v2.RandomCrop(4)), small, large, max_bytes=999)


def test_what_follows_the_callers_own_step_is_approved_once_that_has_run():
    ending = [v2.Resize(300), v2.ToDtype(torch.float32)]
    image, none = as_tensor(photo()), {"allow": ()}
    to_floats = from_torchvision(v2.Compose([lambda pixels: pixels / 255, *ending]))
    assert under(to_floats, image, **none)[0].shape == (3, 300, 404)
    to_bytes = from_torchvision(v2.Compose([lambda pixels: pixels // 2, *ending]))
    assert isinstance(under(to_bytes, image, **none)[0], nb.ConversionError)


def test_neither_a_refusal_nor_explain_depends_on_the_draw():
    steps = [v1.RandomHorizontalFlip(), v1.Resize(9, Mode.NEAREST), v1.ToTensor()]
    fast = from_torchvision(v1.Compose(steps))
    assert len({seeded(fast.explain, seed=seed)[0] for seed in range(8)}) == 1
    with nb.policy("strict", allow="convert"):
        for seed in range(8):
            assert isinstance(seeded(fast, photo(), seed=seed)[0], nb.ConversionError)
