"""Fixtures that load a spec from text."""

import pytest

from gitflow_zoo.spec.diagnostics import SpecError
from gitflow_zoo.spec.loader import load_spec


@pytest.fixture
def spec_loader(tmp_path):
    """A function that writes text or bytes to s.yml and returns the loaded `Workflow`."""

    def load_workflow(text):
        path = tmp_path / "s.yml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_spec(path, display_path="s.yml").workflow

    return load_workflow


@pytest.fixture
def spec_error_reader(spec_loader):
    """A function that loads an invalid spec and returns the message of its `SpecError`."""

    def read_error_message(text):
        with pytest.raises(SpecError) as exception_info:
            spec_loader(text)
        return str(exception_info.value)

    return read_error_message
