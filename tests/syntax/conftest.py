import pytest

from tests import toy


@pytest.fixture(scope="module", autouse=True)
def toy_dialect():
    with toy.registered():
        yield
