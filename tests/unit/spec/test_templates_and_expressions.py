"""Tests template rendering, expression evaluation, and their sandbox and resource limits."""

import pytest

from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec.templates import resource_limiter
from gitflow_zoo.spec.templates.evaluation import evaluate_condition, evaluate_expression, render_template

TEMPLATE_CONTEXT = {
    "item": {"items": [1, "é"], "no": None, "ok": True, "score": "0.5", "raw": "{{ round }}"},
    "round": 2,
}


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ item.items }} {{ item.ok }} {{ item.no }}\n", '[1, "é"] true none\n'),
        ("{{ (item.items) }} {{ (item.ok) }} {{ (item.no) }}\n", '[1, "é"] true none\n'),
        ("{{ item.raw }} {{ 'a' ~ item.items }}", '{{ round }} a[1, "é"]'),
        ("{% for k, v in {'a': 1}.items() %}{{ loop.index }}{{ k | upper }}{{ v }}{% endfor %}", "1A1"),
        ("{{ item.gone | default('d') }}{{ 'x' if item.gone is defined }}{{ '%02d' | format(round) }}", "d02"),
        ("{% set n = namespace(t=0) %}{% for i in range(4) %}{% set n.t = n.t + i %}{% endfor %}{{ n.t }}", "6"),
        ("{{ [{'a': 2}, {'a': 1}] | sort(attribute='a') | map(attribute='a') | join(', ') }}", "1, 2"),
        ("{% for g, rows in [{'a': 1}] | groupby('a') %}{{ g }}{{ rows | tojson }}{% endfor %}", '1[{"a": 1}]'),
    ],
)
def test_template_renders_json_values(template, expected):
    assert render_template(template, TEMPLATE_CONTEXT) == expected


def test_expressions_return_plain_values():
    assert evaluate_expression("range(3) | select('odd')", TEMPLATE_CONTEXT) == [1]
    assert evaluate_condition("item.no is none and round > 1", TEMPLATE_CONTEXT) is True


@pytest.mark.parametrize(
    "condition", ["'false'", "round", "item.gone", "item.gone is none", "item.score > 0.9", "[item.gone] == []"]
)
def test_non_boolean_undefined_or_mistyped_condition_raises(condition):
    with pytest.raises(TaskError):
        evaluate_condition(condition, TEMPLATE_CONTEXT)


@pytest.mark.parametrize(
    "template",
    [
        "{{ item.keys }}",
        "{{ item.__class__ }}",
        "{{ range.__globals__ }}",
        "{{ item.pop('ok') }}",
        "{% include 'x' %}",
        "{{ 'a' * 10**10 }}",
        "{{ 9 ** (9 ** 9) }}",
        "{{ '%999999999d' % 1 }}",
        "{{ 'a' | indent(10**10) }}",
        "{{ ('a' * 10**5) | replace('a', 'b' * 10**5) }}",
        "{{ range(10**5) | join('b' * 10**5) }}",
        "{% set a = 'a' %}" + "{% set a = a ~ a %}" * 40,
        "{% set a = 1 %}" + "{% set a = [a, a] %}" * 40,
        "{% for a in range(10**5) %}{% for b in range(10**5) %}{% endfor %}{% endfor %}",
        "{{ " + "(" * 5000 + " }}",
    ],
    ids=lambda template: template[:40],
)
def test_sandbox_escape_or_excessive_resource_use_raises(monkeypatch, template):
    monkeypatch.setattr(resource_limiter, "MAX_EVALUATION_BYTES", 1_000_000)
    with pytest.raises(TaskError):
        render_template(template, TEMPLATE_CONTEXT)


def test_template_evaluation_times_out(monkeypatch):
    monkeypatch.setattr(resource_limiter, "MAX_EVALUATION_SECONDS", -1)
    with pytest.raises(TaskError, match="takes more than"):
        render_template("{% for a in range(100) %}{% endfor %}", TEMPLATE_CONTEXT)
