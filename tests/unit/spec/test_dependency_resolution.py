"""Tests how the loader derives stage dependencies and artifact sources."""

import pytest

SPEC_PREFIX = 'artifacts: {x: x.md, y: y.json, each: "e/{{ key }}", more: "m/{{ key }}", tree: ./}\ngates: {g: {}}\n'


@pytest.fixture
def stages_factory(spec_loader):
    """A function that takes one YAML line per stage and returns the resolved stages by id."""
    return lambda *lines: spec_loader(SPEC_PREFIX + "defaults: {run: c}\nstages:\n  " + "\n  ".join(lines)).stages


def test_reader_depends_on_sole_writer_regardless_of_declaration_order(stages_factory):
    stages = stages_factory("read: {when: artifacts.y.ok}", "write: {outputs: y}")
    assert list(stages) == ["write", "read"]
    assert (stages["read"].inputs, stages["read"].sources) == (("y",), {"y": ("write",)})


def test_reader_upstream_of_writer_reads_base(stages_factory):
    stages = stages_factory("plan: {inputs: tree, outputs: x}", "build: {inputs: x, outputs: tree}")
    assert (stages["plan"].sources, stages["build"].inputs) == ({}, ("x", "tree"))


def test_depends_on_selects_writer_and_declaration_order_is_fallback(stages_factory):
    stages = stages_factory(
        "a: {outputs: x}", "b: {depends_on: a, outputs: x}", "old: {depends_on: a}", "new: {inputs: x}"
    )
    assert (stages["old"].sources, stages["new"].sources) == ({"x": ("a",)}, {"x": ("b",)})


def test_depends_on_cannot_bypass_gate(stages_factory):
    stages = stages_factory("a: {outputs: x}", "check: {inputs: x, gate: g}", "use: {depends_on: a}")
    assert (stages["use"].dependencies, stages["use"].sources) == (("a", "check"), {"x": ("check",)})


def test_reader_waits_for_all_conditional_writers(stages_factory):
    stages = stages_factory("a: {outputs: x, when: 'true'}", "b: {outputs: x, when: 'false'}", "join: {inputs: x}")
    assert stages["join"].sources == {"x": ("a", "b")}


def test_reader_also_depends_on_predecessor_of_conditional_writer(stages_factory):
    stages = stages_factory("a: {outputs: x}", "b: {inputs: x, outputs: x, when: 'false'}", "use: {inputs: x}")
    assert (stages["use"].dependencies, stages["use"].sources) == (("a", "b"), {"x": ("b",)})


def test_stages_over_same_foreach_list_are_pipelined(stages_factory):
    stages = stages_factory(
        "plan: {outputs: y}",
        "a: {foreach: artifacts.y, outputs: each}",
        "b: {foreach: artifacts.y, inputs: each, outputs: more, when: item.ok}",
        "c: {foreach: [1], inputs: each}",
    )
    assert stages["b"].pipelined_dependencies == ("a",)
    assert (stages["b"].when_per_item, stages["b"].foreach_artifacts) == (True, ("y",))
    assert (stages["c"].dependencies, stages["c"].pipelined_dependencies) == (("a",), ())


def test_compensation_depends_on_its_stage_and_until_adds_no_input(stages_factory):
    stages = stages_factory("undo: {}", "a: {outputs: y, on_failure: undo, loop: {max: 2, until: artifacts.y.ok}}")
    assert (stages["undo"].dependencies, stages["undo"].compensates) == (("a",), ("a",))
    assert (stages["a"].inputs, stages["a"].referenced_artifacts) == ((), ("y",))


def test_long_chain_on_one_artifact_has_one_dependency_per_stage(stages_factory):
    stages = stages_factory(*(f"s{index}: {{inputs: x, outputs: x}}" for index in range(3000)))
    assert [stage.dependencies for stage in stages.values()] == [(), *((f"s{index}",) for index in range(2999))]


def test_stage_count_above_limit_is_rejected(spec_error_reader):
    spec_text = "stages:\n" + "".join(f"  s{index}:\n" for index in range(20_001))
    assert "more than 20,000 stages" in spec_error_reader(spec_text)
