"""Compilation of one stage from its keys and the spec's `defaults`, before dependencies are resolved."""

from typing import Any

from msgspec import Struct

from gitflow_zoo.spec.artifact_paths import WHOLE_TREE_PATH
from gitflow_zoo.spec.compiler.access_checks import check_env_and_secrets
from gitflow_zoo.spec.compiler.declarations import SpecDeclarations
from gitflow_zoo.spec.compiler.foreach_builder import compile_foreach
from gitflow_zoo.spec.diagnostics import DiagnosticReport, quote_value
from gitflow_zoo.spec.model import Loop, Post, Preparation, Stage
from gitflow_zoo.spec.parsing.mapping_types import ParsedSection
from gitflow_zoo.spec.templates.references import NO_REFERENCES, TemplateReferences

_AUTOMATED_KINDS = ("command", "agent")
_NON_GATE_KINDS = (*_AUTOMATED_KINDS, "human")
_APPLICABLE_KINDS_BY_KEY: dict[str, tuple[str, ...]] = {
    "run": ("command",),
    "requires": ("agent",),
    "cache": (*_NON_GATE_KINDS, "gate"),
    "allow_failure": (*_NON_GATE_KINDS, "post"),
    **dict.fromkeys(("uses", "with"), ()),
    **dict.fromkeys(("post", "allow", "max", "target"), ("post",)),
    **dict.fromkeys(("role", "prompt", "prompt_file"), ("agent", "human")),
    **dict.fromkeys(("outputs", "loop", "timeout"), _NON_GATE_KINDS),
    **dict.fromkeys(("retries", "backoff", "idempotent", "once", "checkout", "history"), _AUTOMATED_KINDS),
    **dict.fromkeys(("merge_edits", "env", "secrets", "runs_on", "shards"), _AUTOMATED_KINDS),
    **dict.fromkeys(("sandbox", "network", "mounts", "prepare"), _AUTOMATED_KINDS),
}
_KIND_DESCRIPTIONS = {
    "command": "a `run` stage",
    "agent": "an agent's stage",
    "human": "a person's stage",
    "post": "a `post` stage",
}
_GATE_KIND_DESCRIPTION = "a stage with neither `run` nor `role`, which is only a gate"
_IDEMPOTENT_CAPABILITIES = {"file_read", "file_write", "web_search", "forge_read"}
_PASSTHROUGH_KEYS = (
    *("name", "run", "when", "key", "retries", "backoff", "once", "cache", "allow_failure"),
    *("checkout", "history", "merge_edits", "secrets", "runs_on", "shards", "sandbox", "network", "mounts"),
)


class UnresolvedStage(Struct):
    """A stage whose dependencies, sources and default inputs are not yet resolved."""

    stage: Stage
    """`stage.inputs` holds only the implicit inputs, which the stage reads regardless of its `inputs` key."""
    section: ParsedSection
    depends_on: tuple[str, ...]
    declared_inputs: tuple[str, ...] | None
    """The value of the `inputs` key, or None if the key is absent."""


def build_unresolved_stage(name: str, section: ParsedSection, declarations: SpecDeclarations) -> UnresolvedStage:
    """Validate `section` and build the stage `name` from it. `section` is updated in place with the defaults."""
    report = declarations.report
    defaults = declarations.root_section.get("defaults") or ParsedSection(section.location)
    check_env_and_secrets(section, report)
    kind = _infer_stage_kind(section, defaults, declarations)
    _drop_inapplicable_keys(section, kind, report)
    is_cache_explicit = "cache" in section
    _apply_defaults(name, section, defaults, kind)
    stages = declarations.get_sections("stages")
    outputs = section.resolve_references("outputs", "artifact", declarations.artifacts, report)
    gate = section.resolve_reference("gate", "gate", declarations.gates, report)
    role = section.resolve_reference("role", "role", declarations.roles, report)
    requires = _resolve_required_capabilities(section, role, declarations) if kind == "agent" else ()
    fields = section.select_keys(*_PASSTHROUGH_KEYS)
    fields |= _build_template_fields(name, section, outputs, gate, declarations)
    if fields.get("cache") and (fields.get("once") or "forge_read" in requires):
        fields["cache"] = False
        if is_cache_explicit:
            cause = "runs `once`" if fields.get("once") else "has forge_read, whose results change between runs"
            report.add_error(section.locate_key("cache"), f"this stage {cause}, so it cannot be cached; remove `cache`")
    has_retries = section.get("retries", 0) > 0
    idempotent_by_default = has_retries or (kind == "agent" and _IDEMPOTENT_CAPABILITIES.issuperset(requires))
    stage = Stage(
        kind=kind,
        role=role,
        post=Post(type=section["post"], **section.select_keys("allow", "max", "target")) if kind == "post" else None,
        requires=requires,
        outputs=outputs,
        gate=gate,
        timeout=section.get("timeout", 1800.0 if kind in _AUTOMATED_KINDS else None),
        on_failure=section.resolve_reference("on_failure", "stage", stages, report),
        idempotent=not section.get("once") and section.get("idempotent", idempotent_by_default),
        env=dict(section.get("env", {})),
        prepare=Preparation(**prepare) if (prepare := section.get("prepare")) and not prepare.has_errors else None,
        **fields,
    )
    depends_on = declarations.resolve_dependencies(section)
    declared_inputs = None
    if "inputs" in section:
        declared_inputs = section.resolve_references("inputs", "artifact", declarations.artifacts, report)
    if not section.has_errors:
        _check_kind_requirements(stage, section, report)
        _check_repetition_keys(stage, section, report)
        if gate and declarations.gates[gate].group_by and stage.foreach is None:
            report.add_error(
                section.locate_value("gate"),
                f"the gate {quote_value(gate)} has `group_by`, but {quote_value(name)} has no items; "
                "add `foreach`, or use another gate",
            )
    return UnresolvedStage(stage, section, depends_on, declared_inputs)


