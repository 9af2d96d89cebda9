import pytest


@pytest.fixture
def log(tmp_path):
    """Writes a file, under a name that tells nothing of its format."""

    def write(content, name="log"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
