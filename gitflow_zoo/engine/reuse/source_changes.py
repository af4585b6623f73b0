"""Describing to an agent how its task differs from the one whose result it starts from."""

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.values import ArtifactMap, ArtifactVersion, flatten_artifacts
from gitflow_zoo.engine.artifact_diff import diff_artifact_versions
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.execution.job import SourceChanges


def read_source_changes(context: RunContext, event: ev.ResultImported, inputs: ArtifactMap) -> SourceChanges:
    """Compare the draft in `event` with the recorded `inputs`. It reads no state, so a worker thread may call it."""
    input_diffs = (
        diff_artifact_versions(context, _expand_version(event.source_inputs.get(name)), _expand_version(version))
        for name, version in inputs.items()
        if name not in event.outputs and version != event.source_inputs.get(name)
    )
    versions = flatten_artifacts(event.generated_outputs), flatten_artifacts(event.outputs)
    return SourceChanges("".join(input_diffs), diff_artifact_versions(context, *versions) if versions[0] else "")


def _expand_version(version: ArtifactVersion | None) -> ArtifactVersion:
    return {"./" if path == "*" else path: entry for path, entry in (version or {}).items()}
