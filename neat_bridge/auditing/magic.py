"""The `%%neat_audit` cell magic."""

from __future__ import annotations

import ast
from typing import Any

from neat_bridge._lazy import require
from neat_bridge.auditing.findings import Site
from neat_bridge.auditing.frames import USER
from neat_bridge.auditing.log import AuditLog
from neat_bridge.auditing.session import DEFAULT_MIN_BYTES, audit_into


def load_ipython_extension(shell: Any) -> None:
    """Give an IPython shell `%%neat_audit`. `%load_ext neat_bridge` calls this."""
    arguments = require("IPython.core.magic_arguments")
    usage_error = require("IPython.core.error").UsageError

    def neat_audit(line: str, cell: str) -> Any:
        """Run the cell, then show the lines that copy."""
        options = arguments.parse_argstring(neat_audit, line)
        if options.name is not None and not options.name.isidentifier():
            raise usage_error(f"{options.name!r} cannot name a variable. Pass one such as log.")
        if options.min_bytes < 0:
            raise usage_error(f"--min-bytes is {options.min_bytes}. Pass at least 0.")
        log = AuditLog()
        if options.name is not None:
            shell.user_ns[options.name] = log
        try:
            return _run_cell(shell, cell, log, options.min_bytes)
        finally:
            views = {"text/plain": log.report(), "text/html": log._repr_html_()}
            require("IPython.display").display(views, raw=True)

    threshold = {"type": int, "default": DEFAULT_MIN_BYTES, "help": "ignore smaller NumPy arrays"}
    arguments.argument("--min-bytes", **threshold)(neat_audit)
    arguments.argument("name", nargs="?", help="a variable to keep the log in")(neat_audit)
    shell.register_magic_function(arguments.magic_arguments()(neat_audit), "cell")


def _run_cell(shell: Any, cell: str, log: AuditLog, min_bytes: int) -> Any:
    """Run a cell and return its last expression, letting an error reach the notebook as one."""
    # The first line stands for the magic's own, so that numbers match those in the editor.
    source = "\n" + shell.transform_cell(cell)
    file = shell.compile.cache(source, shell.execution_count)
    tree = shell.transform_ast(shell.compile.ast_parse(source, file))
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    body = shell.compile(tree, file, "exec")
    value = last and shell.compile(ast.Expression(last.value), file, "eval")
    with audit_into(log, min_bytes, USER, Site(file, 1)):
        exec(body, shell.user_global_ns, shell.user_ns)
        return value and eval(value, shell.user_global_ns, shell.user_ns)
