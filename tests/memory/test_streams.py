"""Each test delays one stream. Without the ordering, it reads an earlier value or a later one."""

import gc
import weakref

import numpy as np
import pytest
import torch
from support.bridge import records
from support.gpu_streams import Interface, Streamless, delayed, rehearsed

import neat_bridge as nb

pytestmark = pytest.mark.cuda
SHAPE = (64, 96, 3)


@pytest.fixture(scope="module")
def slow():
    return torch.cuda.Stream()


@pytest.fixture(scope="module")
def other():
    return torch.cuda.Stream()


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def filled(value):
    return torch.full(SHAPE, value, dtype=torch.uint8, device="cuda")


def made_late(stream, value):
    """A result that `stream` has yet to write, in memory that holds something else."""
    with torch.cuda.stream(stream):
        source = nb.Tensor.from_torch(filled(value), fmt="bgr")
        filled(99)
    stream.synchronize()
    with delayed(stream):
        return source.clone()


def values(array):
    if isinstance(array, torch.Tensor):
        array = array.cpu()
    return set(np.unique(np.asarray(array)).tolist())


READERS = {
    "to_numpy": lambda t: t.to_numpy(),
    "to_torch": lambda t: t.to_torch().clone(),
    "dlpack": lambda t: torch.from_dlpack(t).clone(),
    "dlpack to the host": lambda t: torch.from_dlpack(t.__dlpack__(dl_device=(1, 0))),
    "array interface": lambda t: torch.as_tensor(Interface(t, stream=None)).clone(),
    "clone of a view": lambda t: t[::-1, 1:].clone(),
    "cast": lambda t: t.to("float32"),
    "to_format": lambda t: t.to_format("rgb"),
    "bytes": lambda t: t.copy_payload_bytes(),
    "collate": lambda t: torch.utils.data.default_collate([t, t]),
    "Preprocess": nb.Preprocess(nb.Stretch(32), dtype="uint8"),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("on_default", [False, True])
def test_a_result_that_is_read_on_another_stream_is_never_stale(reader, on_default, slow, other):
    def test(value):
        result = made_late(slow, value)
        with torch.cuda.stream(torch.cuda.default_stream() if on_default else other):
            return READERS[reader](result)

    assert values(rehearsed(test)) == {2}


def test_reading_on_another_stream_does_not_make_the_host_wait(slow, other):
    def test(value):
        result = made_late(slow, value)
        with torch.cuda.stream(other):
            torch.from_dlpack(result.to("float32")[1:].clone()), result.__cuda_array_interface__
        return slow.query()

    assert not rehearsed(test)


def test_a_frame_that_is_refilled_on_its_own_stream_is_awaited_each_time(slow, other):
    memory = filled(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(slow):
        frame = nb.Tensor.from_torch(memory)

    def test(value):
        with delayed(slow):
            memory.fill_(value)
        with torch.cuda.stream(other):
            return frame.clone()

    assert values(rehearsed(test)) == {2}


def test_a_write_waits_for_another_streams_read(slow):
    def test(value):
        frame = nb.Tensor.from_torch(filled(value))
        with delayed(slow):
            copy = frame.clone()
        frame.to_torch().fill_(99)
        return copy

    assert values(rehearsed(test)) == {2}


def test_planes_of_one_allocation_may_be_written_on_different_streams(slow, other):
    def test(value):
        rows = filled(value).view(96, 192)
        rows[64:] = 99
        luma = nb.Tensor.from_torch(rows[:64])
        torch.cuda.synchronize()
        with delayed(slow):
            chroma = nb.Tensor.from_torch(rows[64:].fill_(value))
        frame = nb.Tensor.from_planes("nv12", luma, chroma)
        with torch.cuda.stream(other):
            return frame.copy_payload_bytes()

    assert values(rehearsed(test)) == {2}


def test_a_writable_twin_shares_the_order_of_a_read_only_tensor(slow, other):
    def test(value):
        memory = filled(99)
        frame = nb.Tensor.from_cuda_array(Interface(memory, data=(memory.data_ptr(), True)))
        with delayed(slow):
            frame.assume_writable().to_torch().fill_(value)
        with torch.cuda.stream(other):
            return frame.clone()

    assert values(rehearsed(test)) == {2}


@pytest.mark.parametrize("source", ["ours", "wrapped before", "wrapped there"])
def test_torch_does_not_reuse_memory_that_another_stream_still_reads(source, slow):
    def test(value):
        frame = filled(value)
        if source != "wrapped there":
            frame = nb.Tensor.from_torch(frame)
            frame = frame.clone() if source == "ours" else frame
        torch.cuda.synchronize()
        with delayed(slow):
            copy = nb.Tensor.from_dlpack(frame).clone()
        del frame
        return copy, [filled(99) for _ in range(64)]

    assert values(rehearsed(test)[0]) == {2}


IMPORTS = {
    "dlpack": nb.Tensor.from_dlpack,
    "array interface": lambda x: nb.Tensor.from_cuda_array(Interface(x)),
    "streamless": lambda x: nb.Tensor.from_dlpack(Streamless(x)),
    "by way of torch": lambda x: nb.Tensor.from_torch(torch.from_dlpack(x)),
}


@pytest.mark.parametrize("way", IMPORTS)
def test_cupy_does_not_reuse_memory_that_a_kernel_still_reads(way, slow, cupy):
    pool = cupy.cuda.MemoryPool()

    def test(value):
        with cupy.cuda.using_allocator(pool.malloc):
            frame = cupy.full(SHAPE, value, "uint8")
            torch.cuda.synchronize()
            with delayed(slow):
                copy = IMPORTS[way](frame).clone()
            del frame
            nb.Tensor.from_torch(filled(0)).clone()
            [cupy.full(SHAPE, 99, "uint8") for _ in range(4)]
        return copy

    assert values(rehearsed(test)) == {2}
    assert pool.used_bytes() == 0


def test_a_torch_view_keeps_foreign_memory_until_its_own_work_has_run(slow):
    def test(value):
        producer = Interface(filled(value))
        alive = weakref.ref(producer)
        with delayed(slow):
            view = nb.Tensor.from_cuda_array(producer).to_torch()
        del producer
        slow.synchronize()
        nb.Tensor.from_torch(filled(0)).cpu()
        with delayed(slow):
            copy = view.clone()
        del view
        nb.Tensor.from_torch(filled(0)).clone()
        return copy, alive() is not None, alive

    copy, was_held, alive = rehearsed(test)
    assert was_held
    assert values(nb.Tensor.from_torch(copy)) == {2}
    assert alive() is None


@pytest.mark.parametrize("way", ["dlpack", "array interface"])
def test_an_import_waits_for_the_stream_that_cupy_wrote_on(way, other, cupy):
    def test(value):
        frame = cupy.full(SHAPE, 99, "uint8")
        torch.cuda.synchronize()
        with cupy.cuda.Stream(non_blocking=True) as theirs:
            with delayed(torch.cuda.ExternalStream(theirs.ptr)):
                frame.fill(value)
            with torch.cuda.stream(other):
                tensor = IMPORTS[way](frame)
        del theirs
        return tensor.clone()

    assert values(rehearsed(test)) == {2}


def test_a_producer_that_takes_no_stream_is_awaited_on_the_default_one(other):
    def test(value):
        frame = filled(99)
        with delayed(torch.cuda.default_stream()):
            frame.fill_(value)
        with torch.cuda.stream(other):
            return nb.Tensor.from_dlpack(Streamless(frame)).clone()

    assert values(rehearsed(test)) == {2}


@pytest.mark.parametrize("way", ["from_dlpack", "asarray"])
def test_cupy_reads_a_result_on_its_own_stream(way, slow, cupy):
    def test(value):
        result = made_late(slow, value)
        with cupy.cuda.Stream(non_blocking=True):
            return getattr(cupy, way)(result).get()

    assert values(rehearsed(test)) == {2}


@pytest.mark.parametrize("way", ["from_dlpack", "asarray"])
def test_a_result_is_not_reused_while_cupy_still_reads_it(way, cupy):
    copy = cupy.zeros(SHAPE, "uint8")

    def test(value):
        result = nb.Tensor.from_torch(filled(value)).clone()
        with cupy.cuda.Stream(non_blocking=True) as theirs:
            view = getattr(cupy, way)(result)
            with delayed(torch.cuda.ExternalStream(theirs.ptr)):
                cupy.copyto(copy, view)
        # The stream goes first, so that the library is alone in keeping its handle valid.
        del theirs, result, view
        return [filled(99) for _ in range(64)]

    rehearsed(test)
    assert values(copy.get()) == {2}


@pytest.mark.parametrize(("cut", "kinds"), [(np.s_[:], []), (np.s_[::-1], ["Pack"])])
def test_an_upload_does_not_wait_and_its_staging_is_not_reused_too_soon(cut, kinds, slow):
    def test(value):
        frame, sent = np.zeros(SHAPE, np.uint8), []
        tensor = nb.Tensor.from_numpy(frame[cut])
        with delayed(slow):
            for step in range(4):
                frame[...] = 10 * value + step
                with records(*kinds, "Transfer"):
                    sent.append(tensor.to("cuda", non_blocking=True))
        return sent, slow.query()

    sent, finished = rehearsed(test)
    assert not finished
    assert [values(each) for each in sent] == [{20}, {21}, {22}, {23}]


def test_pinned_memory_is_not_written_until_its_upload_has_run(slow):
    pinned = nb.Tensor.from_numpy(np.zeros(SHAPE, np.uint8)).pin_memory()

    def test(value):
        pinned.to_numpy()[...] = value
        with delayed(slow):
            sent = pinned.cuda(non_blocking=True)
        finished = slow.query()
        pinned.to_numpy()[...] = 99
        return sent, finished

    sent, finished = rehearsed(test)
    assert (values(sent), finished) == ({2}, False)


@pytest.mark.parametrize(
    "source", ["torch", "wrapped in it", "cupy", "cupy wrapped in it", "pinned"]
)
def test_a_graph_captures_work_on_memory_from_any_stream(source, slow):
    memory = filled(1).cpu().pin_memory() if source == "pinned" else filled(1)
    array = pytest.importorskip("cupy").from_dlpack(memory) if "cupy" in source else memory
    wrap = nb.Tensor.from_torch if source == "pinned" else nb.Tensor.from_cuda_array
    with delayed(slow):
        before = wrap(array)
        before.cuda(non_blocking=True)[::-1].to("float32")
        # Its lease is still waiting to be polled when the capture starts.
        nb.Tensor.from_cuda_array(Interface(filled(0))).clone()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        frame = wrap(array) if "in it" in source else before
        result = frame.cuda(non_blocking=True)[::-1].to("float32")
        doubled = torch.from_dlpack(result) * 2
        del frame
        gc.collect()
        result.clone()
    for value in (3, 4):
        memory.fill_(value)
        graph.replay()
        assert (values(result), values(doubled)) == ({value}, {2 * value})


def test_a_graph_may_fork_to_another_stream(slow):
    memory = filled(1)
    frame, graph = nb.Tensor.from_torch(memory), torch.cuda.CUDAGraph()
    frame.to("float32").clone()
    with torch.cuda.graph(graph):
        slow.wait_stream(torch.cuda.current_stream())
        with delayed(slow):
            half = frame.to("float32")
        # This read is all that joins the two streams again.
        result = half.clone()
    memory.fill_(5)
    graph.replay()
    assert values(result) == {5}


def test_a_copy_that_no_graph_can_hold_is_refused_and_spoils_nothing():
    host, frame = nb.Tensor.from_numpy(np.ones(4, np.uint8)), nb.Tensor.from_torch(filled(1))
    small, large = (nb.Preprocess(nb.Stretch(n), fmt="rgb", device="cuda") for n in (2, 200))
    image, graph = np.ones((90, 90, 3), np.uint8), torch.cuda.CUDAGraph()
    copies = [lambda: small(image), lambda: large(image), frame.to_numpy, host.cuda]
    copies += [lambda each=each: each.cuda(non_blocking=True) for each in (host, host[::-1])]
    with torch.cuda.graph(graph):
        for copy in copies:
            with pytest.raises(nb.DeviceError, match="CUDA graph"):
                copy()
        result = frame.clone()
    graph.replay()
    assert values(result) == {1}
