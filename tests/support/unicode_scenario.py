"""A gated run through the CLI, with non-ASCII paths and text."""

UNICODE_DRAFT_PATH = "résumé 文/r1 é.md"
UNICODE_SPEC = """
params: {topic: {}}
artifacts: {draft: "résumé 文/{{ run.id }} é.md", final: out/final.txt}
gates: {review: {}}
stages:
  write:
    outputs: draft
    gate: review
    run: |
      { cat lib/a.txt; echo "$ZOO_PARAM_TOPIC {{.Name}}"; cat "$ZOO_REVIEW_NOTES"; } > "$ZOO_OUTPUT_DRAFT"
  finish: {inputs: draft, outputs: final, run: 'cat "$ZOO_INPUT_DRAFT" > "$ZOO_OUTPUT_FINAL"'}
"""
UNICODE_PROJECT_FILES = {"lib/a.txt": "A\n", "specs/flow.yml": UNICODE_SPEC}


def run_unicode_scenario(project, *options, spec="flow"):
    project.run_cli("run", spec, "--id", "r1", "-p", "topic=测验 é", *options)
    project.run_cli("reject", "r1", "-m", "改 é", "-c", f"{UNICODE_DRAFT_PATH}:2:太短")
    with project.open_zoo() as zoo:
        assert f"+++ b/{UNICODE_DRAFT_PATH}\t\n@@ -1,2 +1," in zoo.diff("r1")
    assert project.send_command("approve").status == "completed"
    with project.open_zoo() as zoo:
        final_text = zoo.files("r1", "final")[0].read().decode()
        assert zoo.verify("r1") == []
    assert final_text.startswith("A\n测验 é {{.Name}}\n")
    assert "改 é" in final_text and "太短" in final_text
