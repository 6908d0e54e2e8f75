"""Configuration files as people have them, damaged ones, and pickles."""

import copy
import json
import pickle
import random
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision.transforms as v1
import transformers
from support.drop_ins import EXACT, MEAN, STD, assert_same, levels_apart, photo
from timm.data import create_transform
from torchvision import models
from torchvision.transforms import v2

import neat_bridge as nb
from neat_bridge.transforms import DropIn, from_huggingface, from_timm, from_torchvision, yolo

SAMPLE = Path(__file__).parents[1] / "samples" / "transforms-v1.pickle"
TIMM = {"input_size": [3, 32, 32], "crop_pct": 0.9, "crop_mode": "border", "mean": MEAN, "std": STD}
BIT = {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 40}, "crop_size": 33}
READERS = [(from_timm, TIMM), (from_huggingface, BIT)]


def originals():
    """What the kept sample's drop-ins stand in for."""
    training = [v2.RandomResizedCrop(32), v2.ColorJitter(0.2), v2.RandomHorizontalFlip()]
    bit = transformers.BitImageProcessorPil(size=40, crop_size=33)
    letterbox = nb.Preprocess(nb.Letterbox(64, stride=16))
    return {
        "v1": v1.Compose(
            [v1.Resize(40), v1.CenterCrop(33), v1.ToTensor(), v1.Normalize(MEAN, STD)]
        ),
        "v2": v2.Compose([*training, v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]),
        "preset": models.ResNet18_Weights.IMAGENET1K_V1.transforms(),
        "timm": create_transform(**TIMM),
        "huggingface": lambda image: bit(image, return_tensors="pt")["pixel_values"][0],
        "yolo": lambda image: letterbox(image).to_torch(),
    }


def drop_ins():
    made = {name: from_torchvision(originals()[name], threads=2) for name in ("v1", "v2", "preset")}
    return made | {
        "timm": from_timm(TIMM),
        "huggingface": from_huggingface(BIT),
        "yolo": yolo(64, 16),
    }


@pytest.mark.parametrize(
    "load",
    [
        lambda: pickle.loads(pickle.dumps(drop_ins())),
        lambda: copy.deepcopy(drop_ins()),
        lambda: pickle.loads(SAMPLE.read_bytes()),
    ],
    ids=["pickled", "copied", "kept sample"],
)
def test_stored_drop_ins_still_give_their_originals_values(load):
    loaded, fresh = load(), drop_ins()
    for name, original in originals().items():
        assert_same(loaded[name], original, photo())
        # A step's settings are in torchvision's own words, which differ between its releases.
        shown = (re.sub(r"\(.*", "", each[name].explain()) for each in (loaded, fresh))
        assert len(set(shown)) == 1


def test_a_pickle_names_nothing_of_ours_but_the_public_class():
    for data in (pickle.dumps(drop_ins()), SAMPLE.read_bytes()):
        assert set(re.findall(rb"neat_bridge[\w.]*", data)) == {b"neat_bridge.transforms"}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2}, "version 2"),
        ({"source": "keras"}, "keras"),
        ({"config": {"side": 3}}, "damaged"),
        ({"config": None}, "configuration"),
        ({"other": 1}, "damaged"),
    ],
)
def test_a_newer_or_damaged_pickle_is_refused(change, words):
    with pytest.raises(nb.BridgeError, match=words):
        object.__new__(DropIn).__setstate__(yolo().__getstate__() | change)


