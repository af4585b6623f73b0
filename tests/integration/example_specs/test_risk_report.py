"""Tests the risk_report example spec against a real SMTP server on loopback."""

import email
import email.policy
import socket
import ssl

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from gitflow_zoo.errors import Refused
from tests.support.project import ALICE, BOB, CAROL, get_task_statuses, wait_until

PASSWORD = "correct horse battery"
PARAMS = {"report": "q3.txt", "recipients": "board@example.com, audit@example.com", "sender": "risk@example.com"}
SUMMARY = "# Müller AG, third quarter\n\nCash fell by 40% to €6m.\n"
RISKS = {
    "risks": [
        {"title": "One customer", "evidence": "31% of sales, p. 9", "severity": "medium", "action": "Read the deal"},
        {"title": "Covenant", "evidence": "3.4 against 3.5, p. 4", "severity": "high", "action": "Ask the bank"},
    ],
    "reason": "There is little headroom.",
    "overall": "high",
}


class RecordingSmtpHandler:
    """An aiosmtpd handler that records messages and rejects the recipient `unknown_address`."""

    def __init__(self):
        self.messages = []
        self.on_message = lambda: None
        self.unknown_address = "gone@example.com"

    def authenticate_user(self, server, session, envelope, mechanism, credentials):
        return AuthResult(success=credentials == (b"risk@example.com", PASSWORD.encode()), handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address == self.unknown_address:
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        self.recipients = envelope.rcpt_tos
        self.on_message()
        return "250 OK"


@pytest.fixture(autouse=True)
def mailbox(request, project, fake_model, tmp_path):
    certificate_authority, tls_context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate_authority.issue_cert("127.0.0.1").configure_cert(tls_context)
    certificate_authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    url, server_options = {
        "starttls": ("smtp://risk@example.com@127.0.0.1", {"tls_context": tls_context, "auth_required": True}),
        "tls": ("smtps://risk%40example.com@127.0.0.1", {"ssl_context": tls_context, "auth_require_tls": False}),
        # 127.1 also resolves to 127.0.0.1, but the script treats it as a remote host.
        "plain": ("smtp://risk@example.com@127.1", {"auth_require_tls": False}),
    }[getattr(request, "param", "starttls")]
    handler = RecordingSmtpHandler()
    server = Controller(
        handler,
        "127.0.0.1",
        port,
        server_hostname="localhost",
        authenticator=handler.authenticate_user,
        **server_options,
    )
    server.start()
    project.environ |= {"SMTP_URL": f"{url}:{port}", "SMTP_PASSWORD": PASSWORD, "SSL_CERT_FILE": f"{tmp_path}/ca.pem"}
    project.commit_files({"q3.txt": "Cash was 6m, down from 10m.\n"})
    fake_model.set_artifact_contents(summary=SUMMARY, risks=RISKS)
    yield handler
    server.stop()


def start_run(project, **params):
    return project.run_spec(name="risk_report", params=PARAMS | params)


def test_mail_is_sent_once_after_two_distinct_approvers(project, fake_model, mailbox):
    start_run(project)
    assert "down from 10m" in fake_model.get_prompts("summary")[0]
    project.send_command("approve", by=ALICE)
    assert (project.send_command("approve", by=ALICE).status, mailbox.messages) == ("waiting_gate", [])
    assert project.send_command("approve", by=BOB).status == "completed"
    project.sync_run()
    [message] = mailbox.messages
    assert mailbox.recipients == ["board@example.com", "audit@example.com"]
    assert message["Subject"] == "Risk report: Müller AG, third quarter"
    body = message.get_content()
    assert body.index("€6m") < body.index("1. Covenant (high)") < body.index("2. One customer (medium)")
    assert message["Message-ID"] in project.read_state().tasks["send"].summary
    assert project.read_file("reports/r1/WITHDRAWN.md") is None
    assert PASSWORD not in project.run_git("log", "--all", "--patch")
    assert len(fake_model.requests) == 1


def test_rerun_cannot_change_locked_summary_after_sending(project, fake_model, mailbox):
    start_run(project)
    project.send_command("approve", by=ALICE)
    project.send_command("approve", by=BOB)
    fake_model.set_artifact_contents(summary="# All is well\n")
    with pytest.raises(Refused, match="locked"):
        project.send_command("rerun", "summarise")
    assert (project.read_file("reports/r1/summary.md"), len(mailbox.messages)) == (SUMMARY, 1)
    assert project.run_cli("show", "r1", "summary").stdout == SUMMARY
    assert len(fake_model.requests) == 1


def test_github_approval_and_merge_by_second_person_send_mail(project, mailbox, fake_github):
    project.run_git("push", "-q", "origin", "main")
    project.run_spec(name="risk_report", params=PARAMS, github=True)
    pull = fake_github.get_pull("zoo/r1/gate/risk_review")
    assert "board@example.com" in pull.body
    fake_github.alice.approve_pull(pull)
    fake_github.mallory.approve_pull(pull)
    assert (project.sync_run().status, mailbox.messages) == ("waiting_gate", [])
    fake_github.bob.merge(pull)
    assert (project.sync_run().status, len(mailbox.messages)) == ("completed", 1)


@pytest.mark.parametrize("mailbox", ["plain"], indirect=True)
def test_password_is_not_sent_unencrypted_to_remote_host(project):
    assert "STARTTLS extension not supported" in start_run(project).tasks["check_mail"].captured_output


def test_new_draft_requires_two_new_votes(project, fake_model, mailbox):
    start_run(project)
    project.send_command("approve", by=ALICE)
    fake_model.set_artifact_contents(summary=SUMMARY + "\nDebt is due in May.\n")
    project.send_command("reject", text="Mention the debt.", by=BOB)
    assert (project.send_command("approve", by=BOB).status, mailbox.messages) == ("waiting_gate", [])
    project.send_command("approve", by=ALICE)
    assert "Debt is due in May." in mailbox.messages[0].get_content()


def test_head_of_risk_decides_alone_after_timeout(project, mailbox):
    spec = (project.root / "specs/risk_report.yml").read_text().replace("timeout: 2d", "timeout: 1ms")
    spec = spec.replace("risk_officer: {kind: human", f"risk_officer: {{kind: human, members: [{ALICE}, {BOB}]")
    spec = spec.replace("head_of_risk: {kind: human", f"head_of_risk: {{members: [{CAROL}], kind: human")
    project.write_spec(spec, "risk_report")
    start_run(project)
    wait_until(lambda: project.sync_run().gates["risk_review"].is_escalated)
    assert (project.send_command("approve", by=ALICE).status, mailbox.messages) == ("waiting_gate", [])
    assert project.send_command("approve", by=CAROL).status == "completed"
    assert len(mailbox.messages) == 1


def test_denial_records_withdrawal_and_sends_no_mail(project, mailbox):
    start_run(project)
    state = project.send_command("deny", text="The figures are unaudited.")
    assert (state.status, get_task_statuses(state)["send"], mailbox.messages) == ("failed", "skipped", [])
    assert "`zoo log r1`" in project.read_file("reports/r1/WITHDRAWN.md")
    assert project.read_file("reports/r1/summary.md") is None


@pytest.mark.parametrize(("outcome", "expected_message_count"), [("done", 1), ("retry", 2)])
def test_crash_while_sending_leaves_task_in_doubt_and_retry_keeps_message_id(
    project, mailbox, outcome, expected_message_count
):
    start_run(project)
    project.send_command("approve", by=BOB)
    with project.spawn_cli("approve", "r1") as engine_process:
        mailbox.on_message = lambda: (engine_process.kill(), engine_process.wait())
        engine_process.communicate()
    mailbox.on_message = lambda: None
    assert (get_task_statuses(project.sync_run())["send"], len(mailbox.messages)) == ("in_doubt", 1)
    assert project.send_command("resolve", "send", outcome=outcome).status == "completed"
    message_ids = [message["Message-ID"] for message in mailbox.messages]
    assert message_ids == [message_ids[0]] * expected_message_count


@pytest.mark.parametrize("mailbox", ["tls"], indirect=True)
def test_recipient_removed_during_review_is_reported_and_others_receive_mail(project, mailbox):
    start_run(project)
    mailbox.unknown_address = "audit@example.com"
    project.send_command("approve", by=ALICE)
    summary = project.send_command("approve", by=BOB).tasks["send"].summary
    assert summary.endswith("to board@example.com. The server refused audit@example.com.")
    assert mailbox.recipients == ["board@example.com"]


@pytest.mark.parametrize(
    ("environ", "params", "expected_error"),
    [
        ({"SMTP_PASSWORD": "another password"}, {}, "refused the login"),
        ({"SMTP_URL": ""}, {}, "SMTP_URL"),
        ({"SSL_CERT_FILE": "/dev/null"}, {}, "certificate verify failed"),
        ({}, {"recipients": "gone@example.com"}, "refuses gone@example.com: No such user"),
        ({}, {"recipients": "board"}, "Give plain addresses"),
        ({}, {"sender": "a@example.com\nBcc: b@example.com"}, "Give plain addresses"),
    ],
)
def test_invalid_mail_settings_fail_run_before_any_model_call(project, fake_model, environ, params, expected_error):
    project.environ |= environ
    state = start_run(project, **params)
    assert (state.status, fake_model.requests) == ("failed", [])
    assert expected_error in state.tasks["check_mail"].captured_output
    assert "Traceback" not in state.tasks["check_mail"].captured_output
