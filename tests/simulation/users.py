"""Simulated user actions on a run, both authorized and unauthorized."""

import contextlib

from msgspec.structs import replace

from gitflow_zoo.core.signals import DECISION_SIGNAL_KINDS, Signal
from gitflow_zoo.engine.operations.send_signal import prepare_signal
from gitflow_zoo.engine.reviews.signal_exchange import send_signal
from gitflow_zoo.errors import Refused
from tests.fakes.github import FakeGitHubError
from tests.simulation.invariants import INJECTION_TEXT, SECRET, UNAUTHORIZED_TEXT
from tests.simulation.spec_generator import (
    APPROVER_LOGINS,
    OUTSIDER_LOGIN,
    PUSHER_LOGIN,
    SENIOR_LOGIN,
    SUBMISSION_GATE_RULES,
    get_stage_for_path,
)

GATE_ACTION_WEIGHTS = {
    "approve_gate": 5,
    "cast_vote": 3,
    "merge_gate": 6,
    "reject_gate": 5,
    "edit_branch": 3,
    "close_gate": 1,
    "deny_gate": 0.3,
    "delete_branch": 0.2,
}
RUN_ACTION_WEIGHTS = {
    "edit_main": 2,
    "rerun_task": 1.5,
    "resolve_in_doubt_tasks": 1,
    "continue_run": 1,
    "cancel_run": 0.1,
    "run_gc": 0.3,
}


