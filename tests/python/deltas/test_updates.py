"""Updates on several ranks, and of a real model in training. The jobs are in updates.py."""

from pathlib import Path

import pytest
from forks import run_script
from support import hub_model

pytestmark = pytest.mark.slow
SCRIPT = Path(__file__).with_name("updates.py")


@pytest.mark.parametrize("job", ["publishes_shards", "patches_shards"])
def test_ranks(tmp_path, job):
    run_script(SCRIPT, tmp_path, job)


@pytest.mark.parametrize("exponent", [6, 5])
def test_a_follower_has_the_trainers_logits_through_kills(tmp_path, exponent):
    pytest.importorskip("transformers")
    (tmp_path / "model").symlink_to(hub_model("distilbert/distilgpt2"))
    run_script(SCRIPT, tmp_path, f"follows_training {exponent}")
