"""Tests spec loading, its diagnostics, and its consistency with docs/spec.md and the editor schema."""

import random
import re
from pathlib import Path

import jsonschema_rs
import msgspec
import pytest
import yaml

from gitflow_zoo.spec.diagnostics import SpecError
from gitflow_zoo.spec.editor_schemas import build_spec_schema
from gitflow_zoo.spec.loader import find_spec_files, load_spec
from gitflow_zoo.spec.model import Workflow
from gitflow_zoo.spec.parsing import key_definitions

REPOSITORY_ROOT = Path(__file__).parents[3]
SPEC_REFERENCE = (REPOSITORY_ROOT / "docs/spec.md").read_text()
DOCUMENTED_SPECS = re.findall(r"```yaml\n(.*?)```", SPEC_REFERENCE, re.DOTALL)
SPEC_PREFIX = """\
params: {n: {type: integer, default: 1}}
artifacts: {x: x.md, y: y.json, each: "e/{{ key }}.md", my-z: z.md}
roles: {bot: {}, ann: {kind: human, members: [Ann], can_approve: x}}
"""
SINGLE_STAGE_SPEC = "stages: {a: {run: c}}\n"


@pytest.mark.parametrize("example", DOCUMENTED_SPECS, ids=range(len(DOCUMENTED_SPECS)))
def test_documented_example_loads_round_trips_through_json_and_matches_editor_schema(spec_loader, example):
    workflow = spec_loader(example)
    assert msgspec.json.decode(msgspec.json.encode(workflow), type=Workflow) == workflow
    assert jsonschema_rs.is_valid(build_spec_schema(), yaml.safe_load(example))


def test_editor_schema_rejects_unknown_key():
    assert not jsonschema_rs.is_valid(build_spec_schema(), {"stages": {"a": {"rnu": "c"}}})


def test_spec_reference_documents_every_key():
    sections = (
        key_definitions.SPEC_DOCUMENT,
        key_definitions.PARAM_SECTION,
        key_definitions.ARTIFACT_SECTION,
        key_definitions.ROLE_SECTION,
        key_definitions.GATE_SECTION,
        key_definitions.LOOP_SECTION,
        key_definitions.STAGE_SECTION,
        key_definitions.TRIGGERS_SECTION,
    )
    assert [key for section in sections for key in section.keys if f"`{key}`" not in SPEC_REFERENCE] == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_encoding_and_line_endings_do_not_affect_workflow(spec_loader, encoding):
    text = "name: 日本語\nstages:\n  a:\n    run: |\n      one\n      two\n"
    assert spec_loader(text.replace("\n", "\r\n").encode(encoding)) == spec_loader(text)


def test_scalars_keep_source_text_and_merge_keys_apply(spec_loader):
    stages = spec_loader("""
stages:
  a: &a {run: true, name: 1.10, checkout: No, once: True, env: {A: no, B: 12:30, C: 2027-01-02}}
  b: {<<: *a, run: "echo {{.Name}}", depends_on: a}
""").stages
    assert (stages["a"].run, stages["b"].run, stages["b"].dependencies) == ("true", "echo {{.Name}}", ("a",))
    assert (stages["b"].name, stages["b"].checkout, stages["b"].once) == ("1.10", False, True)
    assert stages["b"].env == {"A": "no", "B": "12:30", "C": "2027-01-02"}


def test_all_errors_are_reported_together_with_locations(spec_error_reader):
    message = spec_error_reader("pace: stp\nstages:\n  draft: {rnu: c}\n  b: {run: c, depends_on: [draf]}\n")
    assert message.splitlines() == [
        "s.yml:1:7: unknown value 'stp'; did you mean 'step'?",
        "s.yml:3:11: unknown stage key 'rnu'; did you mean 'run'?",
        "s.yml:4:28: unknown stage 'draf'; did you mean 'draft'?",
    ]


