"""A protocol in C. Compiled libraries depend on these names and on the layout of the struct."""

from __future__ import annotations

from collections.abc import Sequence

from neat_bridge.operands.arguments import Argument, Setting
from neat_bridge.operands.structured import ArgumentFormat

_HEADER = """\
#include <stdint.h>

{structs}#ifdef __cplusplus
extern "C" {{
#endif

{constants}void {name}({parameters});

#ifdef __GNUC__
/* Lets bind() refuse a library that was compiled for other arguments. */
extern const char {stamp}[] __attribute__((weak));
const char {stamp}[] = "{signature}";
#endif

#ifdef __cplusplus
}}
#endif
"""

# Guarded, so that the declarations of several protocols can stand in one file.
_STRUCT = """\
#ifndef {guard}
#define {guard}
typedef struct {{
    {element} *data; /* the first element */
    int64_t dim[{ndims}]; /* innermost first */
    int64_t stride[{ndims}]; /* in bytes; may be negative */
}} {struct};
#endif

"""


def declare(name: str, arguments: Sequence[Argument], settings: Sequence[Setting]) -> str:
    """Return a header that declares the kernel, its structs and its settings."""
    structs = {_struct(a): None for a in arguments if a.stype.format is ArgumentFormat.Tensor}
    return _HEADER.format(
        name=name,
        structs="".join(structs),
        constants="".join(f"extern const int64_t {setting_symbol(name, s)};\n" for s in settings),
        parameters=", ".join(_c_type(a) + a.name for a in arguments) or "void",
        stamp=signature_symbol(name),
        signature=signature(arguments),
    )


def signature(arguments: Sequence[Argument]) -> str:
    """Return all that a compiled kernel assumes of its arguments. Their names are no part of it."""
    return ", ".join(
        f"{a.direction.name} {a.stype}" + (f" aligned to {a.alignment}" if a.alignment > 1 else "")
        for a in arguments
    )


def signature_symbol(name: str) -> str:
    """Return the symbol under which a library keeps the signature of a kernel."""
    return f"nb_signature_{name}"


def setting_symbol(name: str, setting: Setting) -> str:
    """Return the symbol under which a library keeps a setting of a kernel."""
    return f"{name}_{setting.name}"


def _c_type(argument: Argument) -> str:
    form = argument.stype.format
    if form is ArgumentFormat.Tensor:
        return f"const {_struct_name(argument)} *"
    if form is ArgumentFormat.GlobalPointer:
        return f"{_element(argument)} *"
    return argument.stype.type.c_name + (" " if form is ArgumentFormat.Scalar else " *")


def _element(argument: Argument) -> str:
    return ("" if argument.out() else "const ") + argument.stype.type.c_name


def _struct_name(argument: Argument) -> str:
    stype = argument.stype
    return f"nb_{'' if argument.out() else 'const_'}{stype.type.name}_{stype.ndims}d"


def _struct(argument: Argument) -> str:
    name = _struct_name(argument)
    return _STRUCT.format(
        guard=name.upper(), struct=name, element=_element(argument), ndims=argument.stype.ndims
    )
