"""Simulated user actions on the base branch and the delivery, and merges of the base into a run's branches."""

from tests.simulation.delivery.environment import BASE_BRANCH, RESULT_BRANCH
from tests.simulation.delivery.line_history import BASE_SLOTS, CODE_PATHS, USER_SLOTS, WORKER_SLOTS, render_files
from tests.simulation.invariants import INJECTION_TEXT, SECRET, UNAUTHORIZED_TEXT, check_invariant
from tests.simulation.spec_generator import OUTSIDER_LOGIN
from tests.simulation.users import SimulatedGitHubUsers, SimulatedUsers

LEDGER_BRANCH = "zoo/r1/ledger"
_ACTIONS_THAT_KEEP_GATES_OPEN = ("edit_branch", "reject_gate", "commit_to_base", "continue_run")
_ACTIONS_THAT_DISCARD_EDITS = ("deny_gate", "close_gate", "delete_branch", "edit_main")


class DeliveryUsers(SimulatedUsers):
    """Users of the local forge."""

    BASE_ACTION_WEIGHTS = (
        ("commit_to_base", 6),
        ("request_update", 3),
        ("rerun_on_base", 1),
        ("merge_base_into_run", 3),
        ("expire_runs", 0.5),
    )
    DELIVERY_ACTION_WEIGHTS = (
        ("edit_result", 4),
        ("merge_base_into_result", 3),
        ("reject_delivery", 4),
        ("merge_delivery", 3),
    )

    def __init__(self, environment):
        super().__init__(environment)
        self.history = environment.history
        self.has_requested_cancellation = False

    def perform_random_action(self):
        if self.rng.random() < 0.35:
            super().perform_random_action()
            return
        weighted_actions = self.BASE_ACTION_WEIGHTS + self.DELIVERY_ACTION_WEIGHTS * self.has_unmerged_delivery()
        (action,) = self.rng.choices(*zip(*weighted_actions, strict=True))
        login = self.rng.choice(self.weighted_logins)
        if login != OUTSIDER_LOGIN or action in ("request_update", "rerun_on_base", "reject_delivery"):
            self.perform_action(action, login)

    def perform_action(self, action, login, *args):
        if action not in _ACTIONS_THAT_KEEP_GATES_OPEN:
            self.environment.mark_gates_possibly_closed(should_discard_edits=action in _ACTIONS_THAT_DISCARD_EDITS)
        self.has_requested_cancellation |= action == "cancel_run"
        super().perform_action(action, login, *args)
        self.environment.check_base_update(is_by_engine=False)

    def has_unmerged_delivery(self):
        heads = self.origin.read_branch_heads()
        head = heads.get(RESULT_BRANCH)
        if head is None or head in self.environment.merged_result_heads:
            return False
        return not self.origin.has_ancestor(heads[BASE_BRANCH], head)

    def is_delivery_closed(self):
        return False

    def has_run(self):
        return LEDGER_BRANCH in self.origin.read_branch_heads()

    # Commits

    def commit_to_base(self, login):
        """Add a file, or change a line that workers do or do not change."""
        slot = self.rng.choice([self._create_file_slot(), self.rng.choice(BASE_SLOTS), self.rng.choice(WORKER_SLOTS)])
        self._commit_slot(login, BASE_BRANCH, slot, "base")

    def edit_branch(self, login, branch):
        if login == OUTSIDER_LOGIN:
            return
        kind = "edit" if self.checker.has_review_started else "initial_edit"
        token = self._commit_slot(login, branch, self.rng.choice(USER_SLOTS * 4 + WORKER_SLOTS), kind)
        may_be_closed = (
            self.is_during_sync
            or branch in self.environment.possibly_closed_gate_branches
            or "timeout" in self.get_gate_rules(branch)
        )
        if branch != self.main_branch and not may_be_closed:
            self.checker.open_gate_edits.append(token)

    def edit_result(self, login):
        slot = self.rng.choice([self._create_file_slot(), *USER_SLOTS, *WORKER_SLOTS])
        self._commit_slot(login, RESULT_BRANCH, slot, "result_edit")

    def _create_file_slot(self):
        return f"added-{len(self.history.tokens_by_name)}.txt", 0

    def _commit_slot(self, login, branch, slot, kind):
        files, (token,) = self.history.rewrite_slots(self.environment.read_branch_files(branch), [slot], kind)
        self.environment.append_trace(f"  {token} replaces {token.replaced_tokens or 'nothing'}")
        commit = self.origin.create_commit(self.origin.read_branch_heads()[branch], files, "Edit", login)
        if branch == BASE_BRANCH:
            self.environment.base_head = commit
        self.push_commit(login, branch, commit)
        return token

    def push_commit(self, login, branch, commit):
        self.origin.set_branch(branch, commit)
        self.record_user_commit(commit)

    def record_user_commit(self, commit):
        self.checker.record_files(self.origin.read_files(commit))
        self.checker.user_commits.add(commit)

    # Base updates

    def request_update(self, login):
        self.send_command(login, "update")

    def rerun_on_base(self, login):
        task = "write" if "write" in self.environment.spec["stages"] else "code"
        self.send_command(login, "rerun", task=task, base=BASE_BRANCH)

    def merge_base_into_run(self, login):
        branch = self.rng.choice([self.main_branch, *self.select_latest_gate_branches(self.list_gate_branches()) * 2])
        if branch in self.origin.read_branch_heads():
            self._merge_base(login, branch, should_resolve=self.rng.random() < 0.7)

    def merge_base_into_result(self, login):
        self._merge_base(login, RESULT_BRANCH, should_resolve=self.rng.random() < 0.7)

    def resolve_result_conflicts(self, login):
        self._merge_base(login, RESULT_BRANCH, should_resolve=True)

    def _merge_base(self, login, branch, should_resolve):
        """Merge the base branch into `branch`. On a conflict, abort the merge unless `should_resolve` is true."""
        heads = self.origin.read_branch_heads()
        parents = [heads[branch], heads[BASE_BRANCH]]
        if self.origin.has_ancestor(*parents):
            return
        tree, conflicted_paths = self.origin.merge_trees(*parents)
        self.environment.append_trace(f"  into {branch}, with conflicts in {conflicted_paths}")
        if should_resolve or not conflicted_paths:
            files = self.resolve_files(branch, tree, conflicted_paths)
            self.push_commit(login, branch, self.origin.create_merge_commit(tree, parents, files, "Merge", login))

    def resolve_files(self, branch, tree, conflicted_paths):
        """Return the files of `tree` at `conflicted_paths`, with one side or a new line for each conflict."""
        files, resolved_tokens = self.origin.read_tree_files(tree), []
        kind = "resolution" if self.checker.has_review_started else "initial_edit"
        kind = "result_resolution" if branch == RESULT_BRANCH else kind
        for slot, tokens in self.history.group_tokens_by_slot(*(files[path] for path in conflicted_paths)).items():
            token = self.rng.choice(tokens)
            if len(tokens) > 1:
                if self.rng.random() < 0.6:
                    token = self.history.create_token(kind, slot)
                token.replaced_tokens.update(tokens)
                self.environment.append_trace(f"  {token} resolves {tokens}")
            resolved_tokens.append(token)
        resolved_files = self.environment.read_branch_files(branch) | render_files(resolved_tokens)
        return {path: resolved_files.get(path) for path in conflicted_paths}

    # The delivery

    def reject_delivery(self, login):
        self.send_command(login, "reject", RESULT_BRANCH, text=self.build_rejection_text(login))

    def build_rejection_text(self, login):
        return f"{UNAUTHORIZED_TEXT if login == OUTSIDER_LOGIN else 'Change it.'} {INJECTION_TEXT} {SECRET}"

    def merge_delivery(self, login, method=None):
        heads, method = self.origin.read_branch_heads(), method or self.rng.choice(["merge", "squash", "rebase", "ff"])
        base_head, result_head = heads[BASE_BRANCH], heads[RESULT_BRANCH]
        self.environment.append_trace(f"  by {method}")
        if method == "ff" and self.origin.has_ancestor(result_head, base_head):
            commit = result_head
        else:
            commit = self.origin.merge_commits(base_head, result_head, method.replace("ff", "merge"), "Merge", login)
        self.push_commit(login, BASE_BRANCH, commit)

    def expire_runs(self, login):
        """Run `gc` with `older_than`, and check that it deletes no undelivered work."""
        if self.is_during_sync:
            return
        zoo, heads = self.environment.get_zoo("user_cli"), self.origin.read_branch_heads()
        has_completed = zoo.read("r1").terminal_status == "completed"
        is_discarded = self.has_requested_cancellation or self.is_delivery_closed()
        must_keep_run = not is_discarded and self.has_unmerged_delivery() and self._would_result_change_base(heads)
        zoo.gc(older_than=0.5)
        if not self.has_run():
            self.environment.counters["runs deleted by gc"] += 1
            check_invariant(not must_keep_run, 7, "gc deleted a run whose delivery is not merged")
            if has_completed and not is_discarded:
                self.checker.check_everything_delivered(self.environment.read_branch_files(BASE_BRANCH))

    def _would_result_change_base(self, heads):
        tree, _ = self.origin.merge_trees(heads[BASE_BRANCH], heads[RESULT_BRANCH])
        return tree != self.origin.get_tree(heads[BASE_BRANCH])