@pytest.mark.parametrize(("read", "config"), READERS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_bom_or_crlf_changes_nothing(read, config, encoding, newline, tmp_path):
    path = tmp_path / "modèle 1" / "settings.JSON"
    path.parent.mkdir()
    path.write_text(json.dumps(config, indent=2), encoding=encoding, newline=newline)
    assert torch.equal(read(path)(photo()), read(config)(photo()))


@pytest.mark.parametrize("read", [from_timm, from_huggingface])
@pytest.mark.parametrize(
    "content", [b"", b"[1]", b'{"size": ', b"\xff\xd8\xff", b"[" * 10**5, b"9" * 10**4, None]
)
def test_a_file_that_is_missing_or_no_configuration_is_named(read, content, tmp_path):
    if content is not None:
        (tmp_path / "broken.json").write_bytes(content)
    with pytest.raises(nb.BridgeError, match=r"broken\.json"):
        read(tmp_path / "broken.json")


JUNK = [
    *(None, True, False, 0, 1, 2, 3, -1, 24, 37, 10**30, 10**400, 0.5, 1.5, 24.0, 1e-320, 1e300),
    *(float("nan"), float("inf"), "", "24", "bicubic", "squash", "channels_last", "\0"),
    *(
        [],
        [24],
        [24, 37],
        [3, 24, 37],
        [0.5] * 3,
        [1e-44] * 3,
        [0, 0, 0],
        [[1]],
        ["a"] * 3,
        [None] * 2,
    ),
    *(
        {},
        {"height": 24},
        {"height": 24, "width": 37},
        {"shortest_edge": 24},
        {"height": [], "width": {}},
    ),
    *({"shortest_edge": 24, "longest_edge": 9}, {"max_height": 24, "max_width": 37}, {"": None}),
]
HUGGINGFACE_KEYS = (
    "size crop_size pad_size resample crop_pct max_size rescale_factor image_mean image_std "
    "do_resize do_center_crop do_rescale do_normalize do_pad do_convert_rgb default_to_square "
    "use_square_size pad_and_return_pixel_mask data_format input_data_format image_processor "
    "image_processor_type feature_extractor_type"
)
TIMM_KEYS = (
    "input_size interpolation mean std crop_pct crop_mode crop_border_pixels normalize "
    "pretrained_cfg num_classes"
)


def mutated(rng, config, keys):
    return config | {rng.choice(keys.split()): rng.choice(JUNK) for _ in range(rng.randint(1, 3))}


def outcome(read, config):
    """Return a config's result, or None if it is refused in the library's own words."""
    try:
        return read(config)(photo())
    except nb.BridgeError:
        return None


def test_a_mutated_huggingface_config_is_refused_or_gives_transformers_values():
    rng, compared = random.Random(0), 0
    for _ in range(4000):
        name = rng.choice(["ViT", "ConvNext", "Bit", "CLIP", "Detr"])
        base = {"image_processor_type": f"{name}ImageProcessor", "size": 32, "crop_size": 30}
        config = mutated(rng, base, HUGGINGFACE_KEYS)
        if (ours := outcome(from_huggingface, config)) is None:
            continue
        assert ours.isfinite().all(), config
        if config["image_processor_type"] is None or "input_data_format" in config:
            continue
        try:
            original = getattr(transformers, f"{name}ImageProcessorPil")(**config)
            theirs = original(photo(), return_tensors="pt")["pixel_values"][0].float()
        except (TypeError, ValueError):
            continue
        compared += 1
        per_level = max(theirs.abs().max().item(), 1) / 128
        assert levels_apart(ours, theirs, per_level) <= EXACT, config
    assert compared > 150


def test_a_mutated_timm_config_is_refused_or_gives_timms_values():
    rng, compared = random.Random(0), 0
    for _ in range(2500):
        config = mutated(rng, TIMM, TIMM_KEYS)
        if (ours := outcome(from_timm, config)) is None:
            continue
        assert ours.isfinite().all(), config
        try:
            theirs = create_transform(**config)(photo())
        except (KeyError, RuntimeError, TypeError, ValueError):
            continue
        compared += 1
        assert levels_apart(ours, theirs, max(theirs.abs().max().item(), 1) / 128) <= EXACT, config
    assert compared > 100


@pytest.mark.parametrize(("read", "config"), READERS)
def test_a_file_with_damaged_bytes_is_refused_or_works(read, config, tmp_path):
    rng, path, refused = np.random.default_rng(0), tmp_path / "config.json", 0
    for _ in range(400):
        data = np.frombuffer(json.dumps(config).encode(), np.uint8).copy()
        data[rng.integers(len(data))] = rng.choice([rng.integers(256), *b'059-.,"{[ '])
        path.write_bytes(data.tobytes())
        result = outcome(read, path)
        refused += result is None
        assert result is None or result.isfinite().all()
    assert 200 < refused < 400
