"""The suites that pydantic-ai and LangChain publish for backends, on a socket and over TCP."""

import shutil
import tempfile

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

from brood.integrations.deepagents import BroodBackend
from brood.integrations.pydantic_ai import BroodWorkspace

ABSOLUTE = "`BaseSandbox.glob` gives absolute paths"
OUTDATED = {
    "test_write_existing_file_fails": "`BaseSandbox.write` overwrites",
    "test_glob_with_directories": "`BaseSandbox.glob` gives only files",
    "test_glob": ABSOLUTE,
    "test_glob_basic_pattern": ABSOLUTE,
    "test_glob_hidden_files_explicitly": ABSOLUTE,
    "test_glob_with_character_class": ABSOLUTE,
    "test_glob_with_question_mark": ABSOLUTE,
}
"""Tests of LangChain's that deepagents' own base class, which we inherit, no longer satisfies."""


class TestPydanticAI(WorkspaceBackendSuite):
    @pytest.fixture
    async def backend(self, address, tmp_path):
        async with BroodWorkspace(tmp_path, **address) as workspace:
            yield workspace

    @pytest.fixture
    def fresh_backend(self, backend, address, tmp_path):
        return lambda: BroodWorkspace(tempfile.mkdtemp(dir=tmp_path), **address)

    @pytest.fixture
    def attach_backend(self, address):
        return lambda ref: BroodWorkspace(ref.id.removeprefix(address.get("url", "")), **address)

    @pytest.fixture
    def destroy_environment(self):
        async def destroy(backend):
            shutil.rmtree(await backend.working_dir())

        return destroy


@pytest.mark.anyio
@pytest.mark.filterwarnings("ignore:Class-scoped fixture")  # the suite's own, in a deprecated form
class TestLangChain(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self, address, tmp_path_factory):
        type(self).folder = tmp_path_factory.mktemp("sandbox")
        with BroodBackend(self.folder, **address) as backend:
            yield backend

    @property
    def sandbox_root_dir(self):
        return str(self.folder)

    @pytest.fixture(autouse=True)
    def expect_exceptions(self, request):
        if reason := OUTDATED.get(request.node.originalname):
            request.applymarker(
                pytest.mark.xfail(strict=True, raises=AssertionError, reason=reason)
            )
