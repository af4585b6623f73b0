"""A stage with `uses` stands for the stages of another spec."""

import pytest

from gitflow_zoo.spec.diagnostics import SpecError
from gitflow_zoo.spec.loader import load_spec

INNER_SPEC = """
params: {word: {}, count: {type: integer, default: 2}}
artifacts: {text: text.txt}
gates: {check: {on_reject: write}}
defaults: {env: {SUFFIX: "!"}}
stages:
  write: {run: 'echo "$ZOO_PARAM_WORD$SUFFIX $ZOO_PARAM_COUNT $ZOO_ROUND" >text.txt', outputs: [text]}
  test: {run: 'test "$ZOO_ROUND" -ge 2', inputs: [text], when: params.count > 1, loop: {to: write, max: 3}}
  review: {depends_on: [test], inputs: [text], gate: check}
"""
OUTER_SPEC = """
params: {word: {default: outer}}
artifacts: {text: text.txt, copy: copy.txt}
stages:
  first: {run: "true"}
  build: {uses: inner, with: {word: "{{ params.word | upper }}"}, depends_on: [first]}
  last: {run: 'echo "$ZOO_PARAM_WORD $(cat text.txt)" >copy.txt', depends_on: [build], outputs: [copy]}
"""


def test_used_stages_have_own_params_loop_and_gate(project):
    project.write_spec(INNER_SPEC, "inner")
    state = project.run_spec(OUTER_SPEC)
    assert list(state.workflow.stages) == ["first", "build.write", "build.test", "build.review", "last"]
    assert state.workflow.stages["build.write"].dependencies == ("first",)
    assert project.read_file("text.txt", "zoo/r1/gate/build.review") == "OUTER! 2 2\n"
    project.run_cli("reject", "r1", "build.review", "-m", "Again.")
    assert project.send_command("approve").status == "completed"
    assert (project.read_file("copy.txt"), project.verify_run()) == ("outer OUTER! 2 3\n", [])
    assert "build.write" in project.run_cli("graph", "flow").stdout


def test_nested_specs_pass_params_files_and_uncommitted_scripts(project):
    script_stage = {"run": "sh specs/leaf/write.sh >out", "outputs": ["out"]}
    params = {"word": {}, "source": "file"}
    project.write_spec({"params": params, "artifacts": {"out": "out"}, "stages": {"write": script_stage}}, "leaf")
    project.write_files({"specs/leaf/write.sh": 'echo "$ZOO_PARAM_WORD $(cat "$ZOO_PARAM_SOURCE")"', "data": "text"})
    for name, inner_name in (("middle", "leaf"), ("flow", "middle")):
        arguments = {"word": f"{{{{ params.word }}}}-{name}", "source": "{{ params.source }}"}
        project.write_spec({"params": params, "stages": {name: {"uses": inner_name, "with": arguments}}}, name)
    assert list(project.run_spec(params={"word": "a", "source": "data"}).workflow.stages) == ["flow.middle.write"]
    assert project.read_file("out") == "a-flow-middle text\n"


def test_rerun_with_other_param_redoes_only_stages_that_receive_it(project):
    project.write_spec({"params": {"word": {}}, "stages": {"show": {"run": "true"}}}, "inner")
    stages = {name: {"uses": "inner", "with": {"word": word}} for name, word in (("a", "{{ params.p }}"), ("b", "x"))}
    project.run_spec({"params": {"p": {"default": "1"}}, "stages": stages | {"end": {"run": "true"}}})
    state = project.send_command("rerun", "end", params={"p": "2"})
    assert (state.tasks["a.show"].round, state.tasks["b.show"].round) == (2, 1)


def test_invalid_computed_argument_fails_the_task(project):
    project.write_spec(INNER_SPEC, "inner")
    state = project.run_spec(OUTER_SPEC.replace("with: {", 'with: {count: "{{ params.word }}", '))
    assert "in `with`, the param 'count' cannot be 'outer'" in state.tasks["build.write"].reason


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_error"),
    [
        ("uses: inner", "uses: iner", "flow.yml:6:17: unknown spec 'iner'; did you mean 'inner'"),
        ("uses: inner", "uses: flow", "a cycle of `uses`: flow -> flow"),
        ('first: {run: "true"}', "first: {uses: back}", "a cycle of `uses`: flow -> back -> flow"),
        ("{text: text.txt,", "{text: other.txt,", "the artifact 'text' has another path in .*inner.yml"),
        ("{text: text.txt,", "{same: text.txt,", "'text.txt' is also the path of 'same'"),
        ("stages:", "gates: {build.check: {}}\nstages:", "the gate 'build.check' has another definition"),
        ("with: {word:", "with: {wort:", "unknown param of the used spec: 'wort'"),
        ('with: {word: "{{ params.word | upper }}"}', "with: {count: 1}", "needs the param 'word'"),
        ("with: {", "with: {count: many, ", "the param 'count' cannot be 'many'"),
        ("params.word | upper", "artifacts.copy", "can name only `params` and `run`"),
        ("uses: inner", "uses: inner, retries: 1", "`retries` does not apply to a stage with `uses`"),
        ("first: {run:", "first: {with: {a: b}, run:", "`with` does not apply to a `run` stage"),
        (
            "outputs: [copy]",
            "outputs: [copy], loop: {to: build, max: 2}",
            "unknown stage 'build'; did you mean 'build.",
        ),
        ("uses: inner", "uses: broken", "broken.yml:1:15: unknown stage key 'rnu'"),
    ],
)
def test_invalid_use_is_an_error_with_its_location(project, old_text, new_text, expected_error):
    specs = {"inner": INNER_SPEC, "back": "stages: {a: {uses: flow}}", "broken": "stages: {ab: {rnu: x}}"}
    for name, text in (specs | {"flow": OUTER_SPEC.replace(old_text, new_text)}).items():
        project.write_spec(text, name)
    with pytest.raises(SpecError, match=expected_error):
        load_spec(project.root / "specs/flow.yml")


def test_role_of_same_name_is_shared_only_if_equal(project):
    stage = {"role": "writer", "prompt": "Write."}
    project.write_spec({"roles": {"writer": "agent"}, "stages": {"write": stage}}, "inner")
    project.write_spec({"stages": {"a": {"uses": "inner"}, "b": stage}})
    assert list(load_spec(project.root / "specs/flow.yml").workflow.roles) == ["writer"]
    project.write_spec({"roles": {"writer": "human"}, "stages": {"a": {"uses": "inner"}}})
    with pytest.raises(SpecError, match="the role 'writer' has another kind"):
        load_spec(project.root / "specs/flow.yml")


def test_lists_from_different_params_are_not_pipelined(project):
    stage = {"run": "true", "foreach": "params.words.split()"}
    project.write_spec({"params": {"words": {}}, "stages": {"each": stage}}, "inner")
    stages = {"a": {"uses": "inner", "with": {"words": "x"}}, "b": {"uses": "inner", "with": {"words": "y"}}}
    stages["b"]["depends_on"] = ["a"]
    state = project.run_spec({"stages": stages})
    assert (state.workflow.stages["b.each"].pipelined_dependencies, state.tasks["b.each/y"].status) == ((), "done")