class GitHubDeliveryUsers(DeliveryUsers, SimulatedGitHubUsers):
    """Users of the fake GitHub, who also use the buttons of pull requests."""

    BASE_ACTION_WEIGHTS = (*DeliveryUsers.BASE_ACTION_WEIGHTS, ("update_pull_branch", 3), ("reopen_delivery", 1))
    DELIVERY_ACTION_WEIGHTS = (
        *DeliveryUsers.DELIVERY_ACTION_WEIGHTS,
        ("update_pull_branch", 2),
        ("approve_delivery", 1),
        ("close_delivery", 1),
    )

    def find_delivery_pull(self):
        return next((pull for pull in reversed(self.github.pulls) if pull.branch == RESULT_BRANCH), None)

    def has_unmerged_delivery(self):
        return bool(pull := self.find_delivery_pull()) and pull.state == "open"

    def is_delivery_closed(self):
        return bool(pull := self.find_delivery_pull()) and pull.state == "closed" and not pull.merged_by

    def push_commit(self, login, branch, commit):
        super().push_commit(login, branch, commit)
        self.github.process_pushes(login)
        self.github.unknown_mergeability_read_count = self.rng.choice([0, 0, 1, 2])

    def update_pull_branch(self, login):
        """Press "Update branch" on an open pull request or, if it has conflicts, "Resolve conflicts"."""
        if not (open_pulls := [pull for pull in self.github.pulls if pull.state == "open"]):
            return
        pull, user = self.rng.choice(open_pulls), self.github.users[login]
        tree, conflicted_paths = self.origin.merge_trees(pull.head, self.github.branch_heads[pull.base])
        method = "resolve" if conflicted_paths else self.rng.choice(["merge", "rebase"])
        self.environment.append_trace(f"  {pull.branch} by {method}")
        if conflicted_paths:
            commit = user.resolve_conflicts(pull, self.resolve_files(pull.branch, tree, conflicted_paths))
        else:
            commit = user.update_branch(pull, method)
        # A rebase discards the commits that it replaces.
        self.checker.user_commits &= self.origin.find_reachable_commits(*self.origin.read_branch_heads().values())
        self.record_user_commit(commit)

    def reject_delivery(self, login):
        if self.rng.random() < 0.3:
            super().reject_delivery(login)
            return
        text = self.build_rejection_text(login)
        comments = [{"path": path, "line": 4, "body": text} for path in CODE_PATHS[: self.rng.randrange(3)]]
        self.github.users[login].request_changes(self.find_delivery_pull(), text, comments)

    def approve_delivery(self, login):
        self.github.users[login].approve_pull(self.find_delivery_pull())

    def merge_delivery(self, login, method=None):
        method = method or self.rng.choice(["merge", "squash", "rebase"])
        self.environment.append_trace(f"  by {method}")
        self.record_user_commit(self.github.users[login].merge(self.find_delivery_pull(), method))

    def close_delivery(self, login):
        self.github.users[login].close(self.find_delivery_pull())

    def reopen_delivery(self, login):
        if self.is_delivery_closed():
            self.github.users[login].reopen_issue(self.find_delivery_pull())