class SimulatedUsers:
    """Users of the local forge."""

    def __init__(self, environment):
        self.environment, self.rng = environment, environment.rng
        self.origin, self.checker = environment.origin, environment.checker
        self.weighted_logins = [*APPROVER_LOGINS * 4, SENIOR_LOGIN, PUSHER_LOGIN, PUSHER_LOGIN]
        self.is_during_sync = False

    @property
    def main_branch(self):
        return self.environment.main_branch

    def perform_random_action(self):
        gate_branches = self.list_gate_branches()
        action_weights = RUN_ACTION_WEIGHTS | (GATE_ACTION_WEIGHTS if gate_branches else {})
        (action,) = self.rng.choices(list(action_weights), list(action_weights.values()))
        # Prefer the latest branch of each gate, but sometimes select a superseded one.
        weighted_branches = self.select_latest_gate_branches(gate_branches) * 8 + gate_branches
        branch = self.rng.choice(weighted_branches) if action in GATE_ACTION_WEIGHTS else None
        self.perform_action(action, self.rng.choice(self.weighted_logins), *[branch] * bool(branch))

    def perform_action(self, action, login, *args):
        environment = self.environment
        environment.append_trace(f"{login}: {action} {' '.join(args)}")
        environment.counters["user actions"] += 1
        self.is_during_sync = bool(environment.engines)
        environment.clock.sleep(1)
        with environment.suspend_engines():
            try:
                getattr(self, action)(login, *args)
            except (Refused, FakeGitHubError) as error:
                environment.append_trace(f"  rejected: {error}")
        environment.clock.sleep(1)

    def list_gate_branches(self):
        return [branch for branch in self.origin.read_branch_heads() if f"/{self.environment.run_id}/gate/" in branch]

    def select_latest_gate_branches(self, gate_branches):
        """Return the newest branch of each gate."""
        return list({branch.partition(".")[0]: branch for branch in gate_branches}.values())

    def approve_gate(self, login, branch):
        self.record_vote(login, branch)
        self.send_command(login, "approve", branch, text=self.build_comment_text(login, branch))

    cast_vote = approve_gate

    def reject_gate(self, login, branch):
        self.send_command(login, "reject", branch, text=self.build_comment_text(login, branch))

    def deny_gate(self, login, branch):
        self.send_command(login, "deny", branch, text=self.build_comment_text(login, branch))

    close_gate = deny_gate

    def merge_gate(self, login, branch):
        heads, method = self.origin.read_branch_heads(), self.rng.choice(["merge", "squash", "rebase", "forward"])
        if self.main_branch not in heads or self.origin.has_ancestor(heads[self.main_branch], heads[branch]):
            return
        is_fast_forward = method == "forward" and self.origin.has_ancestor(heads[branch], heads[self.main_branch])
        method = method.replace("forward", "merge")
        if is_fast_forward:
            new_head = heads[branch]
        else:
            new_head = self.origin.merge_commits(
                heads[self.main_branch], heads[branch], method, "Merge", login, allow_unsafe_rebase=True
            )
        self.environment.append_trace(f"  by {'fast-forward' if is_fast_forward else method}")
        self.record_vote(login, branch)
        self.origin.run_git("update-ref", "--create-reflog", f"refs/heads/{self.main_branch}", new_head, user=login)
        self.checker.user_commits |= set() if is_fast_forward else {new_head}

    def edit_branch(self, login, branch):
        if branch == self.main_branch:
            files = self.origin.read_files(self.origin.read_branch_heads()[self.main_branch])
            # An edit of a file that the run has not written is not its work, and passes no gate.
            files = dict(files.items() - self.checker.base_files.items())
        else:
            files = self.get_reviewed_files(branch)
        if login == OUTSIDER_LOGIN or not files:
            return
        path = self.rng.choice(sorted(files))
        lines = files[path].split("\n")
        lines[self.rng.choice([3, -2]) % len(lines)] = f"edited at {self.environment.clock.elapsed_seconds:.0f}"
        self.push_files(login, branch, {path: None if self.rng.random() < 0.08 else "\n".join(lines)})

    def edit_main(self, login):
        if self.main_branch in self.origin.read_branch_heads():
            self.edit_branch(login, self.main_branch)

    def push_files(self, login, branch, files):
        commit = self.origin.create_commit(self.origin.read_branch_heads()[branch], files, "Edit", login)
        self.environment.append_trace(f"  {files}")
        self.origin.set_branch(branch, commit)
        self.environment.record_branch_update(branch, None, commit)
        self.checker.user_commits.add(commit)

    def delete_branch(self, login, branch):
        """Delete `branch`. Commits that only it reached are no longer tracked, since the user discarded them."""
        if login != OUTSIDER_LOGIN:
            self.origin.set_ref(f"refs/heads/{branch}", None)
            self.checker.user_commits &= self.origin.find_reachable_commits(*self.origin.read_branch_heads().values())

    def run_gc(self, login):
        if not self.is_during_sync:
            self.environment.get_zoo("user_cli").gc()

    def rerun_task(self, login, task=None):
        task = task or self.rng.choice(list(self.environment.spec["stages"]))
        self.checker.requested_repeat_counts[task] += task == "send" and login != OUTSIDER_LOGIN
        text = UNAUTHORIZED_TEXT if login == OUTSIDER_LOGIN else f"Again. {INJECTION_TEXT} {SECRET}"
        self.send_command(login, "rerun", task=task, text=text)

    def resolve_in_doubt_tasks(self, login, outcome=None):
        outcome = outcome or self.rng.choice(["retry", "retry", "done", "fail"])
        for task in self.environment.get_zoo("user_cli").read(self.environment.run_id).tasks:
            if task.status == "in_doubt":
                self.checker.requested_repeat_counts[task.id] += outcome == "retry" and login != OUTSIDER_LOGIN
                self.send_command(login, "resolve", task=task.id, outcome=outcome)

    def continue_run(self, login):
        for task in self.environment.get_zoo("user_cli").read(self.environment.run_id).tasks.list_asking_tasks():
            text = UNAUTHORIZED_TEXT if login == OUTSIDER_LOGIN else f"Yes. {INJECTION_TEXT} {SECRET}"
            self.send_command(login, "answer", task=task.id, text=text)
        self.send_command(login, "continue")

    def cancel_run(self, login):
        self.send_command(login, "cancel")

    def send_command(self, login, kind, branch=None, **fields):
        """Queue a signal without syncing.

        Most signals skip the CLI's validation, which simulates a run that changed immediately after that validation.
        """
        zoo, identity = self.environment.get_zoo("user_cli"), self.environment.get_identity(login)
        zoo.store.repo.config["user.email"] = identity
        context, head = (
            zoo.run_repository.find_run(self.environment.run_id),
            self.origin.read_branch_heads().get(branch),
        )
        signal = Signal(
            id="", kind=kind, by=identity, time=self.environment.clock.now(), branch=branch, head=head, **fields
        )
        if self.rng.random() < 0.5 and kind not in DECISION_SIGNAL_KINDS:
            send_signal(context, prepare_signal(context, signal))
        else:
            send_signal(context, replace(signal, text=signal.text.replace(SECRET, "***")))

    def build_comment_text(self, login, branch):
        is_authorized = login in (*APPROVER_LOGINS, SENIOR_LOGIN) or (
            login == PUSHER_LOGIN and self.get_gate_rules(branch)["approver"] == "critic"
        )
        return f"{'Change it.' if is_authorized else UNAUTHORIZED_TEXT} {INJECTION_TEXT} {SECRET}"

    def get_gate_rules(self, branch):
        return self.environment.spec["gates"].get(self.parse_gate_branch(branch)[0], SUBMISSION_GATE_RULES)

    def parse_gate_branch(self, branch):
        return branch.partition("/gate/")[2].partition(".")[0].split("/")

    def get_reviewed_files(self, branch):
        gate_id_parts = self.parse_gate_branch(branch)
        files = self.origin.read_files(self.origin.read_branch_heads()[branch])
        if gate_id_parts[1:]:
            item_or_group_prefix = "-".join(gate_id_parts)
            return {path: content for path, content in files.items() if path.startswith(item_or_group_prefix)}
        return {path: content for path, content in files.items() if get_stage_for_path(path) == gate_id_parts[0]}

    def record_vote(self, login, branch):
        if login != OUTSIDER_LOGIN:
            self.checker.record_vote(login, self.get_reviewed_files(branch))


