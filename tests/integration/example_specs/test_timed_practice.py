"""Tests complete runs of the timed_practice example spec."""

import json

import pytest

from tests.integration.example_specs.quiz_session import SAMPLE_QUIZ, QuizSession
from tests.support.project import get_task_statuses

PARAMS = {"topic": "Fractions", "question_count": "3", "time_limit": "5"}
MATERIALS = {
    "topic": "Fractions",
    "level": "Age 11",
    "areas": [{"name": "Adding fractions", "weight": 100, "objectives": ["Find a common denominator"]}],
    "question_patterns": [],
    "sources": [],
    "assumptions": [],
}
REVIEW = {
    "correct": 1,
    "total": 3,
    "accuracy": 0.33,
    "pace": "Quick.",
    "strengths": [],
    "errors": [{"number": 2, "kind": "misconception", "diagnosis": "You added the denominators."}],
    "weak_points": [{"area": "Adding fractions", "questions": [2, 3], "remedy": "Draw the parts."}],
    "flash_cards": [{"front": "What must match before you add?", "back": "The denominators."}],
}


@pytest.fixture(autouse=True)
def default_artifact_contents(fake_model):
    fake_model.set_artifact_contents(
        materials=MATERIALS, knowledge="# Map\n", quiz=SAMPLE_QUIZ, review=REVIEW, report="# Report\n"
    )


def test_step_paced_run_turns_syllabus_and_terminal_quiz_answers_into_report(project, fake_model, tmp_path):
    (tmp_path / "syllabus.txt").write_text("Only sums of unit fractions are examined.")
    state = project.run_spec(name="timed_practice", params=PARAMS | {"materials": str(tmp_path / "syllabus.txt")})
    assert (state.status, get_task_statuses(state)["map"]) == ("created", "pending")
    assert "Only sums of unit fractions" in fake_model.get_prompts("materials")[0]
    project.send_command("continue")
    assert get_task_statuses(project.send_command("continue"))["practice"] == "waiting"
    assert "exactly 3 multiple-choice" in fake_model.get_prompts("quiz")[0]
    project.send_command("approve")
    assert "quiz.py r1-quiz.json --minutes 5" in project.send_command("continue").tasks["sitting"].summary

    (tmp_path / "r1-quiz.json").write_text(project.run_cli("show", "r1", "quiz").stdout)
    with QuizSession(tmp_path / "r1-quiz.json", "--out", "r1/learner-state.json") as session:
        session.answer_questions("a", "d", "q")
    project.run_cli("submit", "r1", "sitting", str(tmp_path / "r1/learner-state.json"))

    project.send_command("continue")
    expected_marks = "- Question 1: right\n- Question 2: wrong, chose D\n- Question 3: unanswered\n"
    assert expected_marks in fake_model.get_prompts("review")[0]
    assert "correct 1, total 3, accuracy 0.33" in fake_model.get_prompts("review")[0]
    assert project.send_command("continue").status == "completed"
    assert project.read_file("practice/r1/report.md") == "# Report\n"
    assert len(fake_model.requests) == 5
    assert project.verify_run() == []


def test_github_comment_regenerates_quiz_and_merge_submits_answers(project, fake_model, fake_github):
    def continue_run():
        fake_github.alice.post_comment(fake_github.issues[0], "/zoo continue")
        return project.sync_run()

    project.run_spec(name="timed_practice", params=PARAMS, github=True)
    assert "They gave no materials" in fake_model.get_prompts("materials")[0]
    continue_run()
    continue_run()
    pull = fake_github.get_pull("zoo/r1/gate/practice")
    fake_model.set_artifact_contents(quiz=SAMPLE_QUIZ | {"title": "Harder fractions"})
    fake_github.alice.request_changes(
        pull, "Too easy.", [{"path": "practice/r1/quiz.json", "line": 2, "body": "Say so."}]
    )
    project.sync_run()
    rework_prompt = fake_model.get_prompts("quiz")[1]
    assert all(fragment in rework_prompt for fragment in ("Too easy.", "Say so.", "practice/r1/quiz.json:2"))
    fake_github.alice.merge(pull, "rebase")
    continue_run()

    pull = fake_github.get_pull("zoo/r1/gate/sitting")
    assert "3 questions in 5 minutes" in pull.body
    answers = {"answers": [{"number": 3, "choice": "C", "seconds": 20}]}
    fake_github.alice.commit_files(pull.branch, {"practice/r1/learner-state.json": json.dumps(answers)})
    fake_github.alice.merge(pull)
    continue_run()
    assert "- Question 3: right" in fake_model.get_prompts("review")[0]
    assert continue_run().status == "completed"
    delivery_pull = fake_github.pulls[-1]
    assert delivery_pull.base == "main"
    assert "Harder fractions" in fake_github.read_file(delivery_pull.branch, "practice/r1/quiz.json")
    assert fake_github.read_file(delivery_pull.branch, "practice/r1/materials.json") is None


def test_denied_quiz_skips_sitting_stage(project):
    project.run_spec(name="timed_practice", params=PARAMS)
    project.send_command("continue")
    project.send_command("continue")
    state = project.send_command("deny")
    assert (state.status, get_task_statuses(state)["sitting"]) == ("failed", "skipped")