@pytest.mark.parametrize(
    ("stages", "expected_error"),
    [
        ("a: {run: c, run: d}", "already on line"),
        ("a: {}", "does nothing"),
        ("a-b: {run: c}, A_b: {run: c}", "differs from"),
        ("a/b: {run: c}", "expected an id"),
        ("a: {run: c, role: bot}", "`role` does not apply"),
        ("a: {run: c, timeout: 30}", "not a duration"),
        ("a: {run: c, secrets: GH_TOKEN}", "could approve gates"),
        ("a: {run: c, secrets: GH_ENTERPRISE_TOKEN}", "could approve gates"),
        ("a: {run: c, secrets: GITHUB_ENTERPRISE_TOKEN}", "could approve gates"),
        ("a: {run: c, env: {ZOO_RUN: 1}}", "set by the engine"),
        ("a: {run: c, once: true, retries: 1}", "would repeat"),
        ("a: {run: c, shards: 2}", "`foreach`"),
        ("a: {run: c, when: n > 1}", "did you mean 'params.n'"),
        ("a: {run: c, when: params.m > 1}", "unknown param"),
        ("a: {run: c, when: artifacts.my-z}", "artifacts['my-z']"),
        ("a: {run: c, when: '{{ params.n }}'}", "takes no braces"),
        ("a: {run: c, when: item}", "only in a stage with `foreach`"),
        ("a: {role: bot, prompt: '{% include \"x\" %}'}", "cannot include"),
        ("a: {role: bot, prompt: '{{ round | uper }}'}", "did you mean 'upper'"),
        ("a: {role: bot, prompt_file: gone.md}", "no such file"),
        ("a: {role: bot, prompt: p, requires: file_read, outputs: x}", "needs file_write"),
        ("a: {role: bot, prompt: p, loop: {max: 2}}", "add `until`"),
        ("a: {run: c, loop: {until: 'true'}}", "has no `max`"),
        ("a: {run: c, loop: {max: 2, to: b}}, b: {run: c}", "does not come before"),
        ("a: {run: c, once: true}, b: {run: c, depends_on: a, loop: {max: 2, to: a}}", "runs `once`"),
        ("a: {run: c, foreach: [1], outputs: x}", "every item would write"),
        ("a: {run: c, outputs: each}", "names an item"),
        ("a: {run: c, outputs: x}, b: {run: c, outputs: x, when: 'true'}", "both write"),
        ("a: {run: c, inputs: y, outputs: x}, b: {run: c, inputs: x, outputs: y}", "a -> b -> a"),
        ("a: {run: c, outputs: y, gate: ann}", "may not approve y"),
        ("a: {role: bot, prompt: p, outputs: x, gate: bot}", "its own work"),
        ("a: {role: bot, prompt: p, outputs: x}, b: {inputs: x, gate: bot}", "its own work"),
        ("a: {run: c, outputs: x, gate: lock}, b: {run: c, inputs: x, outputs: x}", "is locked"),
        ("a: {gate: lock}", "nothing to review"),
    ],
)
def test_invalid_stage_is_rejected(spec_error_reader, stages, expected_error):
    gates = "gates: {ann: {approver: ann}, bot: {approver: bot}, lock: {lock: true}}\n"
    assert expected_error in spec_error_reader(f"{SPEC_PREFIX}{gates}stages: {{{stages}}}")


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("", "has no `stages`"),
        (b"name: caf\xe9", "s.yml:1:10: not UTF-8"),
        ("name: 日本\nroles: {r: {}}\nstages:\n  a:\n    role: r\n    prompt: é #{{ round }}", "as a comment"),
        ("name: {{ params.x }}", "put in quotes"),
        ("[" * 100_000, "more than 100 deep"),
        ("a: &a [*a]", "no finished anchor"),
        ("stages:\n  a: {}\n  b:\xa0c\n  d: {}", "no-break spaces"),
        (
            "a0: &a0 x\n" + "".join(f"a{index + 1}: &a{index + 1} [*a{index}, *a{index}]\n" for index in range(40)),
            "aliases are expanded",
        ),
        ("#" * 6_000_000, "larger than 5 MB"),
        (SINGLE_STAGE_SPEC + "name: !!python/name:os.system x", "unknown tag"),
        (SINGLE_STAGE_SPEC + "artifacts: {x: .GitHub/x}", "is not a valid artifact path"),
        (SINGLE_STAGE_SPEC + "artifacts: {x: a/b, y: ./a//b}", "also the path"),
        (SINGLE_STAGE_SPEC + "artifacts: {x: {path: x, schema: {type: strng}}}", "invalid JSON Schema"),
        (SINGLE_STAGE_SPEC + "artifacts: {x: {path: x, schema: {$ref: other.json}}}", "no such file"),
        (SINGLE_STAGE_SPEC + "params: {n: {type: integer, default: 0, min: 1}}", "invalid default"),
        (SINGLE_STAGE_SPEC + "roles: {r: {capabilities: read_file}}", "did you mean 'file_read'"),
        (
            SINGLE_STAGE_SPEC + "roles: {r: {kind: human, members: [a, A]}}\ngates: {g: {approver: r, quorum: 2}}",
            "quorum of 2",
        ),
        (SINGLE_STAGE_SPEC + "roles: {r: {kind: human, members: [codeowners, a]}}", "cannot be combined"),
        (SINGLE_STAGE_SPEC + "roles: {r: {kind: human, members: ['@acme/..']}}", "is not a team's name"),
        (
            SINGLE_STAGE_SPEC + "roles: {r: {kind: human, members: codeowners}}\n"
            "gates: {g: {timeout: 1d, on_timeout: escalate, escalate_to: r}}",
            "escalate to a role with people or teams",
        ),
        (SINGLE_STAGE_SPEC + "gates: {g: {timeout: 1d, on_timeout: escalate}}", "needs `escalate_to`"),
        (SINGLE_STAGE_SPEC + "triggers: {schedule: 0 24 * * *}", "not a cron hour"),
    ],
    ids=lambda value: repr(value[-30:]),
)
def test_invalid_spec_file_is_rejected(spec_error_reader, text, expected_error):
    assert expected_error in spec_error_reader(text)


