"""Static analysis of whether a template or an expression would read a field of `run.event`, `run.issue` or `run.pull`
while that is none."""

import re
from collections.abc import Collection

lazy from jinja2 import nodes

lazy from gitflow_zoo.spec.templates.jinja_environment import parse_jinja_source

OPTIONAL_RUN_FIELDS = ("event", "issue", "pull")
_REFERENCE_PATTERN = r"""\brun\s*(?:\.|\[\s*['"])\s*(?:event|issue|pull)\b"""


class NoneGuardAnalyzer:
    """Follows the branches that can be taken in a run whose `absent_fields` are none, and whose others are set."""

    def __init__(self, absent_fields: Collection[str]) -> None:
        self._absent_fields = absent_fields

    def find_unguarded_field(self, source: str | None, is_template: bool) -> str | None:
        """Return the first absent field that `source` dereferences, or None."""
        if not (source and re.search(_REFERENCE_PATTERN, source)):
            return None
        return self._visit_node(parse_jinja_source(source, is_template=is_template))

    def is_guard(self, condition: str | None) -> bool:
        """Return True if the expression `condition` prevents the evaluation of what depends on it."""
        if not (condition and re.search(_REFERENCE_PATTERN, condition)):
            return False
        assignment = parse_jinja_source(condition, is_template=False).body[0]
        assert isinstance(assignment, nodes.Assign)
        return not self._can_evaluate_to(assignment.node, True)

    def _visit_node(self, node: nodes.Node) -> str | None:
        children = list(node.iter_child_nodes())
        match node:
            case nodes.Filter(name="default" | "d") | nodes.Test(name="defined" | "undefined") if (
                node.node and self._get_dereferenced_field(node.node)
            ):
                children = children[1:]
            case nodes.Getattr() | nodes.Getitem() if field := self._get_dereferenced_field(node):
                return field
            case nodes.And() | nodes.Or() if not self._can_evaluate_to(node.left, isinstance(node, nodes.And)):
                children = [node.left]
            case nodes.CondExpr():
                branches = ((node.expr1, True), (node.expr2, False))
                children = [node.test]
                children += [child for child, value in branches if child and self._can_evaluate_to(node.test, value)]
            case nodes.If():
                children = self._list_reachable_children(node)
        return next(filter(None, map(self._visit_node, children)), None)

    def _list_reachable_children(self, statement: nodes.If) -> list[nodes.Node]:
        children: list[nodes.Node] = []
        for branch in (statement, *statement.elif_):
            children += [branch.test, *(branch.body if self._can_evaluate_to(branch.test, True) else ())]
            if not self._can_evaluate_to(branch.test, False):
                return children
        return [*children, *statement.else_]

    def _can_evaluate_to(self, node: nodes.Node, truth_value: bool) -> bool:
        match node:
            case nodes.Not():
                return self._can_evaluate_to(node.node, not truth_value)
            case nodes.And() | nodes.Or():
                combine = all if isinstance(node, nodes.And) == truth_value else any
                return combine(self._can_evaluate_to(operand, truth_value) for operand in (node.left, node.right))
            case nodes.Test(name="none") if field := _get_run_field(node.node):
                return (field in self._absent_fields) == truth_value
            case nodes.Compare(ops=[nodes.Operand(op="eq" | "ne" as operator, expr=nodes.Const(value=None))]) if (
                field := _get_run_field(node.expr)
            ):
                return ((field in self._absent_fields) == (operator == "eq")) == truth_value
            case nodes.Test(name="defined" | "undefined") if self._get_dereferenced_field(node.node):
                return (node.name == "undefined") == truth_value
            case nodes.Filter(name="default" | "d", args=[] | [nodes.Const(value=None | "" | False)]) if (
                node.node and self._get_dereferenced_field(node.node)
            ):
                return not truth_value
            case nodes.Compare(expr=nodes.Getattr(attr="type") as operand) if _get_run_field(operand.node) == "event":
                # The author has chosen the branch by the event, and is assumed to know what that supplies.
                return False
        field = _get_run_field(node)
        return field is None or (field not in self._absent_fields) == truth_value

    def _get_dereferenced_field(self, node: nodes.Node) -> str | None:
        return self._get_absent_field(node.node) if isinstance(node, nodes.Getattr | nodes.Getitem) else None

    def _get_absent_field(self, node: nodes.Node) -> str | None:
        if isinstance(node, nodes.Or):
            return self._get_absent_field(node.left) and self._get_absent_field(node.right)
        return field if (field := _get_run_field(node)) in self._absent_fields else None


def _get_run_field(node: nodes.Node) -> str | None:
    """Return the optional field of `run` that `node` is exactly, or None."""
    match node:
        case (
            nodes.Getattr(node=nodes.Name(name="run"), attr=field)
            | nodes.Getitem(node=nodes.Name(name="run"), arg=nodes.Const(value=field))
        ) if field in OPTIONAL_RUN_FIELDS:
            return str(field)
    return None
