import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=["auto", "threads", "threads bypass", "uring", "uring bypass", "map"])
def engine_flags(request):
    engine, *cache = request.param.split()
    return [f"--engine={engine}", *(f"--cache={policy}" for policy in cache)]