def _infer_stage_kind(section: ParsedSection, defaults: ParsedSection, declarations: SpecDeclarations) -> Any:
    """Return the stage's `kind`, based on `run` and `role` in `section`, or else in `defaults`."""
    if "post" in section:
        return "post"
    executor_section = section
    has_prompt = "prompt" in section or "prompt_file" in section
    if "run" not in section and "role" not in section:
        if section.get("gate") and not has_prompt and "outputs" not in section:
            return "gate"
        executor_section = defaults
        if has_prompt and "role" not in defaults:
            return "gate"
    if "run" in executor_section and (executor_section is section or not has_prompt):
        return "command"
    if "role" not in executor_section:
        return "gate"
    role = executor_section["role"]
    if role not in declarations.roles or declarations.get_sections("roles")[role].has_errors:
        section.has_errors = True
        return "agent"
    return declarations.roles[role].kind


def _is_key_applicable(key: str, kind: str) -> bool:
    return key not in _APPLICABLE_KINDS_BY_KEY or kind in _APPLICABLE_KINDS_BY_KEY[key]


def _drop_inapplicable_keys(section: ParsedSection, kind: str, report: DiagnosticReport) -> None:
    """Remove and report the keys of `section` that do not apply to a stage of `kind`."""
    inapplicable_keys = [key for key in section if not _is_key_applicable(key, kind) and section[key] is not None]
    for key in inapplicable_keys:
        if not section.has_errors:
            remedy = "remove it, or add `run` or `role`" if kind == "gate" else "remove it"
            report.add_error(
                section.locate_key(key),
                f"`{key}` does not apply to {_KIND_DESCRIPTIONS.get(kind, _GATE_KIND_DESCRIPTION)}; {remedy}",
            )
        del section[key]
    section.has_errors |= bool(inapplicable_keys)


def _apply_defaults(name: str, section: ParsedSection, defaults: ParsedSection, kind: str) -> None:
    """Copy into `section` the keys of `defaults` that it does not set and that apply to it, and merge `env`."""
    if not defaults:
        return
    merged = defaults | section
    is_excluded = {
        "timeout": kind == "human",
        "gate": kind != "gate" and not merged.get("outputs"),
        "on_failure": defaults.get("on_failure") == name,
        "depends_on": name in defaults.get("depends_on", ()),
        "prepare": not merged.get("checkout", True),
        "prompt": "prompt_file" in section,
        "prompt_file": "prompt" in section,
        **dict.fromkeys(("retries", "idempotent"), merged.get("once", False)),
        **dict.fromkeys(("key", "shards"), "foreach" not in merged),
    }
    inherited_keys = [
        key for key in defaults if key not in section and _is_key_applicable(key, kind) and not is_excluded.get(key)
    ]
    if "env" in section and "env" in defaults:
        section["env"] = defaults["env"] | section["env"]
    section.update({key: defaults[key] for key in inherited_keys})
    section.value_nodes = section.value_nodes | {key: defaults.locate_value(key) for key in inherited_keys}
    section.has_errors |= defaults.has_errors


def _resolve_required_capabilities(
    section: ParsedSection, role: str | None, declarations: SpecDeclarations
) -> tuple[str, ...]:
    if role is None or section.has_errors:
        return ()
    role_capabilities = declarations.roles[role].capabilities
    if "requires" not in section:
        return role_capabilities
    return section.resolve_references(
        "requires", f"capability of the role {quote_value(role)}:", role_capabilities, declarations.report
    )


