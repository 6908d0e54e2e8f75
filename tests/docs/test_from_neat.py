"""Hold the page for NEAT's users to the code."""

import dataclasses
import functools
import re
from pathlib import Path

import pytest

import neat_bridge as nb

PAGE = (Path(__file__).parents[2] / "docs" / "guides" / "from-neat.md").read_text(encoding="utf-8")


def table(heading):
    section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("|")]
    return [[re.findall("`([^`]+)`", cell) for cell in row] for row in rows[2:]]


def members(name):
    owner = getattr(nb, name)
    if dataclasses.is_dataclass(owner):
        return {*dir(owner), *(field.name for field in dataclasses.fields(owner))}
    return set(dir(owner() if name == "Mapping" else owner))


@pytest.mark.parametrize(
    ("names", "listed"), table("Names that stay"), ids=lambda cell: "".join(cell[:1])
)
def test_every_name_that_stays_is_public_and_has_its_members(names, listed):
    assert names
    for name in names:
        assert name in nb.__all__
        assert set(listed) <= members(name)


def test_the_page_is_whole():
    listed = [name for names, inner in table("Names that stay") for name in names + inner]
    assert len(listed) > 250
    assert len(table("Deliberate differences")) > 10


@pytest.mark.parametrize("row", table("Deliberate differences"), ids=lambda row: row[1][0])
def test_every_replacement_exists(row):
    (name,) = row[1]
    assert functools.reduce(getattr, name.split("."), nb) is not None
