"""Bytecode changes with every Python, so its reading is compared with the syntax tree's."""

import ast
import dis
import inspect
import logging.config
from asyncio import tasks
from types import CodeType

import pytest

from neat_bridge.auditing.bytecode import Activity, activity


def activities(code):
    for step in dis.get_instructions(code):
        if step.opname.startswith(("CALL", "BINARY_", "INPLACE_", "COMPARE_")):
            yield activity(code, step.offset)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from activities(constant)


@pytest.mark.parametrize("module", [tasks, logging.config])
def test_every_method_call_of_a_module_is_read_as_its_source_has_it(module):
    source = inspect.getsource(module)
    written = {
        (call.func.attr, tuple(keyword.arg for keyword in call.keywords), len(call.args))
        for call in ast.walk(ast.parse(source))
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)
        # Mangled names and unpacked arguments are not in the bytecode as written.
        if not call.func.attr.startswith("__") and "*" not in ast.unparse(call)
    }
    code = compile(source, "", "exec")
    read = {(seen.path[-1], seen.keywords, seen.positional) for seen in activities(code)}
    assert len(written) > 30
    assert written - read == set()


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("a / b", "divide"),
        ("a /= b", "divide"),
        ("a + b", "add"),
        ("a ** b", "power"),
        ("a // b", "arithmetic"),
        ("a > b", "compare"),
        ("a[b]", "index"),
        ("a[b:]", "index"),
    ],
)
def test_an_operator_is_named(source, name):
    assert list(activities(compile(source, "", "exec"))) == [Activity(("", name))]
