"""However a loop ends, no thread and no handle is left; a failure is never taken for the end."""

import copy
import multiprocessing
import signal
import subprocess
import sys
import threading

import av
import cv2
import numpy as np
import pytest
from support.clips import cut_short, number_in, scramble, write_clip

import neat_bridge as nb
from neat_bridge.capture.truncation import missing_bytes


def numbers_before_failure(capture, words):
    numbers = []
    with pytest.raises(nb.SourceError, match=words):
        numbers.extend(number_in(frame.to_cv_mat()) for frame in capture)
    return numbers


def test_an_open_capture_shows_up_as_a_thread_and_a_handle(clip, backend, leftovers):
    with nb.Capture(clip, backend):
        assert leftovers() == ["neat_bridge.Capture", str(clip)]
    assert leftovers() == []


@pytest.mark.parametrize("prefetch", [0, 2])
def test_break_without_a_with_block_closes(clip, backend, prefetch, leftovers):
    capture = nb.Capture(clip, backend, prefetch)
    for _ in capture:
        break
    assert (capture.closed, leftovers()) == (True, [])
    with pytest.raises(nb.BridgeValueError, match="Open a new one"):
        iter(capture)


def test_closing_does_not_deadlock_with_decoder_threads_that_log():
    code = """
import av, neat_bridge as nb
av.logging.set_level(av.logging.ERROR)
for _ in range(15):
    with nb.Capture(nb.samples.clip_path(), "av", prefetch=0, threads=4) as frames:
        next(frames)
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


def test_a_dying_frame_runs_no_python_in_which_a_ctrl_c_would_be_lost(clip, backend):
    calls = []
    with nb.Capture(clip, backend, prefetch=0) as capture:
        frames = [next(capture) for _ in range(3)]
        sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
        try:
            del frames[0]
        finally:
            sys.setprofile(None)
    assert calls == []


def test_inside_a_with_block_a_second_loop_goes_on(clip, backend):
    with nb.Capture(clip, backend) as capture:
        for _ in capture:
            break
        assert [frame.index for frame in capture] == list(range(1, 40))
        assert list(capture) == []


@pytest.mark.parametrize("with_block", [False, True])
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_or_ctrl_c_closes(clip, backend, error, with_block, leftovers):
    capture = nb.Capture(clip, backend)

    def loop():
        for _ in capture:
            signal.raise_signal(signal.SIGINT) if error is KeyboardInterrupt else 1 / 0

    def block():
        with capture:
            loop()

    with pytest.raises(error):
        block() if with_block else loop()
    assert leftovers() == []


def test_a_forgotten_capture_closes(clip, backend, leftovers):
    frame = next(nb.Capture(clip, backend))
    assert leftovers() == []
    assert number_in(frame.to_cv_mat()) == 0


def test_closing_inside_the_loop_or_from_a_thread_ends_it(clip, backend, leftovers):
    with nb.Capture(clip, backend) as capture:
        closer = threading.Thread(target=capture.close)
        assert [(closer.start(), closer.join()) for _ in capture] == [(None, None)]
    assert leftovers() == []


def test_a_script_exits_with_captures_still_running_and_never_imports_torch(clip):
    script = (
        "import sys, neat_bridge as nb\n"
        "captures = [nb.Capture(sys.argv[1], backend) for backend in ('opencv', 'av')]\n"
        "print([next(capture).index for capture in captures], 'torch' in sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, clip], capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "[0, 0] False\n", "")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_another_process_is_refused_and_does_not_disturb_the_owner(clip, backend):
    with nb.Capture(clip, backend) as capture:

        def child():
            with pytest.raises(nb.BridgeValueError, match="another process"):
                next(capture)
            capture.close()

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join(60)
        assert process.exitcode == 0
        with pytest.raises(nb.BridgeValueError, match="cannot be copied"):
            copy.copy(capture)
        assert len(list(capture)) == 40


@pytest.mark.parametrize("prefetch", [0, 30])
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_a_file_cut_short_raises_after_its_frames(tmp_path, backend, suffix, prefetch, leftovers):
    path = cut_short(write_clip(tmp_path / f"cut.{suffix}"), 10)
    capture = nb.Capture(path, backend, prefetch)
    assert numbers_before_failure(capture, f"cut.{suffix} failed after 10 frames") == [*range(10)]
    assert leftovers() == []


@pytest.mark.parametrize("threads", [1, 4])
def test_a_damaged_frame_raises_after_the_frames_before_it(tmp_path, backend, threads, leftovers):
    capture = nb.Capture(scramble(write_clip(tmp_path / "bad.mp4"), 12), backend, threads=threads)
    assert numbers_before_failure(capture, r"bad\.mp4 failed after 1\d frames")[:10] == [*range(10)]
    assert leftovers() == []


def test_an_opened_videocapture_tells_damage_from_the_end_too(tmp_path):
    video = cv2.VideoCapture(str(scramble(write_clip(tmp_path / "bad.mp4"), 12)))
    assert len(numbers_before_failure(nb.Capture(video), "VideoCapture.*damaged")) >= 10
    video.release()


def test_a_videocapture_released_under_the_loop_raises(clip):
    video = cv2.VideoCapture(str(clip))
    with nb.Capture(video, prefetch=0) as capture:
        next(capture)
        video.release()
        assert numbers_before_failure(capture, "released") == []


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_the_missing_bytes_are_counted_and_a_trailer_is_no_damage(tmp_path, suffix):
    path = write_clip(tmp_path / f"clip.{suffix}")
    whole = path.read_bytes()
    for data, missing in [(whole, 0), (whole + b"SEFT camera trailer", 0), (whole[:-9], 9)]:
        path.write_bytes(data)
        assert missing_bytes(str(path)) == missing
    for length in range(64):
        path.write_bytes(whole[:length])
        assert 0 <= missing_bytes(str(path)) <= len(whole) - length


def test_a_cut_is_found_in_the_later_parts_of_a_long_avi_file(tmp_path):
    path = write_clip(tmp_path / "long.avi")
    part = b"RIFF" + (104).to_bytes(4, "little") + b"AVIX" + bytes(100)
    whole = path.read_bytes() + 2 * part
    for data, missing in [(whole, 0), (whole[:-9], 9)]:
        path.write_bytes(data)
        assert missing_bytes(str(path)) == missing


@pytest.mark.parametrize("data", [b"", b"no video at all" * 50], ids=["empty", "text"])
def test_a_file_that_is_no_video_is_named(tmp_path, backend, data, leftovers):
    (path := tmp_path / "notes.mp4").write_bytes(data)
    with pytest.raises(nb.SourceError, match=r"notes\.mp4 cannot be opened"):
        nb.Capture(path, backend)
    assert leftovers() == []


def test_a_file_of_sound_alone_is_named(tmp_path, backend, leftovers):
    with av.open(str(tmp_path / "song.mkv"), "w") as container:
        stream = container.add_stream("pcm_s16le", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), layout="mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame))
    with pytest.raises(nb.SourceError, match=r"song\.mkv cannot be opened"):
        nb.Capture(tmp_path / "song.mkv", backend)
    assert leftovers() == []


def test_what_does_not_exist_is_named(tmp_path, backend):
    for source, words in [
        (tmp_path / "gone.mp4", r"gone\.mp4.*Check the path"),
        (tmp_path / "my%20dog.mp4", "Check the path"),
        (tmp_path, "is a folder"),
        ("0", "pass the integer 0"),
        (997, "Camera 997 cannot be opened"),
    ]:
        with pytest.raises(nb.SourceError, match=words):
            nb.Capture(source, backend)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"source": None}, nb.BridgeTypeError, "NoneType"),
        ({"source": True}, nb.BridgeTypeError, "bool"),
        ({"source": -1}, nb.BridgeValueError, "camera index is -1"),
        ({"source": 1 << 40}, nb.BridgeValueError, "camera index"),
        ({"source": "a\0.mp4"}, nb.BridgeValueError, "null"),
        ({"source": "\udce9%d.png"}, nb.BridgeValueError, "not valid UTF-8"),
        ({"source": cv2.VideoCapture()}, nb.SourceError, "is not open"),
        ({"source": cv2.VideoCapture(), "backend": "av"}, nb.BridgeValueError, "path or URL"),
        ({"backend": "ffmpeg"}, nb.BridgeValueError, "'ffmpeg'"),
        ({"prefetch": -1}, nb.BridgeValueError, "prefetch is -1"),
        ({"prefetch": 0, "latest": True}, nb.BridgeValueError, "needs a thread"),
        ({"timeout": 0}, nb.BridgeValueError, "timeout is 0"),
        ({"timeout": "5"}, nb.BridgeTypeError, "timeout is '5'"),
        ({"threads": 0}, nb.BridgeValueError, "threads is 0"),
    ],
)
def test_bad_arguments_are_named(clip, options, error, words):
    with pytest.raises(error, match=words):
        nb.Capture(**{"source": clip} | options)
