"""Tests each resource limit through the CLI, in a process with limited memory and CPU time."""

import random
import resource
import socket
import tracemalloc

import pytest

from gitflow_zoo.spec.compiler.dependency_graph import DependencyGraph

EXPONENTIAL_ALIASES = "".join(f"a{index + 1}: &a{index + 1} [{f'*a{index},' * 9}]\n" for index in range(30))
HUMAN_STAGE = {"role": "r", "prompt": "Write.", "outputs": "a"}
DEEP_DIRECTORY_SCRIPT = "deep=$(printf a/%.0s {1..600}); mkdir -p out/$deep; echo > out/${deep}file"


def build_output_spec(path, command, **artifact_options):
    return {"artifacts": {"a": {"path": path, **artifact_options}}, "stages": {"s": {"outputs": "a", "run": command}}}


def set_resource_limits():
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, resource.getrlimit(resource.RLIMIT_DATA)[1]))


def run_with_limits(project, spec, expected_exit_code):
    project.write_spec(spec)
    return project.run_cli("run", "flow", expected_exit_code=expected_exit_code, preexec_fn=set_resource_limits)


REFUSED_SPECS_BY_MESSAGE = {
    "larger than 5 MB;": "#" * 5_300_000,
    "once its aliases are expanded": f"a0: &a0 x\n{EXPONENTIAL_ALIASES}",
    "nested more than 100 deep": "stages: " + "[" * 100_000,
    "more than 20,000 stages": "stages:\n" + "".join(f" s{index}:\n" for index in range(20_001)),
    "at most 120,000 bytes": {"stages": {"s": {"run": "true", "env": {"LONG": "x" * 200_000}}}},
    "outside the repository": build_output_spec("../a", "true"),
}
FAILING_SPECS_BY_MESSAGE = {
    "the limit is 100,000": {"stages": {"s": {"foreach": "('x,' * 100000).split(',')", "run": "true"}}},
    "too much data": {"stages": {"s": {"when": "'x' * 10**10 == ''", "run": "true"}}},
    "a is larger than 50 MB": build_output_spec("a", "dd of=a bs=1048576 seek=10000 count=0"),
    "symbolic link": build_output_spec("a", "ln -s /dev/zero a"),
    "out/ contains directories nested more than 100 deep": build_output_spec("out/", DEEP_DIRECTORY_SCRIPT),
}


@pytest.mark.parametrize("message", REFUSED_SPECS_BY_MESSAGE)
def test_spec_exceeding_limit_is_refused_without_changing_refs(project, message):
    initial_refs = project.dump_refs()
    assert message in run_with_limits(project, REFUSED_SPECS_BY_MESSAGE[message], expected_exit_code=2).stderr
    assert project.dump_refs() == initial_refs


@pytest.mark.parametrize("message", FAILING_SPECS_BY_MESSAGE)
def test_task_exceeding_limit_fails_with_cause(project, message):
    assert message in run_with_limits(project, FAILING_SPECS_BY_MESSAGE[message], expected_exit_code=1).stdout


def test_submit_refuses_infinite_file(project):
    project.run_spec({"artifacts": {"a": "a"}, "roles": {"r": "human"}, "stages": {"s": HUMAN_STAGE}})
    initial_refs = project.dump_refs()
    result = project.run_cli("submit", "r1", "s", "/dev/zero", expected_exit_code=2, preexec_fn=set_resource_limits)
    assert "larger than 50 MB" in result.stderr
    assert project.dump_refs() == initial_refs


def test_schema_reference_opens_no_network_connection(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        schema = {"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/schema"}
        spec = build_output_spec("a.json", "true", schema=schema)
        assert "schema" in run_with_limits(project, spec, expected_exit_code=2).stderr
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_chunked_ancestor_sets_match_transitive_closure():
    rng, dependencies, expected_ancestors = random.Random(1), {"0": []}, {"0": 0}
    for index in range(1, 1500):
        dependency_count = rng.choice([1, 1, 1, 2])
        dependency_indexes = [max(index - rng.choice([1, 1, 1, 2, 40, 600]), 0) for _ in range(dependency_count)]
        dependencies[str(index)], expected_ancestors[str(index)] = list(map(str, dependency_indexes)), 0
        for dependency_index in dependency_indexes:
            expected_ancestors[str(index)] |= expected_ancestors[str(dependency_index)] | 1 << dependency_index
    graph = DependencyGraph(dependencies)
    assert {name: graph.ancestors[name] for name in dependencies} == expected_ancestors
    expected_descendants = [name for name in dependencies if expected_ancestors[name] >> 700 & 1]
    assert graph.descendants["700"] == graph.build_bitset(expected_descendants)


def test_ancestor_sets_use_memory_linear_in_stage_count():
    graph = DependencyGraph({str(index): [str(index - 2)] if index > 1 else [] for index in range(20_000)})
    tracemalloc.start()
    try:
        assert graph.is_ancestor("0", "19998") and not graph.is_ancestor("0", "19999")
        assert tracemalloc.get_traced_memory()[1] < 20_000 * 300
    finally:
        tracemalloc.stop()
