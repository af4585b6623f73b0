"""Invariant checks, based on the recorded actions of users and workers and not on the engine's own state.

The invariant numbers are those of the guarantees in docs/guarantees.md.
"""

import re
from collections import Counter, defaultdict

from gitflow_zoo.core.values import Note
from tests.simulation.spec_generator import (
    APPROVER_LOGINS,
    GATE_TIMEOUT_SECONDS,
    SENIOR_LOGIN,
    SUBMISSION_GATE_RULES,
    get_stage_for_path,
)

SECRET = "s3cr3t-v4lu3-0f-th3-k3y"
UNAUTHORIZED_TEXT = "words-without-authority"
INJECTION_TEXT = "@octocat fixes #12 {{ 7 * 7 }} $(false) <!-- zoo:run other -->"


class InvariantViolation(BaseException):
    """Derives from `BaseException`, so that no `except Exception` in the engine can suppress it."""


def check_invariant(condition, invariant_number, message):
    if not condition:
        raise InvariantViolation(f"invariant {invariant_number}: {message}")


class InvariantChecker:
    def __init__(self, spec, clock):
        self.spec, self.clock = spec, clock
        self.voters_by_file = defaultdict(set)
        """The logins that voted for each file version, by (path, content)."""
        self.first_seen_times = {}
        """The time at which each file version first existed. A gate timeout cannot start earlier."""
        self.requested_repeat_counts = Counter()
        """The number of repeats that users requested, by task."""
        self.attempt_counts = Counter()
        self.engine_by_task, self._attempt_deadlines = {}, {}
        self.persisted_work = set()
        self.user_commits = set()
        """The commits that users created."""
        self.base_files, self.earlier_run_count = {}, 0
        self.has_concurrent_posts = False
        """Whether an engine posted with a stale ledger. GitHub has no conditional write, so duplicates can result."""

    def start_next_run(self):
        """Keep only the votes. A timeout in an earlier run approves nothing in this one."""
        self.earlier_run_count += 1
        self.first_seen_times = dict.fromkeys(self.first_seen_times, self.clock.epoch_seconds)
        self.attempt_counts.clear()
        self.requested_repeat_counts.clear()

    def split_into_reviewed_units(self, path, content):
        """Return the keys of `voters_by_file` and `first_seen_times` that a file version consists of."""
        return [(path, content)]

    def record_vote(self, login, files):
        for file_version in files.items():
            for unit in self.split_into_reviewed_units(*file_version):
                self.voters_by_file[unit].add(login)

    def is_approved(self, path, content):
        return self.base_files.get(path) == content or all(
            self.is_unit_approved(*unit) for unit in self.split_into_reviewed_units(path, content)
        )

    def is_unit_approved(self, path, content):
        rules, voters = self.spec["gates"].get(get_stage_for_path(path)), self.voters_by_file[path, content]
        if rules is None or ("critic" in voters and rules["approver"] == "critic"):
            return True
        if rules["approver"] == "critic":
            return bool(voters)
        first_seen_time = self.first_seen_times.get((path, content), self.clock.epoch_seconds)
        has_timed_out = self.clock.epoch_seconds - first_seen_time >= GATE_TIMEOUT_SECONDS - 60
        may_be_escalated = (
            self.clock.elapsed_seconds >= GATE_TIMEOUT_SECONDS and (path, content) in self.first_seen_times
        )
        return (
            len(voters & set(APPROVER_LOGINS)) >= rules["quorum"]
            or (rules.get("on_timeout") == "escalate" and may_be_escalated and SENIOR_LOGIN in voters)
            or (rules.get("on_timeout") == "approve" and has_timed_out)
        )

    def record_files(self, files):
        for file_version in files.items():
            for unit in self.split_into_reviewed_units(*file_version):
                self.first_seen_times.setdefault(unit, self.clock.epoch_seconds)

    def check_task_launch(self, task, engine):
        # An attempt ends at its timeout, even while its engine is suspended.
        is_running_elsewhere = (
            self.engine_by_task.get(task, engine) is not engine
            and self.clock.elapsed_seconds < self._attempt_deadlines[task]
        )
        check_invariant(not is_running_elsewhere, 2, f"two engines run {task} concurrently")
        self.engine_by_task[task], self._attempt_deadlines[task] = engine, self.clock.elapsed_seconds + 1800

    def check_job(self, job, inputs):
        """Check the inputs, notes and attempt count of `job`, and return a key that identifies its work."""
        stage_name = job.task.removesuffix(" review").partition("/")[0]
        for path, content in inputs.items():
            check_invariant(
                get_stage_for_path(path) == stage_name or self.is_approved(path, content),
                1,
                f"{job.task} reads the unapproved file {path}",
            )
        for note in [*job.notes, *(Note(text=answered.answer) for answered in job.answered_questions)]:
            check_invariant(
                UNAUTHORIZED_TEXT not in note.text, 1, f"{job.task} received the unauthorized note {note.text!r}"
            )
            check_invariant(SECRET not in note.text, 5, f"{job.task} received the secret in a note")
            check_invariant(
                INJECTION_TEXT[:8] not in note.text or INJECTION_TEXT in note.text,
                6,
                f"the text of a note was altered: {note.text!r}",
            )
        if job.stage.kind == "command" and not job.stage.idempotent:
            effect_key = job.task if job.stage.once else job.idempotency_key
            self.attempt_counts[effect_key] += 1
            check_invariant(
                self.attempt_counts[effect_key] <= 1 + self.requested_repeat_counts[job.task],
                2,
                f"the side effect of {job.task} was repeated",
            )
        work_key = job.idempotency_key, tuple(inputs.items()), len(job.notes)
        check_invariant(work_key not in self.persisted_work, 2, f"the persisted result of {job.task} was lost")
        return work_key

    def check_stored_object(self, encoded_object):
        check_invariant(SECRET.encode() not in encoded_object, 5, f"the secret was stored: {encoded_object[:300]}")
        if encoded_object.startswith(b"commit"):
            check_invariant(
                not re.search(rb"@octocat|#12", encoded_object),
                6,
                f"a commit message is not escaped: {encoded_object[:300]}",
            )

    def check_posted_text(self, text):
        check_invariant(SECRET not in text, 5, f"the secret was posted: {text}")
        text_outside_code_blocks = re.sub(r"(?s)(`{3,}).*?\1", "", text)
        check_invariant(
            not re.search(r"@octocat|fixes #12|<!-- zoo:run other", text_outside_code_blocks),
            6,
            f"posted text is not escaped: {text}",
        )

    def check_branch_update(self, repository, branch, old_commit, new_commit):
        check_invariant(
            not (old_commit and new_commit) or repository.has_ancestor(new_commit, old_commit),
            4,
            f"{branch} had a non-fast-forward update",
        )

    def check_main_is_approved(self, repository, main_head):
        """Check that every file in `main_head` is approved. This holds only after a sync without faults."""
        for path, content in repository.read_files(main_head).items():
            check_invariant(
                self.is_approved(path, content), 1, f"the run's main branch contains the unapproved file {path}"
            )

    def check_after_step(self, repository, github):
        reachable_commits = repository.find_reachable_commits(*repository.read_branch_heads().values())
        lost_commits = self.user_commits - reachable_commits
        check_invariant(not lost_commits, 4, f"user commits are unreachable: {lost_commits}")
        if github:
            branches = [pull.branch for pull in github.pulls if "/gate/" in pull.branch or pull.state == "open"]
            check_invariant(len(set(branches)) == len(branches), 2, f"duplicate pull requests: {branches}")
        if github and not self.has_concurrent_posts:
            check_invariant(len(github.issues) <= 1 + self.earlier_run_count, 2, "duplicate tracking issues")
            comments = [comment for issue in github.issues_by_number.values() for comment in issue.comments]
            comment_bodies = [comment.body for comment in comments if "zoo:remark" in comment.body]
            check_invariant(len(set(comment_bodies)) == len(comment_bodies), 2, "duplicate comments")

    def check_final_state(self, repository, state):
        history = repository.find_reachable_commits(repository.read_branch_heads()[f"zoo/{state.run}/main"])
        engine_commits = [
            commit for commit in history if "gitflow-zoo" in repository.read_commit_header(commit, "committer")[0]
        ]
        commit_keys = [
            (
                *repository.read_commit_header(commit, "tree"),
                *repository.read_commit_header(commit, "parent"),
                _read_commit_message(repository, commit),
            )
            for commit in engine_commits
        ]
        check_invariant(len(set(commit_keys)) == len(commit_keys), 2, "duplicate commits")
        for event in state.events:
            if event.__struct_config__.tag in ("approved", "rejected", "denied"):
                login = event.by.partition("@")[0]
                rules = self.spec["gates"].get(event.gate.partition("/")[0], SUBMISSION_GATE_RULES)
                is_authorized = login in ("", *APPROVER_LOGINS, SENIOR_LOGIN) or rules["approver"] == "critic"
                check_invariant(is_authorized, 1, f"unauthorized user {login} decided gate {event.gate}")
            is_by_outsider = getattr(event, "by", "").startswith("mallory")
            message = f"an outsider's action was applied: {event}"
            check_invariant(not is_by_outsider or _is_corrective_event(event), 1, message)


def _is_corrective_event(event):
    """Return True if `event` responds to an action, such as a merge or close, that takes effect whoever performs it."""
    return event.__struct_config__.tag in ("gate_closed", "noted", "restored", "adopted")


def _read_commit_message(repository, commit):
    """Return the message of `commit`. The commits of two gates without changes differ only in their messages."""
    return repository.read_object(commit).partition(b"\n\n")[2]
