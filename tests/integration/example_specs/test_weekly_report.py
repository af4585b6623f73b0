"""Tests the weekly_report example spec on the fake GitHub."""


def list_reports(github):
    return [issue for issue in github.issues if issue.title == "Weekly report"]


def test_report_follows_up_on_last_one_and_is_posted_after_its_gate(project, fake_model, fake_github):
    for report_count, body in enumerate(["The release is stuck.", "It has shipped."]):
        fake_model.set_artifact_contents(report=lambda _prompt, body=body: [{"title": "Weekly report", "body": body}])
        project.run_spec(name="weekly_report", run=f"r{report_count}", github=True)
        assert len(list_reports(fake_github)) == report_count
        fake_github.bob.merge(fake_github.get_pull(f"zoo/r{report_count}/gate/write"))
        assert project.sync_run(f"r{report_count}").status == "completed"
        assert body in list_reports(fake_github)[report_count].body
    assert ["The release is stuck." in prompt for prompt in fake_model.get_prompts("report")] == [False, True]
