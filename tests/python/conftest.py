import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=["auto", "threads", "threads bypass", "uring", "uring bypass", "map"])
def engine_flags(request):
    engine, *cache = request.param.split()
    return [f"--engine={engine}", *(f"--cache={policy}" for policy in cache)]


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Give each test a tuning store of its own."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TENSORLIFT_CACHE", str(folder))
    monkeypatch.delenv("TENSORLIFT_TUNE", raising=False)
    return folder
