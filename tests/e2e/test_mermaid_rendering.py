"""Tests that Mermaid renders every diagram type, in Chromium."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from gitflow_zoo.core import events as ev
from gitflow_zoo.spec import loader
from gitflow_zoo.views import mermaid
from gitflow_zoo.views.escaping import sanitize_line
from tests.support.rendered_markdown import INJECTION_PAYLOAD
from tests.support.run_state_builder import CHAPTERS_SPEC, RunStateBuilder, build_letter_spec

SPECIAL_STAGE_NAMES = [
    *INJECTION_PAYLOAD.split("\n"),
    *("end", "`**b**`", "$$x$$", "fa:fa-car", "%%{init: {}}%%", "#35; &amp;", "1. one", "- two", "# 見出し", "a\\nb"),
    *("_a_ *b* ~~c~~", "style x:#f00;", "direction LR", "http://a.test", "---", "(a) [b] {c}"),
]
PAGE_TEMPLATE = """<!doctype html><meta charset="utf-8"><script src="{script}"></script><body><script>
mermaid.initialize({{startOnLoad: false}});
(async () => {{
  const results = {{}};
  for (const [name, source] of Object.entries({diagrams})) {{
    const figure = document.body.appendChild(document.createElement("figure"));
    try {{
      figure.innerHTML = (await mermaid.render("d" + Object.keys(results).length, source)).svg;
      results[name] = [...figure.querySelectorAll(".node")].map(node => node.textContent);
    }} catch (error) {{
      results[name] = String(error);
    }}
  }}
  document.body.appendChild(document.createElement("output")).textContent = JSON.stringify(results);
}})();
</script>"""


def render_in_chromium(diagrams, directory):
    """Map each name in `diagrams` to the texts of its rendered nodes, or to Mermaid's error message."""
    script_path = Path(os.environ["ZOO_TEST_NODE_MODULES"], "mermaid/dist/mermaid.min.js")
    page_path = directory / "diagrams.html"
    diagrams_json = json.dumps(diagrams).replace("<", "\\u003c")
    page_path.write_text(PAGE_TEMPLATE.format(script=script_path.as_uri(), diagrams=diagrams_json))
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH. Run: source .ci/programs"
    offline_options = [
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    options = ["--headless", "--no-sandbox", f"--user-data-dir={directory / 'profile'}", "--virtual-time-budget=60000"]
    command = [chromium, *offline_options, *options, "--dump-dom", page_path.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    return json.loads(html.unescape(re.search(r"<output>(.*)</output>", dom, re.DOTALL)[1]))


def remove_whitespace(text):
    """Remove whitespace and word joiners from `text`, because Mermaid drops the spaces at which it wraps lines."""
    return re.sub(r"[\s\u2060]", "", text)


def build_run_with_every_status(directory):
    statuses = ["done", "running", "waiting", "in_doubt", "failed", "skipped", "pending"]
    spec = {**CHAPTERS_SPEC, "stages": CHAPTERS_SPEC["stages"] | {status: {"run": "true"} for status in statuses}}
    run_builder = (
        RunStateBuilder(directory, spec)
        .expand_stage("draft", "abc")
        .finish_task("draft/a", {"a.md": ""})
        .finish_task("done")
        .start_task("running")
    )
    return run_builder.apply_events(
        ev.TaskSubmitted(task="waiting"),
        ev.TaskMarkedInDoubt(task="in_doubt", reason=""),
        ev.TaskFailed(task="failed", reason=""),
        ev.TaskSkipped(task="skipped", reason=""),
    )


def test_mermaid_renders_every_diagram_type_with_text_intact(tmp_path):
    spec_paths = loader.find_spec_files(Path(__file__).parents[2])
    workflows = {path.stem: loader.load_spec(path).workflow for path in spec_paths}
    named_stages = {f"n{index}": {"name": name, "run": "true"} for index, name in enumerate(SPECIAL_STAGE_NAMES)}
    workflows["names"] = RunStateBuilder(tmp_path, {"stages": named_stages}).state.workflow
    workflows["shapes"] = RunStateBuilder(tmp_path, build_letter_spec({"on_reject": "facts"})).state.workflow
    dependencies = {n: [f"n{m}" for m in range(20 * (n // 20) - 20, 20 * (n // 20)) if m >= 0] for n in range(300)}
    dense_stages = {f"n{n}": {"name": "|" * 99, "run": "true", "depends_on": dependencies[n]} for n in dependencies}
    diagrams = {f"spec {name}": mermaid.render_spec_diagram(workflow) for name, workflow in workflows.items()}
    diagrams |= {
        f"gate {name}": mermaid.render_gate_diagram(workflow, list(workflow.stages)[-1])
        for name, workflow in workflows.items()
    }
    run_builder = build_run_with_every_status(tmp_path)
    diagrams["run"] = mermaid.render_run_diagram(run_builder.state)
    diagrams["cancelled"] = mermaid.render_run_diagram(run_builder.apply_events(ev.RunCancelled()).state)
    diagrams["huge"] = mermaid.render_run_diagram(RunStateBuilder(tmp_path, {"stages": dense_stages}).state)

    node_texts = render_in_chromium(diagrams | {"broken": 'flowchart TD\n  a["x"y"] -->'}, tmp_path)

    assert "error" in node_texts.pop("broken").lower()
    assert {name: error for name, error in node_texts.items() if isinstance(error, str)} == {}
    stage_counts = {name: len(workflow.stages) for name, workflow in workflows.items()}
    assert {name: len(node_texts[f"spec {name}"]) for name in workflows} == stage_counts
    expected_labels = sorted(remove_whitespace(sanitize_line(name, 40)) for name in SPECIAL_STAGE_NAMES)
    assert sorted(map(remove_whitespace, node_texts["spec names"])) == expected_labels
    assert sum("youarehere" in remove_whitespace(text) for text in node_texts["gate feature"]) == 1
    assert remove_whitespace("draft 1 waiting, 2 pending") in map(remove_whitespace, node_texts["run"])
    assert len(node_texts["huge"]) == 101
    assert any(remove_whitespace(text).startswith("200morestagesand") for text in node_texts["huge"])
