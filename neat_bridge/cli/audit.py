"""`neat-bridge audit`: run a script unchanged, then show the lines that copy."""

from __future__ import annotations

import argparse
import os
import re
import sys
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import TextIO

from neat_bridge.auditing import AuditLog, runner
from neat_bridge.auditing.findings import Site
from neat_bridge.auditing.frames import home_of
from neat_bridge.auditing.log import DEFAULT_MAX_ENTRIES
from neat_bridge.auditing.session import DEFAULT_MIN_BYTES, audit_into
from neat_bridge.conversion.report import format_bytes
from neat_bridge.errors import BridgeValueError

OVER_BUDGET = 3
_TIMELINE_ENTRIES = 100_000
_STDOUT = "-"


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?(?:e\d\d?)?) ?(?:([kmgt])(i)?)?b?", text.lower().strip())
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is no size. Write one as 500000, 20MB or 1GiB.")
    number, prefix, binary = match.groups()
    return int(Decimal(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))


def _output(text: str) -> Path:
    """Check a report's path before the script runs, and fix it against a later chdir."""
    path = Path(text).absolute()
    # From Python 3.14 on, is_dir() and exists() hide every error, such as a name that is too long.
    with suppress(FileNotFoundError, NotADirectoryError):
        path.stat()
    if path.suffix in (".py", ".pyw"):
        problem = "is a Python file, which the report would overwrite. Name the report first"
    elif path.is_dir():
        problem = "is a folder. Name a file"
    elif not path.parent.is_dir():
        problem = "is in a folder that does not exist. Create it first"
    elif not os.access(path if path.exists() else path.parent, os.W_OK):
        problem = "cannot be written. Name another file"
    else:
        return path
    raise argparse.ArgumentTypeError(f"{text!r} {problem}.")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options. Whatever follows the script's name is the script's."""
    parser.usage = "%(prog)s [options] (SCRIPT | -m MODULE) [ARGS ...]"
    add = parser.add_argument
    add("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    add(
        "--json",
        type=lambda text: text if text == _STDOUT else _output(text),
        metavar="FILE",
        help="write the findings as JSON; - is standard output",
    )
    add("--html", type=_output, metavar="FILE", help="write a page of the annotated source")
    add("--chrome-trace", type=_output, metavar="FILE", help="write a timeline for Perfetto")
    add(
        "--max-bytes",
        type=_size,
        metavar="SIZE",
        help=f"exit with status {OVER_BUDGET} if more than SIZE (such as 20MB) is copied in all",
    )
    add(
        "--min-bytes",
        type=_size,
        default=DEFAULT_MIN_BYTES,
        metavar="SIZE",
        help=f"ignore smaller NumPy arrays (default: {format_bytes(DEFAULT_MIN_BYTES)})",
    )
    add(
        "program", nargs=argparse.REMAINDER, metavar="SCRIPT", help="what to run, and its arguments"
    )


def run(options: argparse.Namespace) -> int:
    """Run the program, report, and return its exit status or that of a broken budget."""
    program = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not program:
        raise BridgeValueError("Nothing to audit. Give a script's path, or -m and a module's name.")
    name, *args = program
    log = AuditLog(_TIMELINE_ENTRIES if options.chrome_trace else DEFAULT_MAX_ENTRIES)
    file = name if options.is_module else os.path.abspath(name)
    home = name.partition(".")[0] if options.is_module else home_of(file)
    process, streams = os.getpid(), (sys.stdout, sys.stderr)
    with audit_into(log, options.min_bytes, home, Site(file, 0)):
        status = (runner.run_module if options.is_module else runner.run_script)(name, args)
    # A child that the script forked comes back here too.
    if os.getpid() != process:
        return status
    for stream in (sys.stdout, *streams):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()

    notes = [log.report(), *_write_reports(log, options, streams[0])]
    failed = len(notes) > 1
    over = options.max_bytes is not None and log.bytes_copied > options.max_bytes
    if over:
        notes.append(
            f"over budget: {log.bytes_copied:,} bytes were copied, and --max-bytes is "
            f"{options.max_bytes:,}."
        )
    with suppress(OSError, ValueError):
        print("\nneat-bridge audit", *notes, sep="\n", file=streams[1], flush=True)
    return status or (OVER_BUDGET if over else int(failed))


def _write_reports(log: AuditLog, options: argparse.Namespace, stdout: TextIO) -> list[str]:
    """Write each report that was asked for, and return a message for each that failed."""

    def write_json(path: Path | str) -> None:
        if isinstance(path, Path):
            path.write_text(log.to_json() + "\n", encoding="utf-8")
        else:
            print(log.to_json(), file=stdout, flush=True)

    failures = []
    for path, write in (
        (options.json, write_json),
        (options.html, log.to_html),
        (options.chrome_trace, log.to_chrome_trace),
    ):
        try:
            if path is not None:
                write(path)
        except (OSError, ValueError) as error:
            failures.append(f"could not write {path}: {error}")
    return failures
