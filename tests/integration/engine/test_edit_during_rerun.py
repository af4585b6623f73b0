"""Tests a reviewer's commit that conflicts with a rerun in progress."""

import pytest

STAGE_SCRIPT = """
grep -c '(open.*by alice' "$ZOO_REVIEW_NOTES" >> "$HOME/trace" || true
echo "round $ZOO_ROUND" > text.txt
if [[ " $CONFLICTING_ROUNDS " = *" $ZOO_ROUND "* ]]; then
  cd "$HOME/repo"
  git switch -q zoo/r1/gate/write
  echo "edit $ZOO_ROUND" > text.txt
  git -c user.name=bob -c user.email=bob@example.com commit -qam Edit
  git switch -q main
fi
"""


@pytest.mark.parametrize(("conflicting_rounds", "open_note_counts"), [("2", "0 1 1"), ("2 3", "0 1 1 1")])
def test_notes_stay_open_until_rerun_result_is_accepted(project, conflicting_rounds, open_note_counts):
    stage = {
        "run": STAGE_SCRIPT,
        "outputs": "text",
        "gate": "g",
        "sandbox": "none",
        "env": {"CONFLICTING_ROUNDS": conflicting_rounds},
    }
    stage["merge_edits"] = False
    project.run_spec({"artifacts": {"text": "text.txt"}, "gates": {"g": {}}, "stages": {"write": stage}})
    state = project.send_command("reject", text="Shorter.")
    assert project.trace == open_note_counts.split()
    assert state.gates["write"].round == state.tasks["write"].round == len(project.trace)


def test_conflicting_edit_is_shown_beside_new_output_of_command_that_starts_afresh(project):
    stage = {"run": STAGE_SCRIPT, "outputs": "text", "gate": "g", "sandbox": "none", "env": {"CONFLICTING_ROUNDS": "2"}}
    project.run_spec({"artifacts": {"text": "text.txt"}, "gates": {"g": {}}, "stages": {"write": stage}})
    [conflict] = project.send_command("reject", text="Shorter.").tasks["write"].edit_conflicts
    assert (project.trace, project.read_file("text.txt", "zoo/r1/gate/write")) == (["0", "1"], "round 2\n")
    assert "edit 2" in conflict.text
