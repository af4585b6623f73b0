"""The checks of invariants 1 and 7 for a moving base. They use recorded actions and Git contents, never `State`."""

import re

from tests.simulation.delivery.line_history import CODE_PATHS, GATED_KINDS, LineHistory, render_files
from tests.simulation.invariants import InvariantChecker, check_invariant
from tests.simulation.spec_generator import APPROVER_LOGINS, SENIOR_LOGIN

CODE_GATE = "code"


class DeliveryChecker(InvariantChecker):
    def __init__(self, spec, clock):
        super().__init__(spec, clock)
        self.history = LineHistory()
        self.read_ledger_text = str
        self.is_writer_command = "run" in spec["stages"].get("write", spec["stages"]["code"])
        self._outputs_by_new_token = {}
        """For each token that a worker wrote, the sequence number and all the tokens of that output."""
        self._last_reviewed_output = (-1, ())
        """The newest output that reached a gate branch. A run can complete only by accepting it."""
        self.has_review_started = False
        self.open_gate_edits = []
        """The edits that users made to a gate that was certainly open, and that no user has discarded."""

    def split_into_reviewed_units(self, path, content):
        """Make approval apply to each changed line, so that it survives a clean merge with base changes."""
        if path not in CODE_PATHS:
            return [(path, content)]
        return [(CODE_GATE, token.name) for token in self.history.find_tokens(content) if token.kind in GATED_KINDS]

    def record_worker_output(self, new_tokens, all_tokens):
        self._outputs_by_new_token |= dict.fromkeys(new_tokens, (len(self._outputs_by_new_token), all_tokens))

    def record_gate_files(self, files):
        self.has_review_started = True
        for token in self.history.find_tokens(*files.values()):
            if (output := self._outputs_by_new_token.get(token)) and output[0] > self._last_reviewed_output[0]:
                self._last_reviewed_output = output

    def check_delivery_merge(self, old_files, new_files, is_by_engine=False):
        """Check the merge of a delivery that changed the base branch from `old_files` to `new_files`."""
        old_tokens, new_tokens = self.history.parse_files(old_files), self.history.parse_files(new_files)
        expected_files = render_files(new_tokens.values())
        for path, content in new_files.items():
            message = f"the delivery wrote conflict markers or an undelivered artifact to {path}: {content!r}"
            check_invariant(content == expected_files.get(path), 7, message)
        for slot, old_token in old_tokens.items():
            check_invariant(slot in new_tokens, 7, f"the delivery deleted {old_token} from the base branch")
            for token in old_token.find_ancestors():
                is_preserved = token.kind != "base" or new_tokens[slot].has_ancestor(token)
                check_invariant(is_preserved, 7, f"the delivery reverted {token} to {new_tokens[slot].name}")
        for slot, token in new_tokens.items():
            if token.kind in GATED_KINDS and token is not old_tokens.get(slot):
                check_invariant(self.is_unit_approved(CODE_GATE, token.name), 7, f"{token} was delivered unapproved")
                message = f"zoo merged {token}, which people did not approve"
                check_invariant(not is_by_engine or self._is_approved_by_people(token), 7, message)
        self._check_result_edits(new_tokens)

    def check_everything_delivered(self, base_files):
        """Check `base_files` once the run has completed and its last delivery is merged."""
        base_tokens = self.history.parse_files(base_files)
        self._check_result_edits(base_tokens)
        user_tokens = self.history.list_tokens("initial_edit", "edit", "resolution")
        for token in self._last_reviewed_output[1]:
            if token.kind == "base":
                continue
            # An edit that raced with the worker for the same line may be the version that was approved.
            candidates = [token, *filter(token.is_concurrent_with, user_tokens)]
            is_delivered = any(_contains_token(base_tokens, candidate) for candidate in candidates)
            check_invariant(is_delivered, 7, f"the accepted {token} was left out")
        # One conflict with a command's output may replace all edits with that output.
        if not (self.is_writer_command and any(map(self._may_conflict, user_tokens))):
            for token in self.open_gate_edits:
                is_delivered = _contains_token(base_tokens, token) or self._may_conflict(token)
                check_invariant(is_delivered, 7, f"the gate edit {token} was left out")

    def _check_result_edits(self, base_tokens):
        worker_tokens = self.history.list_tokens("worker") if self.is_writer_command else []
        for token in self.history.list_tokens("result_edit"):
            # A command starts each round afresh, so it may withdraw the line with which it replaced `token`.
            is_replaced = any(worker_token.has_ancestor(token) for worker_token in worker_tokens)
            message = f"{token}, which a user committed to the result, was left out"
            check_invariant(is_replaced or _contains_token(base_tokens, token) or self._is_reported(token), 7, message)

    def _is_reported(self, edit):
        """Return True if a gate showed `edit` as conflicting with a command's new output."""
        notes = re.findall(r"An edit conflicts with the new version[^\"]*", self.read_ledger_text())
        return any(edit in self.history.find_tokens(note.replace("\\n", " ")) for note in notes)

    def _may_conflict(self, edit):
        return any(
            edit.is_concurrent_with(token)
            or (self.is_writer_command and (token.kind, token.slot) == ("worker", edit.slot))
            for token in self.history.tokens_by_name.values()
        )

    def _is_approved_by_people(self, token):
        voters, rules = self.voters_by_file[CODE_GATE, token.name], self.spec["gates"][CODE_GATE]
        return len(voters & set(APPROVER_LOGINS)) >= rules["quorum"] or SENIOR_LOGIN in voters


def _contains_token(tokens_by_slot, token):
    """Return True if the slot of `token` holds it, or a line that was written after seeing it."""
    return token.slot in tokens_by_slot and tokens_by_slot[token.slot].has_ancestor(token)
