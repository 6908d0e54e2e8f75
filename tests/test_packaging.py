import sys
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())


def versions(requirements, operator):
    return {
        requirement.name: Version(specifier.version.removesuffix(".*"))
        for requirement in (Requirement(text) for text in requirements if isinstance(text, str))
        for specifier in requirement.specifier
        if specifier.operator == operator
    }


def test_the_oldest_versions_tested_are_the_oldest_declared():
    extras = PROJECT["project"]["optional-dependencies"]
    declared = (
        PROJECT["project"]["dependencies"] + extras["headless"] + extras["av"] + extras["pil"]
    )
    assert versions(declared, ">=") == versions(PROJECT["dependency-groups"]["oldest"], "==")
