"""Drivers for the run `r1` of a small gated spec, with one interface for user actions on both forges."""

import json
from datetime import timedelta

from gitflow_zoo.api import Zoo
from gitflow_zoo.core import events as ev
from gitflow_zoo.core.reducers.run_events import replay_events
from gitflow_zoo.storage import ledger
from tests.support.project import get_task_statuses

MAIN_BRANCH, GATE_BRANCH, LEDGER_BRANCH = "zoo/r1/main", "zoo/r1/gate/draft", "zoo/r1/ledger"
DRAFT_SCRIPT = 'echo draft >>"$HOME/trace"; printf "one\\n\\n\\nround $ZOO_ROUND\\n\\n\\nlast\\n" >"$ZOO_OUTPUT_DRAFT"'
USE_SCRIPT = 'echo use >>"$HOME/trace"; cp "$ZOO_INPUT_DRAFT" "$ZOO_OUTPUT_FINAL"'
FIRST_ROUND_CONTENT = "one\n\n\nround 1\n\n\nlast\n"


def build_command_stage(script, **stage_keys):
    return {"run": script, "checkout": False, **stage_keys}


class LocalScenario:
    """Drives the run on the local forge, where users are identified by email address."""

    github = None

    def __init__(self, project):
        self.project = project

    def get_identity(self, login):
        return f"{login}@example.com"

    def build_spec(self, draft=None, use=None, stages=None, **gate_keys):
        """Return a spec in which Alice and Bob review the output of stage `draft`, and stage `use` copies it.

        `draft` and `use` override keys of those stages, `stages` adds stages, and `gate_keys` configure the gate.
        """
        return {
            "artifacts": {"draft": "draft.txt", "final": "final.txt"},
            "roles": {
                "editors": {"kind": "human", "members": [self.get_identity("alice"), self.get_identity("bob")]},
                "seniors": {"kind": "human", "members": [self.get_identity("carol")]},
            },
            "gates": {"review": {"approver": "editors", **gate_keys}},
            "stages": {
                "draft": build_command_stage(DRAFT_SCRIPT, outputs=["draft"], gate="review") | (draft or {}),
                "use": build_command_stage(USE_SCRIPT, inputs=["draft"], outputs=["final"]) | (use or {}),
                **(stages or {}),
            },
        }

    def start_run(self, **options):
        return self.run_spec(self.build_spec(**options))

    def run_spec(self, spec):
        return self.project.run_spec(spec, github=bool(self.github))

    def sync_run(self):
        return self.project.sync_run()

    def send_command(self, login, kind, text="", **options):
        return self.project.send_command(kind, text=text, by=self.get_identity(login), **options)

    def merge_branch(self, login, branch=GATE_BRANCH, method="merge"):
        merge_option = {"merge": "--no-ff", "squash": "--squash"}[method]
        self.project.merge_gate_branch(branch, merge_option, by=self.get_identity(login))

    def commit_files(self, login, branch, files):
        return self.project.commit_files(files, branch=branch, by=self.get_identity(login))

    def read_file(self, path, branch=MAIN_BRANCH):
        return self.project.read_file(path, branch)

    def run_git(self, *args):
        """Run git in the repository that stores the run."""
        return self.project.run_git(*args)

    def rewrite_ledger(self, mutate_events):
        """Replace the ledger with a well-formed forgery, as a user with push access who knows the format could.

        `mutate_events` modifies the list of events in place.
        """
        with self.project.open_zoo() as zoo:
            events = list(zoo.read("r1").events)
            mutate_events(events)
            for seq, event in enumerate(events, 1):
                event.seq, event.time = seq, max(event.time, events[0].time + timedelta(microseconds=seq - 1))
            state, writer = replay_events(events), ledger.LedgerWriter(zoo.store.trees, None)
            writer.append_batch(state, events[:1])
            self.force_update_branch(LEDGER_BRANCH, writer.append_batch(state, events[1:]))

    def force_update_branch(self, branch, commit):
        self.project.run_git("update-ref", f"refs/heads/{branch}", commit)


class GitHubScenario(LocalScenario):
    """Drives the run on the fake GitHub server. `project` is Alice's local clone.

    Its remote is a file path, unless a test sets it to `github.git_url` to use HTTP.
    """

    def __init__(self, project, fake_github):
        super().__init__(project)
        self.github, self._job_count = fake_github, 0
        project.push_to_github(fake_github, "alice")

    def get_identity(self, login):
        return login

    def send_command(self, login, kind, text="", **options):
        with Zoo(self.project.root, environ=self.project.build_environ() | self.github.build_environ(login)) as zoo:
            return zoo.act("r1", kind, text=text, **options)

    def merge_branch(self, login, branch=GATE_BRANCH, method="merge"):
        self.github.users[login].merge(self.github.get_pull(branch), method)

    def commit_files(self, login, branch, files):
        return self.github.users[login].commit_files(branch, files)

    def read_file(self, path, branch=MAIN_BRANCH):
        return self.github.read_file(branch, path)

    def run_git(self, *args):
        return self.github.repository.run_git(*args)

    def force_update_branch(self, branch, commit):
        self.project.run_git("push", "-qf", "origin", f"{commit}:refs/heads/{branch}")

    def create_actions_checkout(self):
        """Return a new shallow clone with the environment of a GitHub Actions job."""
        self._job_count += 1
        job = self.project.create_clone(f"job-{self._job_count}", "--depth=1", source=f"file://{self.github.path}")
        job.environ |= self.github.build_environ() | {"GITHUB_ACTIONS": "true"}
        return job

    def dump_request_bodies(self):
        return json.dumps([request.body for request in self.github.write_requests], ensure_ascii=False)


def filter_events(state, event_type):
    return [event for event in state.events if isinstance(event, event_type)]


def is_blocked_at_gate(state):
    """Return True if `draft` is waiting, no gate was approved and the downstream stage `use` has never run."""
    return (
        get_task_statuses(state)["draft"] == "waiting"
        and not filter_events(state, ev.GateApproved)
        and not state.tasks["use"].round
    )
