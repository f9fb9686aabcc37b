import pytest

from reconciler.index import index, timeline


@pytest.fixture
def eager_cache(monkeypatch):
    """However small the repo, the index and the checkpoints are kept."""
    monkeypatch.setattr(index, "_WORTH_KEEPING", 0)
    monkeypatch.setattr(timeline, "_WORTH_KEEPING", 0)
