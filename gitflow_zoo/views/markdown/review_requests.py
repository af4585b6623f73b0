"""Track when reviews must be requested: in each round, on escalation, and when votes or code owners change."""

from collections import defaultdict

from gitflow_zoo.core import events as ev


class ReviewRequestTracker:
    """Tracks the review requests and stale votes of each gate, from events applied in ledger order."""

    def __init__(self) -> None:
        self.request_seq_by_gate: dict[str, int] = {}
        """For each gate, the `seq` of the last event that requires a review request."""
        self.stale_voters_by_seq: dict[int, list[str]] = {}
        """The reviewers who voted for outdated content, by the `seq` of the event that made or found it outdated."""
        self.stale_voters_by_gate: dict[str, list[str]] = defaultdict(list)
        """The same reviewers, by gate."""
        self._votes_by_gate: dict[str, dict[str, str]] = defaultdict(dict)
        """The commit that each vote is for, by gate and voter."""
        self._current_commits_by_gate: dict[str, set[str]] = defaultdict(set)
        """For each gate, the commits that contain its current submissions."""
        self._outdated_commits: set[str] = set()
        self._owners_by_gate: dict[str, set[tuple[str, str]]] = {}
        """The code owners in the last lookup for each gate, each with the `edit_digest` of their files."""

    def apply_event(self, event: ev.AnyEvent, opens_round: bool) -> None:
        match event:
            case ev.GateProposed() if opens_round:
                self.request_seq_by_gate[event.gate], self._votes_by_gate[event.gate] = event.seq, {}
                self._outdated_commits |= self._current_commits_by_gate.pop(event.gate, set())
                self._current_commits_by_gate[event.gate].add(event.head)
            case ev.GateEdited() if event.outputs:
                self._outdated_commits |= self._current_commits_by_gate.pop(event.gate, set())
                self._current_commits_by_gate[event.gate].add(event.head)
                self._dismiss_stale_votes(event)
            case ev.GateProposed() | ev.GateEdited():
                self._current_commits_by_gate[event.gate].add(event.head)
            case ev.VoteCast():
                self._votes_by_gate[event.gate][event.by] = event.head
                self._dismiss_stale_votes(event)
            case ev.VoteWithdrawn() | ev.GateRejected():
                self._votes_by_gate[event.gate].pop(event.by, None)
            case ev.CodeOwnersResolved():
                owners = {(owner, group.edit_digest) for group in event.groups for owner in group.owners}
                if not owners <= self._owners_by_gate.get(event.gate, set()):
                    self.request_seq_by_gate[event.gate] = event.seq
                self._owners_by_gate[event.gate] = owners
            case ev.GateEscalated():
                self.request_seq_by_gate[event.gate] = event.seq

    def _dismiss_stale_votes(self, event: ev.GateEdited | ev.VoteCast) -> None:
        votes = self._votes_by_gate[event.gate]
        if stale_voters := [voter for voter, head in votes.items() if head in self._outdated_commits]:
            self._votes_by_gate[event.gate] = {
                voter: head for voter, head in votes.items() if voter not in stale_voters
            }
            self.stale_voters_by_seq[event.seq] = stale_voters
            self.request_seq_by_gate[event.gate] = event.seq
            self.stale_voters_by_gate[event.gate] += stale_voters