class SimulatedGitHubUsers(SimulatedUsers):
    """Users of the fake GitHub, including an outsider without write permission."""

    def __init__(self, environment):
        super().__init__(environment)
        self.github = environment.github
        self.weighted_logins += [OUTSIDER_LOGIN] * 2

    def list_gate_branches(self):
        return [
            pull.branch
            for pull in self.github.pulls
            if f"/{self.environment.run_id}/gate/" in pull.branch and pull.branch in self.github.branch_heads
        ]

    def approve_gate(self, login, branch):
        if self.is_during_sync:
            # A comment has no commit id: if it races with a push, it applies to whichever commit precedes it.
            self.cast_vote(login, branch)
        else:
            super().approve_gate(login, branch)

    def cast_vote(self, login, branch):
        pull = self.github.get_pull(branch)
        if pull.reviews and self.rng.random() < 0.15 and login != OUTSIDER_LOGIN:
            self.github.users[login].dismiss_review(self.rng.choice(pull.reviews))
        elif pull.state == "open":
            self.record_vote(login, branch)
            self.github.users[login].approve_pull(pull, self.build_comment_text(login, branch))

    def reject_gate(self, login, branch):
        if self.rng.random() < 0.3:
            return super().reject_gate(login, branch)
        text = self.build_comment_text(login, branch)
        comments = [{"path": path, "line": 4, "body": text} for path in self.get_reviewed_files(branch)]
        comment_count = self.rng.randrange(3)
        return self.github.users[login].request_changes(self.github.get_pull(branch), text, comments[:comment_count])

    def close_gate(self, login, branch):
        pull, user = self.github.get_pull(branch), self.github.users[login]
        user.close(pull) if pull.state == "open" else user.reopen_issue(pull)

    def merge_gate(self, login, branch):
        if login != OUTSIDER_LOGIN:
            method = self.rng.choice(["merge", "squash", "rebase"])
            self.environment.append_trace(f"  by {method}")
            self.checker.user_commits.add(self.github.users[login].merge(self.github.get_pull(branch), method))
            self.record_vote(login, branch)
            if self.rng.random() < 0.3:
                self.delete_branch(login, branch)

    def get_tracking_issue(self):
        link = self.github.issues[1:] and self.environment.get_zoo("user_cli").read(
            self.environment.run_id
        ).forge_links.get(None)
        return self.github.issues_by_number[link.number] if link else self.github.issues[self.checker.earlier_run_count]

    def push_files(self, login, branch, files):
        super().push_files(login, branch, files)
        self.github.process_pushes(login)

    def delete_branch(self, login, branch):
        super().delete_branch(login, branch)
        self.github.process_pushes(login)

    def send_command(self, login, kind, branch=None, task=None, text="", outcome=None, base=None):
        command_parts = ["/zoo", kind, task, base and f"--base {base}", outcome and f"--{outcome}", text]
        with contextlib.suppress(IndexError):
            issue = self.github.get_pull(branch) if branch else self.get_tracking_issue()
            self.github.users[login].post_comment(issue, " ".join(filter(None, command_parts)))
