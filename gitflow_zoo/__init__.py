"""Multi-stage AI workflows on nothing but a Git repository. docs/api.md documents these names."""

lazy from gitflow_zoo.api import Zoo
lazy from gitflow_zoo.core.state.run_state import State
lazy from gitflow_zoo.core.values import Note
lazy from gitflow_zoo.engine.listener import Listener
lazy from gitflow_zoo.errors import Refused, ZooError
lazy from gitflow_zoo.spec.model import Workflow

__all__ = ["Listener", "Note", "Refused", "State", "Workflow", "Zoo", "ZooError"]
