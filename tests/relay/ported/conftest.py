import pytest


@pytest.fixture(autouse=True)
def fresh_names():
    """Takes the place of the fixture in tests/conftest.py, which calls NNVM."""
