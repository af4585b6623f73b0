"""Send the risk report by e-mail.

`check` verifies the login and the addresses without sending anything. `send` sends the approved summary and risks.
"""

from __future__ import annotations

import hashlib
import json
import os
import smtplib
import ssl
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from email.errors import MessageError
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate
from pathlib import Path
from urllib.parse import unquote, urlsplit

SMTP_TIMEOUT_SECONDS = 60
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
SEVERITIES = ("critical", "high", "medium", "low")


def main() -> None:
    senders, recipients = _parse_addresses("sender"), _parse_addresses("recipients")
    if len(senders) != 1:
        raise SystemExit("`sender` must be one address.")
    {"check": _verify_addresses, "send": _send_report}[sys.argv[1]](senders[0], recipients)


def _verify_addresses(sender: Address, recipients: list[Address]) -> None:
    with _connect_to_server() as server:
        # MAIL and RCPT without DATA: the server reports which addresses it accepts, and delivers nothing.
        for send_command, address in [(server.mail, sender), *((server.rcpt, recipient) for recipient in recipients)]:
            code, reason = send_command(address.addr_spec)
            if code >= 500:
                raise SystemExit(f"The mail server refuses {address}: {reason.decode(errors='replace')}")


def _send_report(sender: Address, recipients: list[Address]) -> None:
    message = _build_message(sender, recipients)
    with _connect_to_server() as server:
        refused_addresses = server.send_message(message)
    # A refused address is reported but does not fail the stage, because a rerun would send the other recipients a
    # duplicate.
    accepted_addresses = ", ".join(
        recipient.addr_spec for recipient in recipients if recipient.addr_spec not in refused_addresses
    )
    summary = f"Sent {message['Message-ID']} to {accepted_addresses}."
    if refused_addresses:
        summary += f" The server refused {', '.join(refused_addresses)}."
    Path(os.environ["ZOO_SUMMARY"]).write_text(summary, "utf-8")
    print(summary)


def _parse_addresses(param_name: str) -> list[Address]:
    """Parse the comma-separated addresses in the run parameter `param_name`, and exit if one is invalid."""
    value = os.environ[f"ZOO_PARAM_{param_name.upper()}"]
    try:
        return [Address(addr_spec=address.strip()) for address in value.strip(", ").split(",")]
    except (MessageError, ValueError, IndexError):
        raise SystemExit(f"`{param_name}` is {value!r}. Give plain addresses, such as risk@example.com.") from None


def _build_message(sender: Address, recipients: list[Address]) -> EmailMessage:
    summary = Path(os.environ["ZOO_INPUT_SUMMARY"]).read_text("utf-8-sig").strip()
    assessment = json.loads(Path(os.environ["ZOO_INPUT_RISKS"]).read_bytes())
    sorted_risks = sorted(assessment["risks"], key=lambda risk: SEVERITIES.index(risk["severity"]))
    risk_paragraphs = [
        f"{number}. {risk['title']} ({risk['severity']})\n   Evidence: {risk['evidence']}\n   Next: {risk['action']}"
        for number, risk in enumerate(sorted_risks, 1)
    ]
    message = EmailMessage()
    message["From"], message["To"], message["Date"] = sender, recipients, formatdate(localtime=True)
    message["Subject"] = " ".join(["Risk report:", *summary.partition("\n")[0].lstrip("#").split()])
    # The Message-ID is stable across attempts and crashes, so you can search the server's log for it, and a mailbox
    # can discard a duplicate.
    digest = hashlib.sha256(os.environ["ZOO_IDEMPOTENCY_KEY"].encode()).hexdigest()[:32]
    message["Message-ID"] = f"<{digest}@{sender.domain}>"
    overall_heading = f"## Overall risk: {assessment['overall']}"
    message.set_content(
        "\n\n".join([summary, overall_heading, assessment["reason"], *risk_paragraphs]), cte="quoted-printable"
    )
    return message


@contextmanager
def _connect_to_server() -> Iterator[smtplib.SMTP]:
    """Yield a connection to the server in `SMTP_URL`, logged in if the URL has a user name.

    TLS is required unless the server is on a loopback host.
    """
    try:
        url = urlsplit(os.environ.get("SMTP_URL", "").strip())
        if url.scheme not in ("smtp", "smtps") or not url.hostname or url.password:
            raise SystemExit("Set the secret SMTP_URL, as smtp://USER@HOST:587, and put any password in SMTP_PASSWORD.")
        if url.username and not os.environ.get("SMTP_PASSWORD"):
            raise SystemExit("SMTP_URL names a user, so set the secret SMTP_PASSWORD too.")
        tls_context = ssl.create_default_context()
        if url.scheme == "smtps":
            server: smtplib.SMTP = smtplib.SMTP_SSL(
                url.hostname, url.port or 465, timeout=SMTP_TIMEOUT_SECONDS, context=tls_context
            )
        else:
            server = smtplib.SMTP(url.hostname, url.port or 587, timeout=SMTP_TIMEOUT_SECONDS)
        with closing(server):
            server.ehlo()
            if url.scheme == "smtp" and (server.has_extn("starttls") or url.hostname not in LOOPBACK_HOSTS):
                server.starttls(context=tls_context)
            if url.username:
                server.login(unquote(url.username), os.environ["SMTP_PASSWORD"])
            yield server
            with suppress(OSError):  # The message is already sent, so a failed QUIT is not an error.
                server.quit()
    except smtplib.SMTPAuthenticationError:
        raise SystemExit("The mail server refused the login. Check SMTP_PASSWORD and the user in SMTP_URL.") from None
    except (OSError, ValueError) as error:
        raise SystemExit(f"The mail server failed: {error}. Check SMTP_URL and the addresses.") from None


if __name__ == "__main__":
    main()
