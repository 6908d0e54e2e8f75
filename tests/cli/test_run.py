import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from support.clips import number_in, write_clip

import neat_bridge as nb
from neat_bridge.cli.run import presets

SAMPLES = Path(__file__).parents[1] / "samples"


def test_with_no_source_it_runs_the_sample_clip_with_one_copy(command):
    done = command("run")
    assert (done.status, done.err) == (0, "")
    assert "the sample clip, 1280x720 BGR" in done.out
    assert "1 copy, 4.9 MB" in done.out
    assert "median of 60 frames, 1 thread" in done.out
    assert "usual (cv2 + NumPy" in done.out


def test_json_holds_the_figures_and_a_trace_that_the_library_reads(command):
    found = command("run", "--json", "--frames", 3, "--size", "320x192").json
    assert (found["frames"], found["input_shape"]) == (3, [3, 192, 320])
    usual = found["usual"]
    assert usual["ratio"] == pytest.approx(usual["ms_per_frame"] / found["ms_per_frame"])
    assert usual["mean_difference"] <= usual["largest_difference"] <= 1
    log = nb.ConversionTraceCollector.from_json(json.dumps(found["trace"]))
    assert log.bytes_copied == 3 * 192 * 320 * 4


def outline(value):
    if isinstance(value, dict):
        return {key: outline(item) for key, item in value.items() if key != "trace"}
    return type(value)


def test_json_keeps_every_field_of_the_kept_sample(command):
    kept = json.loads((SAMPLES / "run-v1.json").read_text())
    found = command("run", "--json", "--frames", 2).json
    assert (found["format"], found["version"]) == (kept["format"], kept["version"])
    assert outline(kept).items() <= outline(found).items()


def test_the_difference_is_measured_in_levels(command, monkeypatch):
    """A fault put into our side, of a known size, is what the command reports."""

    sound = presets._for_model

    def with_a_fault(pre):
        def call(frame):
            values = sound(pre)(frame)
            values[0, 0, 0] += 20 / 255 * (frame.width() == 1280)
            return values

        return call

    monkeypatch.setattr(presets, "_for_model", with_a_fault)
    usual = command("run", "--json", "--frames", 1).json["usual"]
    assert usual["largest_difference"] == pytest.approx(20, abs=0.01)


def test_the_av_back_end_starts_from_the_decoders_planes(command):
    found = command("run", "--json", "--backend", "av", "--frames", 2).json
    assert (found["pixel_format"], found["trace"]["totals"]["copies"]) == ("i420", 1)
    assert found["usual"]["name"].startswith("to_ndarray")
    assert found["usual"]["mean_difference"] < 1.5


@pytest.mark.parametrize("backend", ["opencv", "av"])
@pytest.mark.parametrize("turn", [(90, False), (180, False), (270, False), (90, True), (0, True)])
def test_both_sides_see_a_turned_clip_the_same_way_up(command, tmp_path, backend, turn):
    clip = write_clip(tmp_path / "phone.mp4", [37, 38], turn=turn)
    found = command("run", clip, "--json", "--backend", backend, "--size", 64).json
    assert (found["width"], found["height"]) == ((48, 64) if turn[0] % 180 else (64, 48))
    assert found["usual"]["mean_difference"] < 2


@pytest.mark.parametrize("pix_fmt", ["yuv444p", "yuv420p10le", "gray", "yuv410p", "bgr0"])
def test_the_av_back_end_compares_on_any_pixel_format(command, tmp_path, pix_fmt):
    clip = write_clip(tmp_path / "clip.mkv", [1, 2], codec="ffv1", pix_fmt=pix_fmt)
    found = command("run", clip, "--json", "--backend", "av", "--size", 64).json
    assert found["usual"]["mean_difference"] < 3


@pytest.mark.parametrize("backend", ["opencv", "av"])
def test_save_writes_the_first_frame_with_its_padding(command, tmp_path, backend):
    clip, path = write_clip(tmp_path / "clip.mp4", [77, 78]), tmp_path / "vu à.PNG"
    assert command("run", clip, "--backend", backend, "--size", 64, "--save", path).status == 0
    seen = np.asarray(Image.open(path)).astype(int)
    assert (seen[:8] == 114).all()
    assert number_in(seen[8:-8]) == 77
    assert np.abs(seen[48, 8] - (200, 40, 20)).max() < 8


