"""fsspec's own tests of a filesystem."""

import posixpath
import secrets

import fsspec
import pytest
from fsspec.tests import abstract


class Fixtures(abstract.AbstractFixtures):
    @pytest.fixture
    def fs(self, server):
        return fsspec.filesystem("zarrbase", url=server.url, token=server.token)

    @pytest.fixture
    def fs_join(self):
        return posixpath.join

    @pytest.fixture
    def fs_path(self, server):
        return f"127.0.0.1:{server.port}/{secrets.token_hex(6)}"

    @pytest.fixture
    def supports_empty_directories(self):
        return False


@pytest.mark.sampled(4)
class TestCopy(abstract.AbstractCopyTests, Fixtures):
    pass


@pytest.mark.sampled(4)
class TestGet(abstract.AbstractGetTests, Fixtures):
    pass


@pytest.mark.sampled(4)
class TestPut(abstract.AbstractPutTests, Fixtures):
    pass


class TestPipe(abstract.AbstractPipeTests, Fixtures):
    pass


class TestOpen(abstract.AbstractOpenTests, Fixtures):
    pass
