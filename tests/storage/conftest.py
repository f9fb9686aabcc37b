import pytest


@pytest.fixture
def put(tmp_path):
    def put(store, path, content=b"x"):
        (tmp_path / "upload").write_bytes(content)
        store.put(tmp_path / "upload", path)

    return put
