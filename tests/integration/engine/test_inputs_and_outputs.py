"""Tests which inputs a stage receives and which of its written files are stored."""

import pytest

from gitflow_zoo.errors import Refused


def build_single_stage_spec(command, artifact="out.txt", **stage_options):
    return {"artifacts": {"out": artifact}, "stages": {"make": {"run": command, "outputs": ["out"], **stage_options}}}


@pytest.mark.parametrize("checkout", [True, False])
@pytest.mark.parametrize(
    ("command", "artifact", "expected_reason"),
    [
        ("true", "README.md", "README.md is missing"),
        ("true", "site/", "site/ is missing"),
        ("echo '{' > out.json", "out.json", "JSON"),
        ("echo 1 > out.json", {"path": "out.json", "schema": {"type": "string"}}, "string"),
        ("ln -s /etc/hostname out.txt", "out.txt", "symbolic link"),
        ("rmdir site; ln -s /etc site", "site/hostname", "missing"),
        ("mkdir out.txt; touch out.txt/a", "out.txt", "plain file"),
        ("git init -q site/inner; touch site/a", "site/", "nested repository"),
        ("truncate -s 60M out.txt", "out.txt", "larger than"),
    ],
)
def test_invalid_output_fails_task(project, command, artifact, expected_reason, checkout):
    state = project.run_spec(build_single_stage_spec(command, artifact, checkout=checkout))
    assert state.status == "failed"
    assert expected_reason in state.tasks["make"].reason


def test_output_under_git_filter_is_refused(project):
    project.commit_files({".gitattributes": "*.bin filter=lfs\n"})
    state = project.run_spec(build_single_stage_spec("echo x > a.bin", "a.bin"))
    assert "Git filter" in state.tasks["make"].reason


def test_undeclared_writes_are_dropped_and_listed(project):
    spec = build_single_stage_spec("echo x > out.txt; mkdir junk; touch junk/a; echo more >> README.md")
    state = project.run_spec(spec)
    assert state.tasks["make"].dropped_paths == ("README.md", "junk/a")
    assert project.run_git("diff", "--name-only", "main", "zoo/r1/main") == "out.txt"


def test_workspace_retains_nothing_from_previous_task(project):
    modify_script = "touch junk; mkdir empty; echo x > README.md; git config core.bare true; chmod a-w empty"
    check_script = """test "$(ls -A | xargs)" = '.git README.md'; grep -q project README.md; git diff --quiet HEAD"""
    stages = {"a": {"run": modify_script}, "b": {"run": check_script, "depends_on": "a"}}
    assert project.run_spec({"stages": stages}).status == "completed"
    assert project.run_spec({"stages": {"b": {"run": check_script}}}, run="r2").status == "completed"


def test_whole_tree_output_includes_deletions_and_drops_protected_paths(project):
    project.commit_files({"old.txt": "x", ".github/ci.yml": "a", "zoo.yml": "setup: 'true'", "specs/other.yml": "b"})
    command = "rm old.txt specs/other.yml; echo new > new.txt; echo evil > .github/ci.yml; echo evil > zoo.yml"
    state = project.run_spec(build_single_stage_spec(command, "./"))
    assert project.run_git("diff", "--name-status", "main", "zoo/r1/main").split() == ["A", "new.txt", "D", "old.txt"]
    assert state.tasks["make"].dropped_paths == (".github/ci.yml", "specs/other.yml", "zoo.yml")


def test_stage_without_checkout_receives_only_inputs(project):
    project.commit_files({"data/in.txt": "given\n", "other.txt": "x"})
    command = "find . -type f | sort > $HOME/seen; cp data/in.txt out.txt"
    spec = build_single_stage_spec(command, checkout=False, inputs=["given"])
    spec["artifacts"]["given"] = "data/in.txt"
    project.run_spec(spec)
    assert ((project.home / "seen").read_text(), project.read_file("out.txt")) == ("./data/in.txt\n", "given\n")


def test_input_missing_from_base_is_named_in_reason(project):
    spec = build_single_stage_spec("touch out.txt", inputs=["given"])
    spec["artifacts"]["given"] = "data/in.txt"
    assert "data/in.txt" in project.run_spec(spec).tasks["make"].reason


def test_file_param_is_copied_into_run(project):
    (project.home / "rapport été.txt").write_text("outside\n")
    spec = build_single_stage_spec('cp "$ZOO_PARAM_REPORT" out.txt', checkout=False)
    spec["params"] = {"report": {"type": "file"}}
    project.run_spec(spec, {"report": str(project.home / "rapport été.txt")})
    (project.home / "rapport été.txt").unlink()
    assert project.send_command("rerun", "make").status == "completed"
    assert project.read_file("out.txt") == "outside\n"
    with pytest.raises(Refused, match="not a file"):
        project.run_spec(params={"report": "nowhere.txt"}, run="r2")


def test_uncommitted_spec_includes_its_directory(project):
    project.write_files({"specs/flow/make.sh": "echo scripted > out.txt"})
    project.run_spec(build_single_stage_spec("bash specs/flow/make.sh"))
    assert project.run_git("diff", "--name-only", "main", "zoo/r1/main") == "out.txt"
