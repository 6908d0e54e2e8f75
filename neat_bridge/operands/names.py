"""Which names can stand in a C declaration."""

from __future__ import annotations

import re
from typing import Any

from neat_bridge.errors import BridgeValueError
from neat_bridge.metadata.parsing import as_instance

# The keywords of C and C++, since a declaration serves both, and three common macros.
_TAKEN = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
    return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using
    virtual void volatile wchar_t while xor xor_eq linux unix NULL
"""
# Then the compiler's own names, those of the declaration, and those of <stdint.h>.
_RESERVED = re.compile(
    "|".join(_TAKEN.split())
    + r"|_[A-Z_]\w*|(nb|NB)_\w*|u?int\w*_t|(U?INT\w*|SIZE|PTRDIFF|WCHAR|WINT)_(MIN|MAX|WIDTH)"
)


def c_identifier(name: Any, what: str) -> str:
    """Return `name`, which is `what`, if C and C++ take it as an identifier."""
    if not (as_instance(name, str, what).isascii() and name.isidentifier()):
        raise BridgeValueError(
            f"{what} is {name!r}, which is no C identifier. Use ASCII letters, digits and "
            "underscores, with no digit first."
        )
    if _RESERVED.fullmatch(name):
        raise BridgeValueError(
            f"{what} is {name!r}, which C, C++ or the declaration reserves. Choose another."
        )
    return str(name)
