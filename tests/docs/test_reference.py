"""The reference covers the public API, and nothing else."""

import re
from pathlib import Path

import neat_bridge as nb

REFERENCE = Path(__file__).parents[2] / "docs" / "reference"


def documented():
    pages = "".join(page.read_text() for page in REFERENCE.glob("*.md"))
    return re.findall(r"^::: neat_bridge\.(\S+)$", pages, re.MULTILINE)


def test_every_public_name_is_in_the_reference_once():
    public = [name for name in nb.__all__ if name not in ("operands", "transforms")]
    public += [f"operands.{name}" for name in nb.operands.__all__]
    public += [f"transforms.{name}" for name in nb.transforms.__all__]
    assert sorted(documented()) == sorted(public)


def test_the_reference_says_what_is_public():
    opening = (REFERENCE / "index.md").read_text().split("\n\n")[1]
    assert opening.startswith("The public API is")
    named = re.findall(r"`(\S+)\.__all__`", opening)
    assert named == [module.__name__ for module in (nb, nb.transforms, nb.operands)]
