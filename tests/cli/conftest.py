import json
from typing import NamedTuple

import pytest


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def failed_saying(self, *words):
        """Tell whether the command failed with one line, which has each of these words."""
        lines = self.err.splitlines()
        return self.status == 1 and len(lines) == 1 and all(word in lines[0] for word in words)


@pytest.fixture
def command(capfd):
    """Run the command in this process, and catch what reaches the file descriptors."""
    from neat_bridge.cli import main

    def run(*arguments):
        capfd.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capfd.readouterr())

    return run