def test_save_undoes_the_normalisation(command, tmp_path):
    path = tmp_path / "seen.png"
    command("run", nb.samples.photo_path(), "--preset", "imagenet", "--frames", 1, "--save", path)
    photo = Image.open(nb.samples.photo_path()).resize((384, 256), Image.Resampling.BILINEAR)
    expected = np.asarray(photo.crop((80, 16, 304, 240))).astype(int)
    assert np.abs(np.asarray(Image.open(path)) - expected).max() <= 1


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("", "is a folder"),
        ("no/seen.png", "does not exist"),
        ("seen.txt", ".png"),
        ("a.\udce9", ".png"),
    ],
)
def test_a_path_that_cannot_be_saved_is_refused_before_the_run(command, tmp_path, name, words):
    done = command("run", "--save", tmp_path / name)
    assert done.failed_saying("--save", words)
    assert done.out == ""


def test_save_never_overwrites_the_source(command, tmp_path):
    photo = tmp_path / "only copy.jpg"
    photo.write_bytes(original := Path(nb.samples.photo_path()).read_bytes())
    assert command("run", photo, "--save", tmp_path / "." / photo.name).failed_saying("overwrite")
    assert photo.read_bytes() == original


def test_without_the_usual_library_it_runs_and_says_what_to_install(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    done = command("run", "--frames", 2)
    assert (done.status, done.err) == (0, "")
    assert "decoded by av" in done.out
    assert "Not compared" in done.out
    assert "pip install opencv-python" in done.out


@pytest.mark.parametrize("backend", ["opencv", "av"])
def test_without_torch_it_runs_and_says_what_it_left_out(tmp_path, backend):
    script = (
        "import sys; sys.modules['torch'] = None; from neat_bridge.cli import main;"
        "run = sys.argv[1:];"
        "sys.exit(main(['info']) or main(run) or main([*run, '--preset=imagenet']))"
    )
    arguments = ["run", "--backend", backend, "--frames", "2", "--save", tmp_path / "seen.png"]
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("torch is not installed, so the inputs are ndarrays") == 2
    assert "cv2 + NumPy)" in done.stdout
    assert "Not compared with the usual code. This needs torch" in done.stdout
    assert Image.open(tmp_path / "seen.png").size == (224, 224)


def test_a_gpu_that_is_not_there_is_named(command):
    pytest.importorskip("torch")
    assert command("run", "--device", "cuda:63").failed_saying("cuda:63", "nvidia-smi")


@pytest.mark.cuda
@pytest.mark.parametrize("preset", ["yolo", "imagenet"])
@pytest.mark.parametrize("backend", ["opencv", "av"])
def test_on_a_gpu_both_sides_end_there_and_agree(command, tmp_path, backend, preset):
    import torch

    options = ["--backend", backend, "--preset", preset, "--save", tmp_path / "seen.png"]
    found = command("run", "--json", "--device", "cuda", "--frames", 3, *options).json
    assert (found["device"], found["gpu"]) == ("cuda:0", torch.cuda.get_device_name())
    assert found["usual"]["name"].endswith("then .cuda()")
    assert found["usual"]["mean_difference"] < 1.5
    crossed = [row for row in found["trace"]["traces"] if row["kind"].lower() == "transfer"]
    assert len(crossed) == (found["decoded_on"] == "cpu")


def test_the_thread_counts_are_put_back(command):
    torch = pytest.importorskip("torch")
    before = torch.get_num_threads(), cv2.getNumThreads()
    assert command("run", "--json", "--frames", 1, "--threads", 3).json["threads"] == 3
    assert (torch.get_num_threads(), cv2.getNumThreads()) == before


@pytest.mark.parametrize(
    "arguments",
    [
        ("--size", "0"),
        ("--size", "640x"),
        ("--frames", "0"),
        ("--backend", "vlc"),
        ("--device", "tpu"),
        ("--fr", "1"),
        ("--size", "640x900000"),
        ("--threads", "99999"),
        ("--timeout", "0"),
        ("--timeout", "nan"),
        ("--timeout", "soon"),
    ],
)
def test_a_wrong_option_is_a_usage_error(command, arguments):
    done = command("run", *arguments)
    assert (done.status, done.out) == (2, "")
    assert arguments[0] in done.err.splitlines()[-1]
