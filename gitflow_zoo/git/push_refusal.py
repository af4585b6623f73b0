"""Parses the output of a failed `git push` into its cause and the remedy."""

import re

from msgspec import Struct

from gitflow_zoo.errors import ZooError

WORKFLOW_DIRECTORY = ".github/workflows"

_NOISE_PATTERN = re.compile(
    r"To |Done$|error: (failed to push some refs|atomic push failed)|Resolving deltas|=\t"
    r"|!\t.*\(atomic (push|transaction) fail|[—\s]*$"
)
_SECRET_HEADING_PATTERN = re.compile(r"^—— (.+?) —+$", re.M)
_SECRET_LOCATION_PATTERN = re.compile(r"^- (?:blob id: (\w+)|commit: (\w+)(?:\npath: (.+?)(?::(\d+))?)?)$", re.M)
_WORKFLOW_PATTERN = re.compile(r"refusing to allow .+? to create or update workflow `?(.+?)`? without")
_REMEDIES = (
    (
        r"workflow can be created or updated due to timeout",
        "The check for changed workflow files timed out. Try again, or use a token that may write workflows.",
    ),
    (r"GH001|file size limit", "Make the task's output smaller, or store it with Git LFS."),
    (
        r"protected branch|is protected from|rule violations",
        "A rule on the zoo/** branches blocks the engine's pushes. `zoo doctor` shows one that works.",
    ),
    (r"\[remote rejected\]", "Fix the cause that origin gives."),
    (r"", "Check the network, and that the token has write access to the repository's contents: `zoo doctor`."),
)


class SecretLocation(Struct, frozen=True, kw_only=True):
    """Where push protection found a secret: in the blob `blob`, at `path` in `commit`, or else in `commit` itself."""

    blob: str = ""
    commit: str = ""
    path: str = ""
    line: str = ""


class DetectedSecret(Struct, frozen=True):
    kind: str
    locations: tuple[SecretLocation, ...]
    unblock_url: str

    def describe_finding(self, location: str) -> str:
        """Return a line that names the secret's kind and `location`, and one with the link that allows it."""
        unblock_line = f"\nIf it is safe to push, allow it at {self.unblock_url}" if self.unblock_url else ""
        return f"push protection found a secret: {self.kind} in {location}.{unblock_line}"


class PushRefusal:
    """The reason why a push failed, from git's `output`."""

    def __init__(self, output: str) -> None:
        lines = (line.removeprefix("remote:").strip() for line in output.splitlines())
        self._text = "\n".join(line for line in lines if not _NOISE_PATTERN.match(line))
        self.is_rejected_by_origin = "[remote rejected]" in output
        """True if origin received the push and declined it. Otherwise the network or the credentials failed."""
        self.secrets = _parse_secrets(self._text)
        self.workflow_path = match[1] if (match := _WORKFLOW_PATTERN.search(self._text)) else None
        """The workflow file that the token may not create or update, if that is the cause."""

    def format_cause(self) -> str:
        if not self.secrets:
            return re.sub(r"(?m)^!\t\w*:refs/heads/(\S+)\t", r"\1: ", self._text)
        findings = []
        for secret in self.secrets:
            first = secret.locations[0] if secret.locations else SecretLocation()
            location = f"{first.path}:{first.line}".rstrip(":") or first.blob or first.commit or "the push"
            findings.append(secret.describe_finding(location))
        return "\n".join(findings)

    def format_remedy(self) -> str:
        if self.secrets:
            return "Remove the secret from every commit that has it, or allow it."
        if self.workflow_path:
            return "Push with a token that may write workflows."
        return next(remedy for pattern, remedy in _REMEDIES if re.search(pattern, self._text))


class PushFailedError(ZooError):
    """A push failed because of `refusal`. `remedy` replaces the general one, and `next_step` follows it."""

    def __init__(self, refusal: PushRefusal, next_step: str = "", remedy: str = "") -> None:
        self.refusal = refusal
        advice = f"{remedy or refusal.format_remedy()} {next_step}".strip()
        super().__init__(f"origin refused the push:\n{refusal.format_cause()}\n{advice}")


def _parse_secrets(text: str) -> list[DetectedSecret]:
    _, *parts = _SECRET_HEADING_PATTERN.split(text)
    return [
        DetectedSecret(
            kind,
            tuple(
                SecretLocation(blob=blob, commit=commit, path=path, line=line)
                for blob, commit, path, line in _SECRET_LOCATION_PATTERN.findall(section)
            ),
            match[0] if (match := re.search(r"https?://\S+/unblock-secret/\S+", section)) else "",
        )
        for kind, section in zip(parts[::2], parts[1::2], strict=True)
    ]
