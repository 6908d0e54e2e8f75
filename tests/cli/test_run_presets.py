"""The presets whose usual code is torchvision's or transformers'."""

import json

import pytest

import neat_bridge as nb

CONFIG = {
    "image_processor_type": "CLIPImageProcessor",
    "size": {"shortest_edge": 96},
    "crop_size": {"height": 80, "width": 80},
    "resample": 3,
    "image_mean": [0.48, 0.46, 0.41],
    "image_std": [0.27, 0.26, 0.28],
}


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "preprocessor_config.json"
    path.write_text(json.dumps(CONFIG, indent=1))
    return path


@pytest.mark.parametrize(("size", "shape"), [("224", [3, 224, 224]), ("160x96", [3, 96, 160])])
def test_imagenet_gives_torchvisions_values(command, size, shape):
    found = command("run", "--json", "--frames", 2, "--preset", "imagenet", "--size", size).json
    assert (found["input_shape"], found["usual"]["name"]) == (shape, "torchvision on PIL")
    assert found["usual"]["largest_difference"] < 0.01


@pytest.mark.parametrize("folder", [False, True])
def test_a_config_gives_the_values_of_transformers(command, config, folder):
    preset = config.parent if folder else config
    done = command("run", nb.samples.photo_path(), "--json", "--frames", 2, "--preset", preset)
    assert (done.err, done.json["input_shape"]) == ("", [3, 80, 80])
    assert done.json["usual"]["name"].startswith("CLIPImageProcessor")
    assert done.json["usual"]["largest_difference"] <= 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_is_compared_all_the_same(command, config, encoding):
    config.write_text(json.dumps(CONFIG, indent=1), encoding=encoding, newline="\r\n")
    found = command("run", "--json", "--frames", 1, "--preset", config).json
    assert found["input_shape"] == [3, 80, 80]
    assert found["usual"]["largest_difference"] <= 2


@pytest.mark.parametrize("preset", ["imagenet", "config"])
def test_each_preset_is_compared_on_the_av_back_end(command, config, preset):
    preset = config if preset == "config" else preset
    found = command("run", "--json", "--frames", 1, "--backend", "av", "--preset", preset).json
    assert found["usual"]["mean_difference"] < 2


def test_a_config_that_keeps_whole_levels_is_compared(command, config):
    config.write_text(json.dumps(CONFIG | {"do_rescale": False, "do_normalize": False}))
    found = command("run", "--json", "--frames", 1, "--preset", config).json
    assert found["usual"]["largest_difference"] <= 2


def test_an_unknown_preset_lists_the_choices(command):
    assert command("run", "--preset", "resnet").failed_saying("'resnet'", "yolo", "imagenet")


def test_a_broken_config_is_named(command, config):
    config.write_text('{"size": 2')
    assert command("run", "--preset", config).failed_saying(config.name)


def test_size_cannot_override_a_config(command, config):
    assert command("run", "--preset", config, "--size", 64).failed_saying("--size")
