"""Finds the objects and events that contain the secrets for which push protection refused a push."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.values import ArtifactMap, TreeEntry, flatten_artifacts
from gitflow_zoo.git.push_refusal import DetectedSecret
from gitflow_zoo.git.trees import TreeStore, get_entry_oid
from gitflow_zoo.storage.ledger import parse_trailers


class RefusedContent:
    """The blobs and the ledger commits in which `secrets` were found."""

    def __init__(self, trees: TreeStore, secrets: Sequence[DetectedSecret]) -> None:
        self._trees = trees
        self._secrets_by_blob: dict[str, DetectedSecret] = {}
        self._secrets_by_seq: dict[int, DetectedSecret] = {}
        """The secrets in the messages of ledger commits, by each event in such a commit."""
        for secret in secrets:
            for location in secret.locations:
                commit = location.commit and trees.objects.resolve_commit(location.commit)
                if location.blob:
                    self._secrets_by_blob[location.blob] = secret
                elif commit and location.path:
                    entry = trees.get_entry(trees.get_commit_tree(commit), location.path)
                    self._secrets_by_blob |= {get_entry_oid(entry): secret} if entry else {}
                elif commit:
                    self._secrets_by_seq |= dict.fromkeys(self._get_seq_range(commit), secret)

    def _get_seq_range(self, commit: str) -> range:
        def read_last_seq(oid: str) -> int:
            seq = parse_trailers(self._trees.objects.read_commit(oid).message).get("Seq", "")
            return int(seq) if seq.isdecimal() else 0

        parents = self._trees.objects.read_commit(commit).parents
        return range(read_last_seq(parents[0]) + 1 if parents else 1, read_last_seq(commit) + 1)

    def iter_findings(self, entry: TreeEntry, path: str = "./") -> Iterator[str]:
        """Yield a description of each refused file in `entry`, which is located at `path`."""
        for file_path, file_entry in self._trees.iter_files(entry, path):
            if secret := self._secrets_by_blob.get(get_entry_oid(file_entry)):
                yield secret.describe_finding(file_path)

    def replace_event(self, event: ev.AnyEvent) -> ev.AnyEvent:
        """Return `event` if it has no refused content. Otherwise return a failure, or a copy without its log."""
        if isinstance(event, ev.TaskFinished | ev.DraftSaved):
            versions = (event.draft,) if isinstance(event, ev.DraftSaved) else (event.outputs, event.generated_outputs)
            if findings := self._list_output_findings(*versions):
                return ev.TaskFailed(task=event.task, reason="\n".join(findings), seq=event.seq, time=event.time)
        if not (secret := self._secrets_by_seq.get(event.seq)):
            return event
        notice = f"This text was removed from a commit in which push protection found a secret: {secret.kind}."
        if isinstance(event, ev.TaskFailed):
            return replace(event, captured_output=event.captured_output and notice)
        if isinstance(event, ev.TaskFinished):
            loop_failure_output = event.loop_failure_output and notice
            answers = tuple(replace(answer, text="") for answer in event.answers)
            summary = event.summary and notice
            return replace(event, summary=summary, answers=answers, loop_failure_output=loop_failure_output)
        return event

    def _list_output_findings(self, *versions: ArtifactMap) -> list[str]:
        entries = (item for version in versions for item in flatten_artifacts(version).items())
        return list(dict.fromkeys(finding for path, entry in entries for finding in self.iter_findings(entry, path)))
