"""Colour matrices, derived from each standard's Kr and Kb.

With R, G and B from 0 to 1, and Kg = 1 - Kr - Kb, every standard defines

    Y = Kr R + Kg G + Kb B,    U = (B - Y) / (2 (1 - Kb)),    V = (R - Y) / (2 (1 - Kr)).

Limited range stores Y as 16 + 219 Y and chroma as 128 + 224 U, doubled for each bit past 8. Full
range spreads both over every code.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

Row = tuple[float, float, float, float]
Matrix = tuple[Row, Row, Row]

_KR_KB = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


class _Codes(NamedTuple):
    """Where a range puts black and zero chroma, and how many codes each signal spans."""

    black: int
    luma_span: int
    middle: int
    chroma_span: int


def luma_weights(color_space: str = "bt601") -> tuple[float, float, float]:
    """Return (Kr, Kg, Kb). The default gives the weights of grey."""
    kr, kb = _KR_KB[color_space.removesuffix("-full")]
    return kr, 1.0 - kr - kb, kb


def black_level(color_space: str, bits: int = 8) -> int:
    """Return the Y code of black."""
    return _codes(color_space, bits).black


def luma_floor(color_space: str, bits: int = 8) -> int:
    """Return the code that a lower Y is raised to, before the matrix is applied.

    OpenCV raises it to black, and knows only 8-bit limited BT.601. The standards raise nothing.
    """
    return black_level(color_space) if (color_space, bits) == ("bt601", 8) else 0


@cache
def yuv_to_rgb(color_space: str, bits: int = 8) -> Matrix:
    """Return the rows that give R, G and B, from 0 to 255, as products with (Y, U, V, 1).

    Y, U and V are codes of `bits` bits. The results are not clamped. Grey is the Y term alone:
    `(Y - black_level(...)) * matrix[0][0]`.
    """
    kr, kg, kb = luma_weights(color_space)
    codes = _codes(color_space, bits)
    y, chroma = 255 / codes.luma_span, 255 / codes.chroma_span
    red, blue = 2 * (1 - kr) * chroma, 2 * (1 - kb) * chroma

    def row(u: float, v: float) -> Row:
        return y, u, v, -y * codes.black - (u + v) * codes.middle

    return row(0.0, red), row(-blue * kb / kg, -red * kr / kg), row(blue, 0.0)


@cache
def rgb_to_yuv(color_space: str) -> Matrix:
    """Return the rows that give 8-bit Y, U and V codes as products with (R, G, B, 1)."""
    kr, kg, kb = luma_weights(color_space)
    codes = _codes(color_space, 8)
    y = codes.luma_span / 255
    u = codes.chroma_span / 255 / (2 * (1 - kb))
    v = codes.chroma_span / 255 / (2 * (1 - kr))
    return (
        (y * kr, y * kg, y * kb, codes.black),
        (-u * kr, -u * kg, u * (1 - kb), codes.middle),
        (v * (1 - kr), -v * kg, -v * kb, codes.middle),
    )


def to_8_bits(color_space: str, bits: int) -> tuple[tuple[float, float], ...]:
    """Return the (gain, bias) that takes each of Y, U and V to 8 bits, in the same range."""
    deep, shallow = _codes(color_space, bits), _codes(color_space, 8)
    luma, chroma = shallow.luma_span / deep.luma_span, shallow.chroma_span / deep.chroma_span
    chroma_line = chroma, shallow.middle - chroma * deep.middle
    return (luma, shallow.black - luma * deep.black), chroma_line, chroma_line


def _codes(color_space: str, bits: int) -> _Codes:
    if color_space.endswith("-full"):
        return _Codes(0, (1 << bits) - 1, 1 << (bits - 1), (1 << bits) - 1)
    unit = 1 << (bits - 8)
    return _Codes(16 * unit, 219 * unit, 128 * unit, 224 * unit)
