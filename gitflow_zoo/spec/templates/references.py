"""Static analysis of the variables that a template or an expression references."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct
lazy from jinja2 import TemplateSyntaxError, meta, nodes

from gitflow_zoo.spec.diagnostics import DiagnosticReport, quote_value
from gitflow_zoo.spec.parsing.decoding import ContentError
from gitflow_zoo.spec.parsing.yaml_document import YamlNode
from gitflow_zoo.spec.templates.evaluation import (
    FILES_FUNCTION,
    TEMPLATE_VARIABLES,
    has_template_syntax,
    parse_list_literal,
    split_simple_lookups,
)
lazy from gitflow_zoo.spec.templates.jinja_environment import JINJA_GLOBALS, parse_jinja_source

# The variable's name, the member that is accessed (None if it is not a constant), and the line number.
_VariableReference = tuple[str, str | None, int]
_PREVIOUS_ARTIFACTS = "previous_run.artifacts"
"""Counts as a variable, so that its members are checked."""


class TemplateReferences(Struct, frozen=True):
    """The artifacts, params and item variables that a template or an expression references."""

    artifacts: tuple[str, ...] = ()
    params: tuple[str, ...] = ()
    item_variables: tuple[str, ...] = ()
    """The subset of `item` and `key` that is referenced."""
    lists_files: bool = False
    """Whether it calls `files`."""
    reads_previous_run: bool = False


NO_REFERENCES = TemplateReferences()


def merge_references(references: Sequence[TemplateReferences]) -> TemplateReferences:
    return TemplateReferences(
        tuple(dict.fromkeys(name for reference in references for name in reference.artifacts)),
        tuple(dict.fromkeys(name for reference in references for name in reference.params)),
        tuple(dict.fromkeys(name for reference in references for name in reference.item_variables)),
        any(reference.lists_files for reference in references),
        any(reference.reads_previous_run for reference in references),
    )


class TemplateScope:
    """Validates template references against the params and artifacts that one spec declares."""

    def __init__(self, params: Collection[str], artifacts: Collection[str]) -> None:
        self.has_previous_run_reference = False
        self._members_by_variable = {
            "params": params,
            "artifacts": artifacts,
            "run": ("id", "date", "event", "issue", "pull"),
            "previous_run": ("id", "artifacts"),
            _PREVIOUS_ARTIFACTS: artifacts,
        }

    def collect_references(
        self, source: str | None, location: YamlNode | None, report: DiagnosticReport, *, is_template: bool = False
    ) -> TemplateReferences:
        """Return the valid references in `source`, and add its errors to `report`.

        Errors are reported at `location` or, if that is None, at their line in `source`.
        """
        if source is None or _is_literal(source, is_template):
            return NO_REFERENCES
        try:
            references = _extract_references(source, is_template)
        except ContentError as error:
            report.add_error(location or YamlNode("", error.line, 1), str(error))
            return NO_REFERENCES
        used_members: dict[str, dict[str, None]] = defaultdict(dict)
        for name, member, line in references:
            if name == FILES_FUNCTION or self._check_reference(name, member, location or YamlNode("", line, 1), report):
                members = [member] if member else self._members_by_variable.get(name, [name])
                used_members[name].update(dict.fromkeys(members))
        item_variables = tuple(name for name in ("item", "key") if used_members[name])
        artifacts, params = tuple(used_members["artifacts"]), tuple(used_members["params"])
        reads_previous_run = "previous_run" in used_members or _PREVIOUS_ARTIFACTS in used_members
        self.has_previous_run_reference |= reads_previous_run
        return TemplateReferences(artifacts, params, item_variables, FILES_FUNCTION in used_members, reads_previous_run)

    def _check_reference(self, name: str, member: str | None, location: YamlNode, report: DiagnosticReport) -> bool:
        """Return True if the variable `name` and its `member` are valid. Otherwise report an error."""
        if name not in (*TEMPLATE_VARIABLES, _PREVIOUS_ARTIFACTS):
            owner = next((owner for owner, members in self._members_by_variable.items() if name in members), None)
            if owner:
                report.add_error(location, f"unknown name {quote_value(name)}; did you mean '{owner}.{name}'?")
            elif name == "files":
                report.add_error(location, "`files` is a function; call it, as in files('docs/**/*.md')")
            else:
                report.add_unknown_name(location, "name", name, (*TEMPLATE_VARIABLES, "none", "true", "false"))
        elif (name, member) in (("artifacts", None), ("previous_run", "artifacts")):
            prefix = _PREVIOUS_ARTIFACTS if member else name
            report.add_error(location, f"a stage reads only the artifacts that it names; write {prefix}.NAME")
        elif member is None or name not in self._members_by_variable or member in self._members_by_variable[name]:
            return True
        elif hyphenated_member := self._find_hyphenated_member(name, member, report):
            report.add_error(location, f"- subtracts in an expression; write {name}['{hyphenated_member}']")
        else:
            noun = f"{name} field" if name.endswith("run") else name.rpartition(".")[2][:-1]
            report.add_unknown_name(location, noun, member, self._members_by_variable[name])
        return False

    def _find_hyphenated_member(self, name: str, member: str, report: DiagnosticReport) -> str | None:
        if len(report.diagnostics) > 100:
            return None
        members = self._members_by_variable[name]
        return next((candidate for candidate in members if candidate.startswith(f"{member}-")), None)


def list_variable_members(source: str, *, is_template: bool) -> list[tuple[str, str | None]]:
    """Return the variable and the member of each reference in the valid `source`."""
    references = () if _is_literal(source, is_template) else _extract_references(source, is_template)
    return [(name.partition(".")[0], member) for name, member, _ in references]


def _is_literal(source: str, is_template: bool) -> bool:
    return not has_template_syntax(source) if is_template else parse_list_literal(source) is not None


@lru_cache(maxsize=4096)
def _extract_references(source: str, is_template: bool) -> tuple[_VariableReference, ...]:
    parts = split_simple_lookups(source, is_template)
    if parts is None:
        return tuple(_extract_references_from_ast(source, is_template))
    line = 1
    references = []
    for text, dotted_name in zip(parts[::2], parts[1::2], strict=False):
        line += text.count("\n")
        name, *members = dotted_name.split(".")
        if [name, *members[:1]] == _PREVIOUS_ARTIFACTS.split(".") and members[1:]:
            name, members = _PREVIOUS_ARTIFACTS, members[1:]
        references.append((name, members[0] if members else None, line))
    return tuple(references)


def _extract_references_from_ast(source: str, is_template: bool) -> Iterator[_VariableReference]:
    tree = parse_jinja_source(source, is_template=is_template)
    free_names = _find_free_variables(tree) if is_template else None
    stack: list[tuple[nodes.Node, Any]] = [(tree, None)]
    while stack:
        node, member = stack.pop()
        match node:
            case nodes.Name(ctx="load", name=name) if name not in JINJA_GLOBALS and (
                free_names is None or name in free_names
            ):
                yield name, None if member is None else str(member), node.lineno
            case (
                nodes.Getattr(node=nodes.Name(name="previous_run"), attr="artifacts")
                | nodes.Getitem(node=nodes.Name(name="previous_run"), arg=nodes.Const(value="artifacts"))
            ) if member is not None and (free_names is None or "previous_run" in free_names):
                yield _PREVIOUS_ARTIFACTS, str(member), node.lineno
            case nodes.Call(node=nodes.Name(name="files")):
                yield FILES_FUNCTION, None, node.lineno
                stack += [(argument, None) for argument in node.args]
            case nodes.Call(node=nodes.Getattr() as method):
                key_argument = node.args[0] if node.args and method.attr == "get" else None
                stack += [(argument, None) for argument in (*node.args, *node.kwargs)]
                stack.append((method.node, key_argument.value if isinstance(key_argument, nodes.Const) else None))
            case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=key)):
                stack.append((node.node, key))
            case _:
                stack += [(child, None) for child in reversed(list(node.iter_child_nodes()))]


def _find_free_variables(tree: nodes.Template) -> set[str] | None:
    """Return the variables that `tree` reads from the context, or None if it binds no variables of its own."""
    bound_variables = {node.name for node in tree.find_all(nodes.Name) if node.ctx != "load"}
    if not bound_variables:
        return None
    try:
        free_variables = meta.find_undeclared_variables(tree)
    except TemplateSyntaxError as error:
        raise ContentError(f"bad syntax: {error.message}", error.lineno) from None
    except RecursionError:
        raise ContentError("it is nested too deeply; simplify it", 1) from None
    # Jinja reports a variable that is assigned in the branches of an `if` as undeclared.
    return free_variables - (bound_variables - set(TEMPLATE_VARIABLES))
