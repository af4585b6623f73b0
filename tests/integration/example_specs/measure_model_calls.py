"""Print the number and size of the model requests that shipped specs make against the fake Messages API.

Usage: python -m tests.integration.example_specs.measure_model_calls
"""

import json
import shutil
import tempfile
from pathlib import Path

from tests.integration.example_specs import test_chapters as chapters
from tests.integration.example_specs import test_feature as feature
from tests.integration.example_specs import test_risk_report as risk
from tests.integration.example_specs import test_routed_answer as routed
from tests.integration.example_specs import test_timed_practice as practice
from tests.integration.example_specs.artifact_model import FakeArtifactModel
from tests.support.project import ProjectDriver

BYTES_PER_TOKEN = 4
PRACTICE_CONTENTS = {
    "materials": practice.MATERIALS,
    "knowledge": "# Map",
    "quiz": practice.SAMPLE_QUIZ,
    "review": practice.REVIEW,
}
ROUTED_ANSWER_CONTENTS = {"findings": "Found.", "answer": "The Moon.", "grade": routed.build_grade(0.95)}
CHAPTERS_CONTENTS = {
    "script": chapters.build_script(**dict.fromkeys("abcde", "A point")),
    "drafts": chapters.generate_draft,
}

SCENARIOS = [
    ("release_notes", "one round", {}, {}),
    ("timed_practice", "3 questions", practice.PARAMS, PRACTICE_CONTENTS | {"report": "# Report"}),
    (
        "routed_answer",
        "direct, one pass",
        {"question": "Why?"},
        ROUTED_ANSWER_CONTENTS | {"route": routed.DIRECT_ROUTE},
    ),
    (
        "routed_answer",
        "search, one pass",
        {"question": "Why?"},
        ROUTED_ANSWER_CONTENTS | {"route": routed.SEARCH_ROUTE},
    ),
    ("chapters", "5 chapters", {"topic": "Tides"}, CHAPTERS_CONTENTS | {"voice_overs": "Spoken."}),
    (
        "feature",
        "tests pass at once",
        feature.PARAMS,
        {"plan": "# Plan", "code": feature.FAILING_FILES | feature.FIXED_FILES},
    ),
    ("risk_report", "up to its gate", risk.PARAMS, {"summary": risk.SUMMARY, "risks": risk.RISKS}),
]


def measure_request_sizes(home_directory, spec_name, params, artifact_contents):
    """Run the spec `spec_name` without rejections, and return the size in bytes of each model request."""
    project = ProjectDriver(home_directory)
    shutil.copytree(Path(__file__).parents[3] / "specs", project.root / "specs")
    project.commit_files(
        {"q3.txt": "Cash was 6m.\n", "specs/risk_report/mail.py": "# No mail server is needed here.\n"}
    )
    (home_directory / "learner-state.json").write_text('{"answers": [{"number": 1, "choice": "A", "seconds": 9}]}')
    with FakeArtifactModel() as model:
        project.environ |= model.environ | {"SMTP_URL": "unused", "SMTP_PASSWORD": "unused"}
        model.set_artifact_contents(**artifact_contents)
        state = project.run_spec(name=spec_name, params=params)
        while state.status != "completed" and "risk_review" not in state.gates:
            if "sitting" in state.gates:
                with project.open_zoo() as zoo:
                    state = zoo.submit("r1", "sitting", [home_directory / "learner-state.json"])
            else:
                state = project.send_command("approve" if state.gates else "continue")
    return [len(json.dumps(request, separators=(",", ":")).encode()) for request in model.requests]


if __name__ == "__main__":
    print("| spec | path | calls | largest request, bytes | all requests, bytes | input tokens, estimated |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    for spec_name, scenario_label, params, artifact_contents in SCENARIOS:
        with tempfile.TemporaryDirectory() as home_directory:
            request_sizes = measure_request_sizes(Path(home_directory).resolve(), spec_name, params, artifact_contents)
        estimated_token_count = round(sum(request_sizes) // BYTES_PER_TOKEN, -2)
        size_cells = f"{len(request_sizes)} | {max(request_sizes, default=0):,} | {sum(request_sizes):,}"
        print(f"| {spec_name} | {scenario_label} | {size_cells} | {estimated_token_count:,} |")
