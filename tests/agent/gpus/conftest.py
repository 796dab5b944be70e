import pytest

from moorage.agent import surveys
from tests.agent.gpus.trees import Tree


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


@pytest.fixture
def watchful(monkeypatch):
    """Agents inspect their hosts ten times a second, with no risk of missing a heartbeat."""
    monkeypatch.setattr(surveys, "_SURVEY_EVERY_BEATS", 0.02)
