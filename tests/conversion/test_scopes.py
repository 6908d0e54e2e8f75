"""Where a policy, a trace and a stage hold: in generators, coroutines, tasks and threads."""

import asyncio
import contextlib
import contextvars
import functools
import gc
import inspect
import subprocess
import sys
import types
import weakref

import numpy as np
import pytest

import neat_bridge as nb

FRAME = nb.Tensor.from_cv_mat(np.zeros((4, 6, 3), np.uint8))


def is_strict():
    try:
        FRAME.clone()
    except nb.ConversionError:
        return True
    return False


def stages():
    with nb.trace() as log:
        FRAME[1:]
    return log.traces[0].stage.split("/")[:-1]


def run(main):
    """Run a coroutine function, and fail on any error that the loop would only log."""
    errors = []

    async def watched():
        asyncio.get_running_loop().set_exception_handler(lambda _, found: errors.append(found))
        return await main()

    result = contextvars.Context().run(asyncio.run, watched())
    assert errors == []
    return result


async def settled():
    for _ in range(5):
        await asyncio.sleep(0)


@pytest.fixture(params=["policy", "trace", "stage"])
def scope(request):
    """A block, and a function that tells whether it holds."""
    log = nb.ConversionTraceCollector()

    def is_traced():
        log.clear()
        FRAME[1:]
        return bool(log.traces)

    return {
        "policy": (nb.policy("strict"), is_strict),
        "trace": (nb.trace(log), is_traced),
        "stage": (nb.stage("body"), lambda: stages() == ["body"]),
    }[request.param]


def test_a_decorated_generator_is_guarded_however_it_is_resumed_and_its_caller_is_not(scope):
    block, holds = scope
    closed = []

    @block
    def body():
        try:
            sent = yield holds()
            try:
                yield sent, holds()
            except KeyError as error:
                yield error.args, holds()
            return "done", holds()
        finally:
            closed.append(holds())

    steps = body()
    assert (next(steps), holds()) == (True, False)
    assert (steps.send(7), holds()) == ((7, True), False)
    assert (steps.throw(KeyError(8)), holds()) == (((8,), True), False)
    with pytest.raises(StopIteration) as stop:
        next(steps)
    assert stop.value.value == ("done", True)
    early, failing, dropped = body(), body(), body()
    next(early), next(failing), next(dropped)
    early.close()
    with pytest.raises(OSError, match="thrown"):
        failing.throw(OSError("thrown"))
    del dropped
    assert (closed, holds()) == ([True] * 4, False)


def test_a_decorated_coroutine_is_guarded_across_awaits_and_when_cancelled(scope):
    block, holds = scope
    seen = []

    @block
    async def body(wait):
        try:
            seen.append(holds())
            await asyncio.sleep(wait)
            return "done"
        finally:
            seen.append(holds())

    async def main():
        assert (await body(0), holds()) == ("done", False)
        task = asyncio.ensure_future(body(60))
        await settled()
        assert not holds()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    run(main)
    by_hand = body(0)
    by_hand.send(None)
    assert not holds()
    by_hand.close()
    assert seen == [True] * 6


def test_a_decorated_async_generator_is_guarded_however_it_is_resumed(scope):
    block, holds = scope
    closed = []

    @block
    async def body():
        try:
            sent = yield holds()
            await asyncio.sleep(0)
            try:
                yield sent, holds()
            except KeyError as error:
                yield error.args, holds()
        finally:
            await asyncio.sleep(0)
            closed.append(holds())

    async def main():
        steps = body()
        assert (await anext(steps), holds()) == (True, False)
        assert (await asyncio.ensure_future(steps.asend(7)), holds()) == ((7, True), False)
        assert (await steps.athrow(KeyError(8)), holds()) == (((8,), True), False)
        assert await anext(steps, "done") == "done"
        early, failing, cycle, left_open = body(), body(), [body()], body()
        for each in (early, failing, cycle[0], left_open):
            await anext(each)
        await early.aclose()
        with pytest.raises(OSError, match="thrown"):
            await failing.athrow(OSError("thrown"))
        async for _ in body():
            break
        cycle.append(cycle)
        del cycle
        gc.collect()
        await settled()
        assert (closed, holds()) == ([True] * 5, False)
        return left_open

    run(main)
    assert closed == [True] * 6


def test_a_decorated_function_keeps_its_kind_name_and_signature():
    def plain(a, b=1): ...

    def generator(a, b=1):
        yield

    async def coroutine(a, b=1): ...

    async def async_generator(a, b=1):
        yield

    checks = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    for function in (plain, generator, coroutine, async_generator):
        decorated = nb.stage("x")(function)
        assert [check(decorated) for check in checks] == [check(function) for check in checks]
        assert decorated.__name__ == function.__name__
        assert inspect.signature(decorated) == inspect.signature(function)
    with pytest.raises(nb.BridgeError, match="Pass a function"):
        nb.stage("x")(generator(1))


