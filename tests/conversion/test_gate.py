import asyncio
import contextvars
import gc
import inspect
import pickle
import sys
import threading
import time
import tracemalloc
import weakref
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
from support.bridge import kinds, limited, needs_torch, noise, records

import neat_bridge as nb

OPERATIONS = {
    "Reinterpret": lambda t: t.view("int8"),
    "View": lambda t: t[1:],
    "Pack": lambda t: t.clone(),
    "Convert": lambda t: t.to("int8"),
    "Transfer": lambda t: t.cvu(),
}


@pytest.fixture
def frame():
    return nb.Tensor.from_cv_mat(noise(4, 6, 3))


@pytest.mark.parametrize("policy", ["strict", "allow_with_trace", "allow_silent"])
@pytest.mark.parametrize("kind", OPERATIONS)
def test_the_gate_agrees_with_conversion_allowed_and_the_cost_estimate(frame, policy, kind):
    free = kind in ("Reinterpret", "View")
    assert nb.conversion_allowed(policy, kind) == (free or policy != "strict")
    compute_class = {"Convert": 1, "Transfer": 2}.get(kind, 0)
    assert nb.estimate_conversion_cost(kind, 72) == nb.ConversionCost(
        0 if free else 72, compute_class
    )
    with nb.trace() as log, nb.policy(policy):
        if nb.conversion_allowed(policy, kind):
            OPERATIONS[kind](frame)
        else:
            with pytest.raises(nb.ConversionError):
                OPERATIONS[kind](frame)
    ran = policy == "allow_with_trace" or (policy == "strict" and free)
    assert kinds(log) == [kind] * ran
    assert log.bytes_copied == (72 if ran and not free else 0)
    assert len(log.refused) == (policy == "strict" and not free)
    assert all(entry.policy.label == policy for entry in log.traces + log.refused)


def test_a_refusal_says_what_why_and_how_and_allocates_nothing():
    planar = nb.Tensor.from_cv_mat(np.zeros((1080, 1920, 3), np.uint8)).to_layout("chw")
    tracemalloc.start()
    with nb.trace() as log, nb.policy("strict"), pytest.raises(BufferError) as caught:
        planar.contiguous()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000
    assert str(caught.value).splitlines()[:3] == [
        "contiguous() would copy 6.2 MB (Pack), and the policy is Strict.",
        "  from uint8[3,1080,1920] CHW BGR strided, cpu",
        "  to   uint8[3,1080,1920] CHW BGR, cpu",
    ]
    assert 'allow=["pack"]' in str(caught.value)
    assert log.refused == [caught.value.trace]
    assert log.traces == []
    assert pickle.loads(pickle.dumps(caught.value)).trace == caught.value.trace


def test_strict_passes_only_the_kinds_that_it_is_told_to_allow(frame):
    with nb.policy("strict", allow=["pack"]):
        frame.clone()
        with pytest.raises(nb.ConversionError):
            frame.to("float32")


@pytest.mark.parametrize("policy", ["strict", "allow_with_trace", "allow_silent"])
def test_max_bytes_caps_one_conversion_under_any_policy(frame, policy):
    with nb.policy(policy, allow=["pack", "convert"], max_bytes=72):
        frame.clone().clone()
        with pytest.raises(nb.ConversionError, match="max_bytes is 72"):
            frame.to("int16")


def test_the_innermost_policy_wins_and_ends_with_its_block(frame):
    with nb.policy("strict", max_bytes=1):
        with nb.policy("allow_with_trace"):
            frame.clone()
        with pytest.raises(nb.ConversionError):
            frame.clone()
    frame.clone()


def test_a_call_of_several_steps_is_refused_before_its_first(frame):
    with records() as log, nb.policy("strict", allow="transfer"), pytest.raises(nb.ConversionError):
        frame.to("sima_cvu", "float32")
    assert [entry.kind.name for entry in log.refused] == ["Convert"]


