import json

import pytest
import timm
from support.drop_ins import MEAN, MODES, SIZES, STD, as_bgr_frame, assert_same, passes, photo
from timm.data import create_transform, resolve_model_data_config

import neat_bridge as nb
from neat_bridge.transforms import from_timm, from_torchvision

CONFIG = {"input_size": (3, 32, 32), "interpolation": "bicubic", "mean": MEAN, "std": STD}


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@pytest.mark.parametrize("input_size", [(3, 32, 32), (3, 33, 48)])
@pytest.mark.parametrize("crop_pct", [0.875, 1.0, 1.15])
def test_each_crop_mode_gives_timms_pixels_in_one_pass(crop_mode, input_size, crop_pct):
    config = {**CONFIG, "crop_mode": crop_mode, "input_size": input_size, "crop_pct": crop_pct}
    fast, original = from_timm(config), create_transform(**config)
    for size in SIZES:
        assert_same(fast, original, photo(*size))
        assert passes(fast, photo(*size)) == 1
    assert_same(fast, original, photo(), given=as_bgr_frame(photo()))


@pytest.mark.parametrize("crop_mode", ["center", "border"])
def test_every_pil_mode_gives_timms_result_or_its_error(crop_mode):
    config = {**CONFIG, "crop_mode": crop_mode, "mean": (0.5,), "std": (0.25,)}
    for mode in MODES:
        assert_same(from_timm(config), create_transform(**config), photo(mode=mode), may_raise=True)


@pytest.mark.parametrize(
    "options",
    [
        {"crop_border_pixels": 5},
        {"normalize": False},
        {"is_training": True, "no_aug": True},
        {"is_training": True, "color_jitter": None},
        {"is_training": True, "interpolation": "random", "re_prob": 0.5, "vflip": 0.5},
        {"is_training": True, "train_crop_mode": "rkrc"},
        {"is_training": True, "auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25},
    ],
    ids=str,
)
def test_further_keywords_and_training_draw_as_timm_does(options):
    config = {**CONFIG, **options}
    fast, original = from_timm(config), create_transform(**config)
    for seed in range(20):
        assert_same(fast, original, photo(*SIZES[seed % 5]), seed=seed)
    assert_same(from_torchvision(original), original, photo())


def test_a_model_its_config_and_its_files_give_the_same_transform(tmp_path):
    model = timm.create_model("test_resnet.r160_in1k")
    config = resolve_model_data_config(model)
    saved = {"architecture": "test_resnet", "pretrained_cfg": model.pretrained_cfg}
    (tmp_path / "config.json").write_text(json.dumps(saved))
    described = timm.get_pretrained_cfg("test_resnet.r160_in1k")
    for source in (
        model,
        config,
        model.pretrained_cfg,
        described,
        tmp_path,
        tmp_path / "config.json",
    ):
        assert_same(from_timm(source), create_transform(**config), photo(201, 333))


def test_keywords_beside_a_models_own_config_are_kept():
    model = timm.create_model("test_resnet.r160_in1k")
    training = {"is_training": True, "color_jitter": None}
    original = create_transform(**resolve_model_data_config(model), **training)
    for config in (model.pretrained_cfg, {"pretrained_cfg": model.pretrained_cfg}):
        assert_same(from_timm(config | training), original, photo(201, 333))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"crop_mode": "centre"}, "crop_mode is 'centre'"),
        ({"crop_pcnt": 0.9}, "crop_pcnt"),
        ({"crop_pct": 0}, "crop_pct is 0"),
        ({"crop_pct": 1e-300}, "input_size / crop_pct"),
        ({"std": (1, 0, 1)}, "std"),
        ({"input_size": (3, 224, 224, 1)}, "input_size"),
        ({"is_training": True, "separate": True}, "separate"),
        ({"is_training": True, "train_crop_mode": "other"}, "timm cannot build"),
        ({"num_classes": 10}, "no input_size"),
        (create_transform(), "from_torchvision"),
        ("timm/resnet18.a1_in1k", "nothing is downloaded"),
    ],
)
def test_a_mistake_is_named(config, words):
    with pytest.raises(nb.BridgeError, match=words):
        from_timm(config)