def test_a_body_is_guarded_behind_a_wrapper_a_partial_or_a_call_method():
    class Source:
        async def __call__(self):
            return is_strict()

    def frames():
        yield is_strict()

    @types.coroutine
    def awaitable():
        yield
        return is_strict()

    async def main():
        return await strict(Source())(), await strict(awaitable)()

    strict = nb.policy("strict")
    assert list(strict(functools.wraps(frames)(lambda: frames()))()) == [True]
    assert list(strict(functools.partial(frames))()) == [True]
    assert run(main) == (True, True)
    with contextlib.contextmanager(strict(frames))() as inside:
        assert (inside, is_strict()) == (True, False)
    given = frames()
    assert strict(lambda: given)() is given


def test_a_decorated_generator_keeps_its_own_blocks_inside_those_of_whoever_resumes_it():
    @nb.stage("outer")
    @nb.stage("inner")
    def body():
        with nb.stage("own"):
            yield stages()
            yield stages()
        yield stages()

    steps = body()
    with nb.stage("first"):
        assert (next(steps), stages()) == (["first", "outer", "inner", "own"], ["first"])
    assert contextvars.Context().run(next, steps) == ["outer", "inner", "own"]
    assert (next(steps), stages()) == (["outer", "inner"], [])


def test_a_decorated_function_can_open_a_block_for_its_caller():
    @nb.stage("setup")
    def start(stack):
        stack.enter_context(nb.stage("plain"))

    @nb.stage("setup")
    async def start_later(stack):
        stack.enter_context(nb.stage("async"))
        await asyncio.sleep(0)

    async def main():
        with contextlib.ExitStack() as stack:
            start(stack)
            await start_later(stack)
            assert stages() == ["plain", "async"]
        assert stages() == []

    run(main)


def test_a_decorated_generator_keeps_no_frame_alive():
    @nb.stage("x")
    def frames(first):
        del first
        while True:
            yield np.zeros(1)

    @nb.stage("x")
    async def async_frames():
        while True:
            yield np.zeros(1)

    async def main():
        steps = async_frames()
        return weakref.ref(await anext(steps))() is None

    argument = np.zeros(1)
    steps, given = frames(argument), weakref.ref(argument)
    del argument
    made = weakref.ref(next(steps))
    assert made() is given() is None
    assert run(main)


async def holding(block):
    with block:
        yield
        yield


async def holding_in_a_stack(block):
    with contextlib.ExitStack() as stack:
        stack.enter_context(block)
        yield
        yield


@pytest.mark.parametrize("source", [holding, holding_in_a_stack])
def test_a_block_ends_when_the_loop_closes_the_async_generator_that_holds_it(scope, source):
    block, holds = scope

    async def main():
        async for _ in source(block):
            assert holds()
            break
        await settled()
        assert not holds()
        steps = source(block)
        await anext(steps)
        await contextvars.Context().run(asyncio.ensure_future, steps.aclose())
        assert not holds()

    run(main)


def test_the_blocks_around_an_abandoned_generator_stay_even_if_one_is_the_same_block():
    block = nb.stage("kept")

    async def main():
        with nb.stage("before"):
            steps = holding(block)
            await anext(steps)
            with nb.stage("after"), block:
                del steps
                await settled()
                assert stages() == ["before", "after", "kept"]
            assert stages() == ["before"]
        assert stages() == []

    run(main)


def test_closing_a_generator_leaves_the_closers_own_entry_of_the_same_block():
    def frames():
        with strict:
            yield

    strict, elsewhere = nb.policy("strict"), contextvars.Context()
    steps = frames()
    elsewhere.run(next, steps)
    with strict:
        steps.close()
        assert (is_strict(), elsewhere.run(is_strict)) == (True, False)


def test_a_task_and_a_copied_context_keep_the_blocks_that_they_began_in():
    async def later():
        return is_strict()

    async def main():
        with nb.policy("strict"):
            assert await asyncio.to_thread(is_strict)
            task, copied = asyncio.ensure_future(later()), contextvars.copy_context()
        return await task, copied.run(is_strict), is_strict()

    assert run(main) == (True, True, False)


THREADS = """
import contextvars, threading, numpy as np, neat_bridge as nb

frame = nb.Tensor.from_numpy(np.zeros(4))
for options in ({}, {"context": contextvars.Context()}):
    with nb.trace() as log:
        thread = threading.Thread(target=frame.clone, **options)
        thread.start()
        thread.join()
    print(len(log.traces))
"""


@pytest.mark.skipif(sys.version_info < (3, 14), reason="threads inherit no context before 3.14")
@pytest.mark.parametrize("flag", ["0", "1"])
def test_a_new_thread_inherits_the_blocks_when_python_gives_it_the_context(flag):
    command = [sys.executable, "-X", f"thread_inherit_context={flag}", "-c", THREADS]
    assert subprocess.check_output(command, text=True).split() == [flag, "0"]
