import pytest
from small_models import MODELS, write_model


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name in MODELS:
        write_model(name, folder / name)
    return folder