def test_with_nothing_to_do_a_call_returns_self_and_records_nothing(frame):
    calls = [
        frame.contiguous,
        frame.cpu,
        frame.to_cpu_if_needed,
        frame.assume_writable,
        frame.relabel,
        lambda: frame.relabel(fmt="bgr"),
        lambda: frame[...],
        lambda: frame.to("uint8", "cpu"),
        lambda: frame.to_format("bgr"),
        lambda: frame.to_layout("hwc"),
        lambda: frame.permute(0, 1, 2),
        lambda: frame.crop(0, 0, 6, 4),
        lambda: frame.reshape(4, -1, 3),
        lambda: frame.view(np.uint8),
    ]
    with records():
        assert all(call() is frame for call in calls)


def test_entries_reach_every_open_trace_once(frame):
    with nb.trace() as outer:
        frame.clone()
        with nb.trace() as inner, nb.trace(outer):
            frame.to("int8")
    frame.clone()
    assert (kinds(outer), kinds(inner)) == (["Pack", "Convert"], ["Convert"])


def test_an_entry_has_its_stages_and_the_users_line_even_through_torch(frame):
    torch = pytest.importorskip("torch")
    with nb.trace() as log, nb.stage("decode"), nb.stage("left"):
        line = inspect.currentframe().f_lineno + 1
        torch.from_dlpack(frame), frame.clone()
    assert [entry.stage for entry in log.traces] == ["decode/left/__dlpack__", "decode/left/clone"]
    assert {entry.location for entry in log.traces} == {f"{__file__}:{line}"}


def test_an_entry_keeps_no_memory_alive():
    array = noise(4, 6, 3)
    alive = weakref.ref(array)
    with nb.trace() as log:
        nb.Tensor.from_cv_mat(array).clone()
    del array
    gc.collect()
    assert alive() is None
    assert len(log.traces) == 2


@pytest.mark.skipif(getattr(sys.flags, "thread_inherit_context", 0), reason="threads inherit")
def test_scopes_belong_to_their_thread(frame):
    made = []
    with records(), nb.policy("strict"):
        thread = threading.Thread(target=lambda: made.append(frame.clone()))
        thread.start()
        thread.join()
    assert len(made) == 1


def test_scopes_belong_to_their_task(frame):
    async def traced(operation):
        with nb.trace() as log:
            await asyncio.sleep(0)
            operation(frame)
            await asyncio.sleep(0)
        return kinds(log)

    async def both():
        return await asyncio.gather(traced(OPERATIONS["Pack"]), traced(OPERATIONS["View"]))

    assert asyncio.run(both()) == [["Pack"], ["View"]]


@pytest.mark.parametrize(
    "scope",
    [
        lambda: nb.policy("lenient"),
        lambda: nb.policy("strict", allow=["copy"]),
        lambda: nb.policy("strict", allow=3),
        lambda: nb.policy("strict", max_bytes=-1),
        lambda: nb.trace([]),
        lambda: nb.stage(3),
    ],
)
def test_a_bad_scope_is_a_bridge_error(scope):
    with pytest.raises(nb.BridgeError), scope():
        pass


def staged_frames():
    with nb.stage("decode"):
        yield


def test_a_kept_block_can_be_entered_again_and_can_decorate(frame):
    strict, decode, tracing = nb.policy("strict"), nb.stage("decode"), nb.trace()
    for _ in range(2):
        with tracing as log, strict, nb.policy("allow_with_trace"), decode:
            with strict, decode, pytest.raises(nb.ConversionError):
                frame.clone()
            frame.clone()
    assert [entry.stage.count("decode") for entry in log.refused + log.traces] == [2, 2, 1, 1]
    with pytest.raises(nb.ConversionError):
        strict(frame.clone)()
    with records("Pack"):
        frame.clone()


def test_a_generator_that_outlives_a_block_does_not_bring_it_back(frame):
    def run():
        frames = staged_frames()
        with nb.trace() as log, nb.policy("strict"):
            next(frames)
        frames.close()
        frame.clone()
        return log

    assert contextvars.Context().run(run).traces == []


def test_a_generator_that_ends_inside_a_block_takes_only_its_own_scope_away(frame):
    def run():
        frames = staged_frames()
        next(frames)
        with nb.trace() as log, nb.policy("strict"):
            frames.close()
            with pytest.raises(nb.ConversionError):
                frame.clone()
        with nb.trace(log):
            frame.clone()
        return log

    log = contextvars.Context().run(run)
    assert [entry.stage for entry in log.refused + log.traces] == ["clone", "clone"]


