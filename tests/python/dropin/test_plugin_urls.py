"""What the plug-ins for inference engines make of a URL, with no engine."""

from pathlib import Path

import numpy as np
import pytest

import tensorlift
from tensorlift._plugins.urls import describe


def test_a_url_has_one_folder_for_as_long_as_its_headers_stay(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    tensorlift.save({"w": np.ones(3)}, f"{tmp_path}/m/")
    (tmp_path / "m/config.json").write_text("{}")
    with tensorlift.serve(tmp_path / "m", companions=True) as server:
        first, second = (describe(server.url, None, {"share": False}) for _ in range(2))
        with pytest.raises(ValueError, match="@revision"):
            describe(server.url, "main", {})
    assert first == second
    assert first.settings == {"share": False, "urls": {first.folder: server.url}}
    assert (Path(first.folder) / "config.json").read_text() == "{}"
    assert len(list((tmp_path / "cache/tensorlift-headers").iterdir())) == 1
