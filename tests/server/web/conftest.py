import pytest

from tests.support.visitor import Visitor


@pytest.fixture
def visitor(server):
    with Visitor(server.url, server.token) as signed_in:
        yield signed_in
