"""A Jinja sandbox restricted to plain data. Templates can access keys and items, but no Python attributes."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateError, TemplateSyntaxError, Undefined, nodes, pass_context
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import SandboxedEnvironment, safe_range
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec.diagnostics import format_name_suggestion, quote_value, truncate_middle
from gitflow_zoo.spec.parsing.decoding import ContentError
from gitflow_zoo.spec.templates import filters
from gitflow_zoo.spec.templates.evaluation import FILES_FUNCTION
from gitflow_zoo.spec.templates.filters import CURRENT_LIMITER
from gitflow_zoo.spec.templates.resource_limiter import LIST_ITEM_BYTES, ResourceLimiter, describe_value_type
lazy from gitflow_zoo.spec.file_patterns import describe_invalid_pattern

JINJA_GLOBALS: dict[str, Any] = {"range": safe_range, "namespace": Namespace}
_LOOP_ATTRIBUTES = ("index", "index0", "revindex", "revindex0", "first", "last", "length", "previtem", "nextitem")
_ALLOWED_STATEMENTS = (
    nodes.Output,
    nodes.For,
    nodes.If,
    nodes.Assign,
    nodes.AssignBlock,
    nodes.With,
    nodes.FilterBlock,
)
_RESULT_VARIABLE = "result"


class _DataOnlyEnvironment(SandboxedEnvironment):
    intercepted_binops = frozenset(filters.INTERCEPTED_OPERATORS)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        return filters.apply_binary_operator(operator, left, right)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, Undefined):
            return obj._fail_with_undefined_error()
        if (isinstance(obj, Namespace) and not argument.startswith("_")) or (
            isinstance(obj, LoopContext) and argument in _LOOP_ATTRIBUTES
        ):
            return super().getattr(obj, argument)
        try:
            return obj[argument]
        except TypeError, LookupError:
            quoted_key = quote_value(filters.format_template_value(argument))
            keys_hint = ""
            if isinstance(obj, dict) and obj:
                keys_hint = f" (it has {quote_value(', '.join(map(str, list(obj)[:12])))})"
            return self.undefined(
                f"{quoted_key} is undefined in {describe_value_type(obj)}{keys_hint}; correct it, or add `| default(…)`"
            )

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)


def _iterate_with_limits(values: Iterable[Any], iteration_bytes: int) -> Iterator[Any]:
    if values is None:
        raise TaskError("`for` needs a list, but got none; test for it with `is none` first")
    limiter = CURRENT_LIMITER.get()
    for value in values:
        limiter.record_allocation(iteration_bytes)
        yield value


@pass_context
def _list_files(context: Context, *arguments: Any) -> list[str]:
    """Implement `files(…)`. Each of `arguments` is a pattern or a list of patterns."""
    limiter = CURRENT_LIMITER.get()
    values = limiter.copy_as_json(arguments)
    patterns = tuple(pattern for value in values for pattern in (value if isinstance(value, list) else [value]))
    if reason := next(filter(None, map(describe_invalid_pattern, patterns)), None):
        raise TaskError(reason)
    if FILES_FUNCTION not in context:
        raise TaskError("`files` is not available here; use it in a stage")
    paths: list[str] = context[FILES_FUNCTION](patterns)
    limiter.record_allocation(LIST_ITEM_BYTES * len(paths))
    return paths


# These names are not valid identifiers, so only `_ResourceLimitTransformer` can insert calls to them.
_INTERNAL_FILTERS: dict[str, Any] = {
    "@iterate": _iterate_with_limits,
    "@track_size": filters.track_value_size,
    "@copy": lambda value: type(value)(CURRENT_LIMITER.get().copy_as_json(value)),
    "@print": filters.format_template_value,
    "@method": filters.call_allowed_method,
    "@files": _list_files,
}
JINJA_ENVIRONMENT = _DataOnlyEnvironment(undefined=StrictUndefined, keep_trailing_newline=True, optimized=False)
JINJA_ENVIRONMENT.globals = dict(JINJA_GLOBALS)
JINJA_ENVIRONMENT.filters = {**filters.ALLOWED_FILTERS, **_INTERNAL_FILTERS}
JINJA_ENVIRONMENT.tests = {**filters.ALLOWED_TESTS}


def _wrap_in_filter(name: str, node: nodes.Node, *args: Any) -> nodes.Filter:
    return nodes.Filter(node, name, [nodes.Const(arg) for arg in args], [], None, None, lineno=node.lineno)


class _ResourceLimitTransformer(NodeTransformer):
    """Wraps in internal filters the operations that would otherwise bypass the `ResourceLimiter`."""

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        node = self.generic_visit(node)
        match node:
            case nodes.For():
                iteration_bytes = sum(
                    len(child.data) if isinstance(child, nodes.TemplateData) else 8
                    for child in node.find_all(nodes.Node)
                )
                node.iter = _wrap_in_filter("@iterate", node.iter, iteration_bytes)
            case nodes.Output() | nodes.Concat():
                node.nodes = [
                    child if isinstance(child, nodes.TemplateData) else _wrap_in_filter("@print", child)
                    for child in node.nodes
                ]
            case nodes.List() | nodes.Dict() | nodes.Tuple(ctx="load"):
                return _wrap_in_filter("@copy", node)
            case nodes.Compare() | nodes.Getitem(arg=nodes.Slice()):
                return _wrap_in_filter("@track_size", node)
            case nodes.Call(node=nodes.Name(name="files")):
                call = _wrap_in_filter("@files", node.args[0])
                call.args += node.args[1:]
                return call
            case nodes.Call(node=nodes.Getattr() as method):
                call = _wrap_in_filter("@method", method.node, method.attr)
                call.args += node.args
                call.kwargs = node.kwargs  # type: ignore[assignment]
                return call
        return node


def parse_jinja_source(source: str, *, is_template: bool) -> nodes.Template:
    """Return the AST of a template or an expression. Raise `ContentError` for invalid or unsupported syntax."""
    try:
        tree = JINJA_ENVIRONMENT.parse(source) if is_template else _parse_expression(source)
        for node in tree.find_all(nodes.Node):
            if reason := _describe_unsupported_node(node):
                raise ContentError(reason, node.lineno or 1)
    except TemplateSyntaxError as error:
        remedy = "correct it, or put literal braces between {% raw %} and {% endraw %}" if is_template else "correct it"
        raise ContentError(
            f"bad syntax: {truncate_middle(str(error.message), 300).rstrip('.')}; {remedy}", error.lineno
        ) from None
    except RecursionError:
        raise ContentError("it is nested too deeply; simplify it", 1) from None
    except ContentError:
        raise
    except ValueError, SyntaxError:
        raise ContentError("a number literal cannot be parsed; write it with fewer digits, using only 0-9", 1) from None
    return tree


def _parse_expression(source: str) -> nodes.Template:
    """Parse the expression `source` into a template that assigns its value to `_RESULT_VARIABLE`."""
    if source.lstrip().startswith(("{{", "${{")):
        raise ContentError("an expression takes no braces; remove the {{ }} around it", 1)
    parser = Parser(JINJA_ENVIRONMENT, source, state="variable")
    value = parser.parse_expression()
    if not parser.stream.eos:
        parser.fail(f"unexpected {quote_value(str(parser.stream.current.value))} after the expression")
    return nodes.Template([nodes.Assign(nodes.Name(_RESULT_VARIABLE, "store"), value, lineno=1)], lineno=1)


def _describe_unsupported_node(node: nodes.Node) -> str | None:
    match node:
        case nodes.Filter(name=name) if name not in filters.ALLOWED_FILTERS:
            return f"unknown filter {quote_value(name)}; {format_name_suggestion(name, filters.ALLOWED_FILTERS)}"
        case nodes.Test(name=name) if name not in filters.ALLOWED_TESTS:
            return f"unknown test {quote_value(name)}; {format_name_suggestion(name, filters.ALLOWED_TESTS)}"
        case nodes.Call(node=nodes.Getattr(attr=name)) if name not in filters.ALLOWED_METHODS:
            return f"unknown method {quote_value(name)}; {format_name_suggestion(name, filters.ALLOWED_METHODS)}"
        case nodes.Call() | nodes.Filter() | nodes.Test() if node.dyn_args or node.dyn_kwargs:
            return "* and ** cannot spread arguments; write each one out"
        case nodes.Call(node=nodes.Name(name="files")) if node.kwargs or not node.args:
            return "`files` takes one or more patterns, without names; write files('docs/**/*.md')"
        case nodes.Call(node=nodes.Name(name="files")):
            patterns = (argument.value for argument in node.args if isinstance(argument, nodes.Const))
            return next(filter(None, map(describe_invalid_pattern, patterns)), None)
        case nodes.Stmt() if not isinstance(node, _ALLOWED_STATEMENTS) or getattr(node, "recursive", False):
            return "a template cannot include, import, recurse, or define macros or blocks; use if, for, set and with"
    return None


@lru_cache(maxsize=4096)
def _compile_source(source: str, is_template: bool) -> Template:
    tree = _ResourceLimitTransformer().visit(parse_jinja_source(source, is_template=is_template))
    return JINJA_ENVIRONMENT.from_string(tree.set_environment(JINJA_ENVIRONMENT))


@contextmanager
def _enforce_limits() -> Iterator[ResourceLimiter]:
    """Install a new `ResourceLimiter` for the block, and convert evaluation errors to `TaskError`."""
    limiter = ResourceLimiter()
    token = CURRENT_LIMITER.set(limiter)
    try:
        yield limiter
    except RecursionError, SyntaxError, MemoryError:
        raise TaskError("it is nested too deeply or too large; simplify it") from None
    except (
        TemplateError,
        ArithmeticError,
        AssertionError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        raise TaskError(truncate_middle(str(error), 300)) from None
    finally:
        CURRENT_LIMITER.reset(token)


def render_jinja_template(source: str, variables: Mapping[str, Any]) -> str:
    with _enforce_limits():
        return _compile_source(source, True).render(variables)


def evaluate_jinja_expression(source: str, variables: Mapping[str, Any]) -> Any:
    with _enforce_limits() as limiter:
        module = _compile_source(source, False).make_module(dict(variables))
        return limiter.copy_as_json(getattr(module, _RESULT_VARIABLE))
