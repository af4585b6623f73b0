"""Compilation of the declarations that stages refer to: params, artifacts, roles and gates."""

import re
from collections import ChainMap
from typing import Any

from msgspec.structs import replace

from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.artifact_paths import get_forbidden_path_reason, normalize_artifact_path
from gitflow_zoo.spec.compiler.access_checks import check_capabilities
from gitflow_zoo.spec.compiler.referenced_files import ReferencedFileReader
from gitflow_zoo.spec.diagnostics import DiagnosticReport, quote_value
from gitflow_zoo.spec.member_names import is_team_name, normalize_member_name
from gitflow_zoo.spec.model import Artifact, Gate, Param, Role
from gitflow_zoo.spec.params import parse_param_value
from gitflow_zoo.spec.parsing.mapping_types import ParsedSection
from gitflow_zoo.spec.templates.evaluation import has_template_syntax
from gitflow_zoo.spec.templates.references import TemplateReferences, TemplateScope
lazy from gitflow_zoo.spec.compiler.schema_bundler import SchemaBundler

_JINJA_TAG_PATTERN = re.compile(r"\{\{.*?(?:\}\}|$)|\{%.*?(?:%\}|$)|\{#.*?(?:#\}|$)", re.DOTALL)
_DEFAULT_AGENT_ROUND_COUNT = 3


