"""The files that a person starts from in a human stage."""

from typing import Any

import msgspec

from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import ArtifactMap, flatten_artifacts
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.input_resolver import get_input_versions
from gitflow_zoo.engine.tasks.job_builder import JobBuilder, select_drafts
from gitflow_zoo.spec.templates.evaluation import render_template


def build_human_task_template(job_builder: JobBuilder, task: Task, round: int) -> tuple[ArtifactMap, str]:
    """Return the template files and the rendered prompt for `task`, which belongs to a human stage."""
    context, input_resolver = job_builder.context, job_builder.input_resolver
    stage, inputs = context.state.get_stage(task), input_resolver.resolve_inputs(task)
    variables = input_resolver.build_variables(task, inputs, round)
    input_versions, output_paths = get_input_versions(inputs), job_builder.resolve_output_paths(task, variables)
    entries = input_resolver.resolve_item_files(task) | flatten_artifacts(input_versions)
    entries |= select_drafts(task, input_versions, output_paths)
    template_files = {
        name: {path: entries.get(path) or _create_template_entry(context, name, path) for path in paths}
        for name, paths in output_paths.items()
    }
    return template_files, context.secret_filter.mask_text(render_template(stage.prompt, variables))


def _create_template_entry(context: RunContext, artifact_name: str, path: str) -> str:
    """Store a placeholder for `path`: a directory with `.gitkeep`, an empty file or a JSON skeleton."""
    trees = context.trees
    if path.endswith("/"):
        return trees.edit_tree("", {".gitkeep": trees.write_blob(b"")})
    schema = context.state.workflow.artifacts[artifact_name].schema
    if schema is None and not path.lower().endswith(".json"):
        return trees.write_blob(b"")
    placeholder = _build_schema_placeholder(schema or {})
    return trees.write_blob(msgspec.json.format(msgspec.json.encode(placeholder)) + b"\n")


def _build_schema_placeholder(schema: Any) -> Any:
    """Return a value with the structure that `schema` describes, for a person to fill in."""
    if not isinstance(schema, dict):
        return None
    for key in ("default", "const"):
        if key in schema:
            return schema[key]
    schema_type = schema.get("type", "object" if "properties" in schema or not schema else None)
    if schema_type == "object":
        placeholders = {
            name: _build_schema_placeholder(subschema) for name, subschema in schema.get("properties", {}).items()
        }
        # An optional property that is left as null would make the file invalid.
        return {
            name: placeholder
            for name, placeholder in placeholders.items()
            if placeholder is not None or name in schema.get("required", ())
        }
    if schema_type == "array":
        return [_build_schema_placeholder(schema["items"])] if "items" in schema else []
    return "" if schema_type == "string" else None
