"""Run a script or a module in this process, as `python` would."""

from __future__ import annotations

import builtins
import os
import pkgutil
import runpy
import signal
import sys
import threading
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType

from neat_bridge._lazy import private
from neat_bridge._shortages import shortage
from neat_bridge.auditing.frames import AUDITOR, owner
from neat_bridge.errors import BridgeValueError, SourceError

INTERRUPTED = 128 + signal.SIGINT
# Python 3.10 has no -P, and only -I keeps the script's folder off the path.
_SAFE_PATH = getattr(sys.flags, "safe_path", sys.flags.isolated)


def run_script(path: str, args: list[str]) -> int:
    """Run a file, or a folder or zip file with a `__main__.py`, and return its exit status."""
    file = os.path.abspath(path)
    if not os.path.exists(file):
        raise SourceError(f"There is no script {path!r}. Give its path, or -m and a module's name.")
    sys.argv = [path, *args]
    if pkgutil.get_importer(file) is not None:
        sys.path[: not _SAFE_PATH] = [file]
        return _run_as_main("__main__", alter_argv=False)
    if file.endswith(".pyc"):
        _search_first(os.path.dirname(os.path.realpath(file)))
        return _run(lambda: runpy.run_path(file, run_name="__main__"))
    loader = SourceFileLoader("__main__", file)
    try:
        source = loader.get_data(file)
    except OSError as error:
        refusal = SourceError(f"{path!r} cannot be read: {error.strerror}. Check the file.")
        raise shortage(error, f"Reading {path!r}") or refusal from None
    _search_first(os.path.dirname(os.path.realpath(file)))
    main = _new_main()
    vars(main).update(__file__=file, __cached__=None, __loader__=loader)
    return _run(lambda: exec(compile(source, file, "exec", dont_inherit=True), vars(main)))


def run_module(name: str, args: list[str]) -> int:
    """Run a module as `python -m` does, and return its exit status."""
    sys.argv = ["-m", *args]
    _search_first(os.getcwd())
    return _run_as_main(name, alter_argv=True)


def _new_main() -> ModuleType:
    """Return a `__main__` that stays in place for the script's threads and exit handlers."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    return main


def _run_as_main(name: str, alter_argv: bool) -> int:
    # What the interpreter itself calls for -m, a folder or a zip file.
    run_as_main, not_found = private("runpy:_run_module_as_main"), private("runpy:_Error")

    def start() -> None:
        try:
            if run_as_main and not_found:
                run_as_main(name, alter_argv)
            else:
                runpy.run_module(name, run_name="__main__", alter_sys=True)
        except SystemExit as stop:
            if isinstance(error := stop.__context__, not_found or ()):
                raise _NoModuleError(f"{error}. Give something that python can run.") from None
            raise

    _new_main()
    return _run(start)


class _NoModuleError(BridgeValueError):
    pass


def _search_first(folder: str) -> None:
    if not _SAFE_PATH:
        sys.path[:1] = [folder]


def _run(start: Callable[[], object]) -> int:
    before = set(threading.enumerate())
    status = _status_of(start)
    # What the interpreter does at exit. A plain join would wait for ever on an idle pool.
    join_threads = private("threading:_shutdown")
    if join_threads and any(not thread.daemon for thread in set(threading.enumerate()) - before):
        status = _status_of(join_threads) or status
    return status


def _status_of(work: Callable[[], object]) -> int:
    try:
        work()
    except _NoModuleError:
        raise
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return int(stop.code or 0)
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        error.__traceback__ = _users_part(error.__traceback__)
        sys.excepthook(type(error), error, error.__traceback__)
        return INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _users_part(entry: TracebackType | None) -> TracebackType | None:
    """Return a traceback without the frames of the runner and of the hooks."""
    entries = []
    while entry is not None:
        frame = entry.tb_frame
        if owner(frame.f_code.co_filename) != AUDITOR and frame.f_globals is not vars(runpy):
            entries.append(entry)
        entry = entry.tb_next
    # Relinked, since an entry with no line number, such as a loop's jump, cannot be built anew.
    for kept in reversed(entries):
        kept.tb_next, entry = entry, kept
    return entry
