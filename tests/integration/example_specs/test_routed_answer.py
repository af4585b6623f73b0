"""Tests each route of the routed_answer example spec."""

import threading

import pytest

from tests.support.project import get_task_statuses

DIRECT_ROUTE = {"reason": "It is settled.", "route": "direct", "searches": []}
SEARCHES = [{"aim": f"Side {name}", "query": f"tides {name}"} for name in "ABC"]
SEARCH_ROUTE = {"reason": "It may have changed.", "route": "search", "searches": SEARCHES}
ANSWER_PATH = "answers/r1/answer.md"


def build_grade(score, confidence=0.9):
    return {"problems": [f"Worth only {score}"], "score": score, "doubts": [], "confidence": confidence}


def start_run(project):
    return project.run_spec(name="routed_answer", params={"question": "Why are there tides?"})


def test_direct_route_skips_search_and_review(project, fake_model):
    fake_model.set_artifact_contents(route=DIRECT_ROUTE, answer="The Moon.\n", grade=build_grade(0.95))
    state = start_run(project)
    assert (state.status, get_task_statuses(state)["search"]) == ("completed", "skipped")
    assert project.read_file(ANSWER_PATH) == "The Moon.\n"
    assert len(fake_model.requests) == 3


def test_three_searches_run_concurrently_and_all_findings_reach_answer_prompt(project, fake_model, monkeypatch):
    # The barrier delays the start of the first response, which the other items would wait for.
    monkeypatch.setattr("gitflow_zoo.agents.prompt_cache.MAX_WAIT_SECONDS", 0)
    barrier = threading.Barrier(3, timeout=30)

    def generate_findings(prompt):
        barrier.wait()
        return next(f"Found for {search['query']}\n" for search in SEARCHES if f"Yours is: {search['aim']}" in prompt)

    fake_model.set_artifact_contents(
        route=SEARCH_ROUTE, findings=generate_findings, answer="The Moon.\n", grade=build_grade(0.95)
    )
    assert start_run(project).status == "completed"
    assert all(f"Found for tides {name}" in fake_model.get_prompts("answer")[0] for name in "ABC")
    assert len(fake_model.requests) == 6


def test_search_route_with_fewer_than_three_searches_is_requested_again(project, fake_model):
    fake_model.set_artifact_contents(
        route=[SEARCH_ROUTE | {"searches": SEARCHES[:2]}, DIRECT_ROUTE], answer="The Moon.\n", grade=build_grade(0.95)
    )
    assert start_run(project).status == "completed"
    assert len(fake_model.get_prompts("route")) == 2


@pytest.mark.parametrize(("scores", "expected_pass_count"), [([0.9, 0.91], 2), ([0.5, 0.6, 0.7], 3)])
def test_refinement_stops_above_score_threshold_or_after_three_passes(project, fake_model, scores, expected_pass_count):
    fake_model.set_artifact_contents(
        route=DIRECT_ROUTE,
        answer=[f"Draft {number}\n" for number in range(1, 9)],
        grade=[build_grade(score) for score in scores],
    )
    assert start_run(project).status == "completed"
    assert project.read_file(ANSWER_PATH) == f"Draft {expected_pass_count}\n"
    assert f"Worth only {scores[0]}" in fake_model.get_prompts("answer")[1]


def test_low_confidence_requires_review_and_reviewer_edit_becomes_result(project, fake_model):
    fake_model.set_artifact_contents(route=DIRECT_ROUTE, answer="The wind.\n", grade=build_grade(0.95, confidence=0.4))
    assert get_task_statuses(start_run(project))["review"] == "waiting"
    assert project.read_file(ANSWER_PATH) is None
    with project.open_zoo() as zoo:
        zoo.edit("r1", "answer", lambda paths: paths[0].write_text("The Moon.\n"))
    assert project.send_command("approve").status == "completed"
    assert project.read_file(ANSWER_PATH) == "The Moon.\n"
    assert len(fake_model.requests) == 3


def test_rejected_answer_is_regraded_and_reviewed_again_despite_high_confidence(project, fake_model):
    fake_model.set_artifact_contents(
        route=DIRECT_ROUTE,
        answer=["The wind.\n", "The Moon.\n"],
        grade=[build_grade(0.95, 0.4), build_grade(0.95, 0.99)],
    )
    start_run(project)
    assert get_task_statuses(project.send_command("reject", text="Think of gravity."))["review"] == "waiting"
    assert "Think of gravity." in fake_model.get_prompts("answer")[1]
    assert "The Moon." in fake_model.get_prompts("grade")[1]
    assert project.send_command("deny").status == "failed"
    assert project.read_file(ANSWER_PATH) is None