def test_defaults_apply_only_to_compatible_stages(spec_loader):
    stages = spec_loader(f"""{SPEC_PREFIX}
gates: {{g: {{}}}}
defaults: {{timeout: 1m, retries: 2, gate: g, env: {{A: a}}}}
stages:
  work: {{run: c, outputs: x, env: {{B: b}}}}
  person: {{role: ann, prompt: p, outputs: y, gate: null}}
  send: {{run: c, once: true}}
""").stages
    stage_settings = [(stage.timeout, stage.retries, stage.gate, stage.idempotent) for stage in stages.values()]
    assert stage_settings == [(60, 2, "g", True), (None, 0, None, False), (60, 0, None, False)]
    assert stages["work"].env == {"A": "a", "B": "b"}


def test_referenced_files_are_inlined_and_their_errors_have_locations(tmp_path):
    (tmp_path / "specs").mkdir()
    spec_path = tmp_path / "specs/s.yaml"
    spec_path.write_text("roles: {r: {}}\nstages: {a: {role: r, prompt_file: ../p.md}}")
    (tmp_path / "p.md").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    assert find_spec_files(tmp_path) == [spec_path]
    assert list(load_spec(spec_path).files) == ["s.yaml", "../p.md"]
    assert load_spec(spec_path).workflow.stages["a"].prompt == "one\ntwo\n"
    (tmp_path / "p.md").write_text("one\n{{ nope }}")
    with pytest.raises(SpecError, match=r"^p.md:2:1: unknown name 'nope'"):
        load_spec(spec_path, display_path="specs/s.yaml")


def test_mutated_spec_loads_or_reports_errors_with_locations(spec_loader, iteration_count=400):
    rng = random.Random(1)
    replacements = re.findall(r"\w+", "".join(DOCUMENTED_SPECS))
    replacements += [*"[]{}:,-#&*!|'\"\n\t\0", "null", "[]", "{}", "{{", "<<", "-1", ""]
    rejected_count = 0
    for _ in range(iteration_count):
        parts = re.split(r"(\w+|\[.*?\])", rng.choice(DOCUMENTED_SPECS))
        for _ in range(rng.randint(1, 3)):
            parts[rng.randrange(1, len(parts), 2)] = rng.choice(replacements)
        try:
            spec_loader("".join(parts))
        except SpecError as error:
            rejected_count += 1
            assert all(re.match(r"[^:]+:[1-9]\d*:[1-9]\d*: \S", line) for line in str(error).splitlines())
    assert 0 < rejected_count < iteration_count
