import resource
import sys

import pytest

import neat_bridge as nb
from neat_bridge._lazy import require


def test_an_import_with_no_file_descriptor_left_names_the_cause(tmp_path, monkeypatch):
    (tmp_path / "never_imported.py").touch()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        with pytest.raises(nb.SourceError, match="Importing never_imported ran out of file desc"):
            require("never_imported")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