def test_a_generator_can_be_closed_by_another_task(frame):
    frames = staged_frames()
    contextvars.Context().run(next, frames)
    with records("Pack"):
        frames.close()
        frame.clone()


def test_the_limit_on_size_counts_every_plane_and_holds_outside_every_block():
    nv12 = nb.Tensor.from_cv_mat(noise(6, 4), "nv12")
    with limited(max_output_bytes=23), pytest.raises(nb.LimitError, match="24"):
        nv12.clone()
    with limited(max_output_bytes=24):
        nv12.clone()


def test_max_bytes_of_zero_refuses_every_copy(frame):
    with nb.policy("allow_with_trace", max_bytes=0), pytest.raises(nb.ConversionError):
        frame[0, 0].clone()


def test_an_inner_policy_does_not_inherit_what_an_outer_one_allows(frame):
    with nb.policy("strict", allow="pack"), nb.policy("strict"), pytest.raises(nb.ConversionError):
        frame.clone()


def test_a_refusal_reaches_every_open_trace_unless_the_policy_is_silent(frame):
    with nb.trace() as outer, nb.trace() as inner:
        for policy in ("strict", "allow_silent"):
            with nb.policy(policy, max_bytes=1), pytest.raises(nb.ConversionError):
                frame.clone()
    assert [entry.policy for entry in outer.refused] == ["strict"]
    assert inner.refused == outer.refused


def test_work_that_fails_leaves_no_entry():
    unmappable = nb.TensorBuffer(device="sima_mla", size_bytes=4)
    with records(), pytest.raises(nb.DeviceError):
        nb.Tensor(unmappable, dtype="uint8", shape=(4,)).cpu()


def test_an_entry_has_the_clock_and_the_thread_of_its_work():
    during = []

    def map_fn(mode):
        during.append(time.perf_counter_ns() // 1000)
        time.sleep(0.002)
        during.append(time.perf_counter_ns() // 1000)
        return nb.Mapping(bytes(4))

    storage = nb.TensorBuffer(device="sima_mla", size_bytes=4, map_fn=map_fn)
    with nb.trace() as log:
        nb.Tensor(storage, dtype="uint8", shape=(4,)).cpu()
    (entry,) = log.traces
    assert entry.start_us <= during[0] < during[-1] <= entry.start_us + entry.elapsed_us + 1
    assert entry.thread == threading.get_native_id()


@pytest.mark.parametrize(
    ("allow", "call"),
    [
        ((), lambda mat: nb.Tensor.from_numpy(mat, copy=True)),
        ((), lambda mat: nb.Tensor.from_numpy(mat.view(mat.dtype.newbyteorder()))),
        (
            "pack",
            lambda mat: nb.Tensor.from_cv_mat(mat.view(mat.dtype.newbyteorder()), None, "mla"),
        ),
    ],
    ids=["copy=True", "byte-swapped", "byte-swapped, to a device"],
)
def test_a_refused_import_copies_nothing(allow, call):
    mat = np.zeros((1000, 1000), np.uint16)
    tracemalloc.start()
    try:
        with records(), nb.policy("strict", allow=allow), pytest.raises(nb.ConversionError):
            call(mat)
        assert tracemalloc.get_traced_memory()[1] < mat.nbytes / 4
    finally:
        tracemalloc.stop()


def test_assume_writable_is_on_the_record():
    frozen = nb.Tensor.from_numpy(np.frombuffer(bytes(4), np.uint8))
    with records("Reinterpret"):
        frozen.assume_writable()


@needs_torch
def test_sending_shared_memory_is_a_view_and_collating_from_a_device_a_transfer(frame):
    from torch.utils.data import default_collate

    shared, on_device = frame.share_memory(), frame.mla()
    with records("View", "View"):
        ForkingPickler.loads(ForkingPickler.dumps(shared))
    with nb.policy("strict", allow="pack"):
        default_collate([frame, frame])
        with pytest.raises(nb.ConversionError, match="Transfer"):
            default_collate([on_device, on_device])