class SpecDeclarations:
    """Builds and validates a spec's params, artifacts, roles and gates.

    An invalid declaration is still registered, so that references to it do not cause further errors.
    """

    def __init__(
        self, root_section: ParsedSection, file_reader: ReferencedFileReader, report: DiagnosticReport
    ) -> None:
        self.root_section, self.file_reader, self.report = root_section, file_reader, report
        for key in ("artifacts", "roles", "gates"):
            root_section.setdefault(key, {})
        self.template_scope = TemplateScope(self.get_sections("params"), self.get_sections("artifacts"))
        self.path_references: dict[str, tuple[str, ...]] = {}
        self.gate_references: dict[str, TemplateReferences] = {}
        self.used_stage_count = 0
        self.stage_groups: dict[str, list[str]] = {}
        """The stages that each stage with `uses` stands for in a `depends_on`."""
        self.artifacts_with_param_paths: set[str] = set()
        self._artifact_by_path: dict[str, str] = {}
        self.params = {name: self._build_param(name, section) for name, section in self.get_sections("params").items()}
        self.artifacts = {
            name: self._build_artifact(name, section) for name, section in self.get_sections("artifacts").items()
        }
        self.roles = {name: self._build_role(section) for name, section in self.get_sections("roles").items()}
        self.gates: dict[str, Gate] = {}

    def build_gates(self) -> None:
        """Build the spec's own gates, which may name the roles and stages of the specs that it uses."""
        sections = self.get_sections("gates").items()
        self.gates |= {name: self._build_gate(name, section) for name, section in sections if name not in self.gates}

    def get_sections(self, key: str) -> dict[str, ParsedSection]:
        """Return the sections under the top-level `key`, by name."""
        sections: dict[str, ParsedSection] = self.root_section.get(key, {})
        return sections

    def resolve_dependencies(self, section: ParsedSection) -> tuple[str, ...]:
        """Return the stages that the `depends_on` of `section` names."""
        known_names = ChainMap[str, Any](self.get_sections("stages"), self.stage_groups)
        names = section.resolve_references("depends_on", "stage", known_names, self.report)
        return tuple(member for name in names for member in self.stage_groups.get(name, [name]))

    def add_section(self, key: str, name: str, section: ParsedSection) -> None:
        """Add `section`, which is from a used spec, under the top-level `key`, unless that has `name` already."""
        self.root_section[key].setdefault(name, section)

    def adopt_artifact(self, name: str, inner: SpecDeclarations, section: ParsedSection) -> None:
        """Add the artifact `name` of the used spec `inner`."""
        self.artifacts[name], self.path_references[name] = inner.artifacts[name], inner.path_references[name]
        self.artifacts_with_param_paths |= inner.artifacts_with_param_paths & {name}
        self.add_section("artifacts", name, section)
        for template in self.artifacts[name].paths:
            self._register_artifact_path(name, template, section)

    def _reject_keys(self, section: ParsedSection, keys: tuple[str, ...], reason: str) -> None:
        """Report each of `keys` that is set in `section`, unless the section already has errors."""
        for key in () if section.has_errors else section.select_keys(*keys):
            self.report.add_error(section.locate_key(key), f"`{key}` {reason}")

    def _build_param(self, name: str, section: ParsedSection) -> Param:
        param_type = section.get("type", "choice" if "options" in section else "string")
        param = Param(
            type=param_type,
            required="default" not in section,
            **section.select_keys("description", "min", "max", "options"),
        )
        if param_type not in ("integer", "number"):
            self._reject_keys(section, ("min", "max"), "is for numbers; remove it, or set `type` to integer or number")
        if param_type != "choice":
            self._reject_keys(section, ("options",), "is for a choice; remove it, or set `type: choice`")
        if section.has_errors:
            return param
        if param_type == "choice" and not param.options:
            self.report.add_error(section.location, "a choice needs `options`; list its values")
        elif param.min is not None and param.max is not None and param.min > param.max:
            self.report.add_error(section.locate_value("min"), "`min` is greater than `max`; swap them")
        elif section.get("default") is not None:
            try:
                return replace(param, default=parse_param_value(name, param, section["default"]))
            except Refused as error:
                self.report.add_error(section.locate_value("default"), f"invalid default: {error}")
        return param

    def _build_artifact(self, name: str, section: ParsedSection) -> Artifact:
        location = section.locate_value("path")
        if section.get("path") == ():
            self.report.add_error(location, "an artifact needs at least one path; add one")
        templates = tuple(
            dict.fromkeys(self._register_artifact_path(name, path, section) for path in section.get("path", ()))
        )
        references_per_path = [
            self.template_scope.collect_references(template, location, self.report, is_template=True)
            for template in templates
        ]
        self.path_references[name] = tuple(
            artifact for references in references_per_path for artifact in references.artifacts
        )
        if any(references.params for references in references_per_path):
            self.artifacts_with_param_paths.add(name)
        if name in self.path_references[name]:
            self.report.add_error(
                location, f"the path of {quote_value(name)} depends on its own content; name another artifact"
            )
        per_item = any(references.item_variables for references in references_per_path)
        if per_item and not all(references.item_variables for references in references_per_path):
            self.report.add_error(
                location, "if one path names `key` or `item`, all must, or the items would share a file"
            )
        fields = section.select_keys("description", "deliver")
        return Artifact(paths=templates, per_item=per_item, schema=self._load_schema(section), **fields)

    def _register_artifact_path(self, name: str, template: str, section: ParsedSection) -> str:
        """Validate the path `template` of the artifact `name`, record its owner, and return it normalized."""
        template = template.strip()
        sample_path = _JINJA_TAG_PATTERN.sub("x", template)
        reason = get_forbidden_path_reason(sample_path)
        if not template:
            reason = "it is empty"
        elif "\\" in sample_path or template.startswith("~/"):
            reason = "a path starts at the repository's root, and its parts are joined by /"
        if reason:
            self.report.add_error(
                section.locate_value("path"),
                f"{quote_value(template)} is not a valid artifact path: {reason}; choose another path",
            )
            return template
        template = template.removeprefix("./") if has_template_syntax(template) else normalize_artifact_path(template)
        compact_template = _JINJA_TAG_PATTERN.sub(lambda tag: "".join(tag[0].split()), template)
        owner = self._artifact_by_path.setdefault(compact_template.rstrip("/").casefold(), name)
        if owner != name:
            self.report.add_error(
                section.locate_value("path"),
                f"{quote_value(template)} is also the path of {quote_value(owner)}; give each artifact its own path",
            )
        return template

    def _load_schema(self, section: ParsedSection) -> Any:
        schema, location = section.get("schema"), section.locate_value("schema")
        path = self.file_reader.spec_path.name
        if isinstance(schema, str):
            path, schema = schema, self.file_reader.load_json_value(schema, location)
        if schema is None or section.has_errors:
            return None
        return SchemaBundler(self.file_reader, location, self.report).bundle_schema(schema, path)

    def _build_role(self, section: ParsedSection) -> Role:
        section.resolve_references("can_approve", "artifact", self.artifacts, self.report)
        if section.get("kind") == "human":
            self._reject_keys(section, ("capabilities",), "is for agents; remove it")
            return self._build_human_role(section)
        self._reject_keys(section, ("members",), "is for people; add `kind: human`")
        check_capabilities(section, self.report)
        capabilities = section.get("capabilities") or ("file_read", "file_write")
        return Role(kind="agent", capabilities=capabilities, **section.select_keys("description"))

    def _build_human_role(self, section: ParsedSection) -> Role:
        location, names = section.locate_value("members"), section.get("members", ())
        if section.get("members") == ():
            self.report.add_error(
                location, "`members` is empty; list the members, or remove it to allow everyone with push access"
            )
        if any(name.strip().casefold() == "codeowners" for name in names):
            if len(names) > 1:
                self.report.add_error(
                    location, "`codeowners` cannot be combined with other members; add them to the CODEOWNERS file"
                )
            return Role(kind="human", uses_codeowners=True, **section.select_keys("description"))
        members = tuple(dict.fromkeys(map(normalize_member_name, names)))
        for member in members:
            if member.startswith("@") and not is_team_name(member):
                self.report.add_error(
                    location, f"{quote_value(member)} is not a team's name; write @ORGANIZATION/TEAM, as in its URL"
                )
        return Role(kind="human", members=members, **section.select_keys("description"))

    def _check_group_expression(self, section: ParsedSection) -> None:
        location, error_count = section.locate_value("group_by"), len(self.report.diagnostics)
        references = self.template_scope.collect_references(section["group_by"], location, self.report)
        if references.artifacts:
            self.report.add_error(location, "`group_by` cannot read an artifact; put the value in the items instead")
        elif not references.item_variables and len(self.report.diagnostics) == error_count:
            self.report.add_error(location, "`group_by` gives all items one value; name `item` or `key` in it")
        if section.get("per_item"):
            self._reject_keys(section, ("group_by",), "and `per_item` both divide the items among gates; keep one")

    def _build_gate(self, name: str, section: ParsedSection) -> Gate:
        report, stages = self.report, self.get_sections("stages")
        self.gate_references[name] = self.template_scope.collect_references(
            section.get("when"), section.locate_value("when"), report
        )
        if "group_by" in section:
            self._check_group_expression(section)
        approver = section.resolve_reference("approver", "role", self.roles, report)
        resolved_names: dict[str, Any] = {
            "approver": approver,
            "escalate_to": section.resolve_reference("escalate_to", "role", self.roles, report),
            "on_reject": section.resolve_reference("on_reject", "stage", stages, report),
        }
        if section.get("on_deny") not in (None, "fail", "skip") and section["on_deny"] not in stages:
            report.add_unknown_name(
                section.locate_value("on_deny"), "stage or value", section.pop("on_deny"), ["fail", "skip", *stages]
            )
        role = self.roles[approver] if approver else Role(kind="human")
        if role.kind == "agent":
            section.setdefault("max_rounds", _DEFAULT_AGENT_ROUND_COUNT)
        gate = Gate(**section | resolved_names)
        approver_count = 1 if role.kind == "agent" else len(role.members)
        if 0 < approver_count < gate.quorum and not role.teams:
            report.add_error(
                section.locate_value("quorum"),
                f"a quorum of {gate.quorum} is more than the {approver_count} who may approve; lower it",
            )
        if gate.escalate_to and self.roles[gate.escalate_to].uses_codeowners:
            report.add_error(
                section.locate_value("escalate_to"),
                "one vote decides after an escalation, but `codeowners` needs one for each file; "
                "escalate to a role with people or teams",
            )
        if gate.timeout is None:
            self._reject_keys(section, ("on_timeout",), "has no effect without a `timeout`; add one")
        if gate.on_timeout != "escalate":
            self._reject_keys(section, ("escalate_to",), "has no effect without `on_timeout: escalate`; add that")
        elif not gate.escalate_to and not section.has_errors:
            report.add_error(
                section.locate_value("on_timeout"), "escalating needs `escalate_to`; name the role that then decides"
            )
        return gate
