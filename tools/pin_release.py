"""Keep what a release offers and stores, for tests/test_releases.py: pin_release.py NAME

Run it with the release installed. It writes tests/samples/release-NAME, which is never edited.
"""

import importlib
import json
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

import neat_bridge as nb

TESTS = Path(__file__).parents[1] / "tests"


def _write_lines(path: Path, entries: dict[str, Any]) -> None:
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in sorted(entries.items()))
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main(release: str) -> None:
    sys.path.insert(0, str(TESTS))
    public = importlib.import_module("support.public_values")
    folder = TESTS / "samples" / f"release-{release}"
    folder.mkdir()

    values = {name: make() for name, make in public.VALUES.items()}
    signatures: dict[str, Any] = {}
    for dotted, package, name in public.public_names():
        value = getattr(package, name)
        signatures |= public.signatures(dotted, value)
        if callable(value):
            # A class or a function pickles as its path. An enum's members and an error do too.
            values[dotted] = [value, *getattr(value, "__members__", {}).values()]
    _write_lines(folder / "signatures.json", signatures)
    pickles = {name: pickle.dumps(value, 4) for name, value in values.items()}
    (folder / "values.pickle").write_bytes(pickle.dumps(pickles, 4))

    with nb.audit() as log:
        np.ascontiguousarray(np.zeros((480, 640, 3), np.uint8)[..., ::-1])
    documents = {"trace": public.traced().to_json(), "audit": log.to_json()}
    for command in (["info"], ["run", "--frames", "2"]):
        line = [sys.executable, "-m", "neat_bridge", *command, "--json"]
        documents[command[0]] = subprocess.check_output(line, text=True)
    for name, text in documents.items():
        (folder / f"{name}.json").write_text(text.replace(f"{TESTS.parent}/", ""))


if __name__ == "__main__":
    main(*sys.argv[1:])