def _build_template_fields(
    name: str, section: ParsedSection, outputs: tuple[str, ...], gate: str | None, declarations: SpecDeclarations
) -> dict[str, Any]:
    """Return the `Stage` fields that hold templates and expressions, and those derived from their references."""
    report = declarations.report
    foreach = compile_foreach(section, declarations)
    prompt, prompt_references = _load_prompt(section, declarations)
    loop = _build_loop(name, section, declarations)
    expressions = {
        "when": section.get("when"),
        "key": section.get("key"),
        "target": section.get("target"),
        "loop": loop.until if loop else None,
    }
    references_by_key = {
        key: declarations.template_scope.collect_references(expression, section.locate_value(key), report)
        for key, expression in expressions.items()
    }
    # The order of the keys determines that of the inputs.
    references_by_key = {"when": references_by_key["when"], "foreach": foreach.references} | references_by_key
    references_by_key["prompt" if "prompt" in section else "prompt_file"] = prompt_references
    references_by_key["gate"] = declarations.gate_references[gate] if gate else NO_REFERENCES
    referenced_artifacts = [artifact for output in outputs for artifact in declarations.path_references[output]]
    inputs = [
        *referenced_artifacts,
        *(artifact for artifact in outputs if WHOLE_TREE_PATH in declarations.artifacts[artifact].paths),
    ]
    for key, references in references_by_key.items():
        referenced_artifacts += references.artifacts
        inputs += [
            artifact for artifact in references.artifacts if key not in ("loop", "gate") or artifact not in outputs
        ]
        item_variables = references.item_variables
        if item_variables and "foreach" not in section.value_nodes:
            report.add_error(
                section.locate_value(key),
                f"`{item_variables[0]}` exists only in a stage with `foreach`; add one to {quote_value(name)}",
            )
        elif (key == "foreach" and item_variables) or (key == "key" and "key" in item_variables):
            report.add_error(
                section.locate_value(key), f"`{item_variables[-1]}` does not exist yet in `{key}`; remove it"
            )
    return {
        "prompt": prompt,
        "prompt_lists_files": prompt_references.lists_files,
        "foreach": foreach.expression,
        "foreach_dimensions": foreach.dimensions,
        "loop": loop,
        "inputs": tuple(dict.fromkeys(inputs)),
        "referenced_artifacts": tuple(dict.fromkeys(referenced_artifacts)),
        "when_per_item": bool(references_by_key["when"].item_variables),
        "foreach_artifacts": foreach.references.artifacts,
        "foreach_params": foreach.references.params,
    }


def _load_prompt(section: ParsedSection, declarations: SpecDeclarations) -> tuple[str, TemplateReferences]:
    if "prompt_file" not in section:
        prompt = section.get("prompt", "")
        location = section.locate_value("prompt")
        references = declarations.template_scope.collect_references(
            prompt, location, declarations.report, is_template=True
        )
        return prompt, references
    if "prompt" in section:
        declarations.report.add_error(
            section.locate_key("prompt_file"), "a stage has `prompt` or `prompt_file`, not both; keep one"
        )
    text = declarations.file_reader.load_text(section["prompt_file"], section.locate_value("prompt_file"))
    section.has_errors |= text is None
    file_report = declarations.file_reader.create_file_report(section["prompt_file"])
    return text or "", declarations.template_scope.collect_references(text, None, file_report, is_template=True)


def _build_loop(name: str, section: ParsedSection, declarations: SpecDeclarations) -> Loop | None:
    loop_section = section.get("loop")
    if loop_section is None or loop_section.has_errors:
        return None
    target = loop_section.resolve_reference("to", "stage", declarations.get_sections("stages"), declarations.report)
    return Loop(**loop_section | {"to": target or name})


def _check_kind_requirements(stage: Stage, section: ParsedSection, report: DiagnosticReport) -> None:
    if stage.kind == "gate" and not stage.gate:
        report.add_error(
            section.location, "this stage does nothing; give it `run`, a `role` with a `prompt`, or a `gate`"
        )
    if stage.kind == "command" and not stage.run.strip():
        report.add_error(section.locate_value("run"), "`run` is empty; write a command")
    if stage.prepare and not stage.checkout:
        report.add_error(section.locate_key("prepare"), "`prepare` runs on the base's files; remove `checkout: false`")
    if stage.kind == "agent" and not stage.prompt.strip():
        report.add_error(section.location, "an agent's stage needs a prompt; add `prompt` or `prompt_file`")
    if stage.kind == "agent" and stage.outputs and "file_write" not in stage.requires:
        report.add_error(
            section.locate_value("outputs"),
            "an agent needs file_write for its outputs; add it to the role and to any `requires`",
        )
    if stage.kind == "human" and not stage.outputs:
        report.add_error(
            section.location, "a person's stage needs `outputs` to submit; for a decision alone, use a gate"
        )
    elif stage.kind != "gate" and stage.gate and not stage.outputs:
        message = "a gate reviews outputs, but this stage has none; add them, or gate an earlier stage"
        report.add_error(section.locate_value("gate"), message)


def _check_repetition_keys(stage: Stage, section: ParsedSection, report: DiagnosticReport) -> None:
    for key in () if stage.foreach is not None else section.select_keys("key", "shards"):
        report.add_error(section.locate_key(key), f"`{key}` is for the items of a `foreach`; add one, or remove it")
    for key in ("retries", "idempotent", "loop") if stage.once else ():
        if section.get(key):
            report.add_error(
                section.locate_key(key), f"`{key}` would repeat a stage that runs `once`; remove one of them"
            )
    if stage.loop and stage.loop.until is None and stage.kind != "command":
        report.add_error(section.locate_value("loop"), "only a command can loop until it succeeds; add `until`")
