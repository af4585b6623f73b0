"""Build a run's state by applying events directly, without a repository."""

import hashlib
import json
from datetime import UTC, datetime

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.delivery import DeliveredContent, Delivery
from gitflow_zoo.core.reducers.gate_events import compute_next_gate_round
from gitflow_zoo.core.reducers.run_events import apply_event, replay_events
from gitflow_zoo.core.signals import RunPlan
from gitflow_zoo.core.state.run_state import compute_review_content_id
from gitflow_zoo.core.values import ForeachItem
from gitflow_zoo.spec import loader
from gitflow_zoo.views.markdown.file_preview import ContentReader
from gitflow_zoo.views.markdown.forge_view import build_forge_view

REPOSITORY_WEB_URL = "https://forge.test/acme/site"
FIXED_TIME = datetime(2027, 3, 1, 9, 30, tzinfo=UTC)
CHAPTERS_SPEC = {
    "artifacts": {"chapter": "{{ key }}.md"},
    "gates": {"edit": {}},
    "stages": {"draft": {"foreach": "['a']", "run": "true", "outputs": ["chapter"], "gate": "edit"}},
}


def diff_whole_files(path, old_text, new_text):
    return [(path, old_text or "", new_text)]


def build_letter_spec(gate=(), draft=(), send=(), members=(), **top_level_keys):
    """Return a spec with the consecutive stages `facts`, `draft` and `send`. Only `draft` is gated."""
    return {
        "name": "Letter",
        "artifacts": {"facts": "facts.md", "letter": "letter.md"},
        "roles": {
            "writer": {"kind": "agent"},
            "editor": {"kind": "human", **({"members": list(members)} if members else {})},
            "chief": {"kind": "human", "members": ["cy"]},
        },
        "gates": {"edit": {"approver": "editor", **dict(gate)}},
        "stages": {
            "facts": {"run": "true", "outputs": ["facts"]},
            "draft": {"role": "writer", "prompt": "Write.", "inputs": ["facts"], "outputs": ["letter"], "gate": "edit"}
            | dict(draft),
            "send": {"run": "true", "inputs": ["letter"], **dict(send)},
        },
        **top_level_keys,
    }


class RunStateBuilder:
    def __init__(self, directory, spec, params=None, **start_fields):
        spec_path = directory / "flow.yml"
        spec_path.write_text(json.dumps(spec))
        plan = RunPlan(workflow=loader.load_spec(spec_path).workflow, source="", base="b" * 40, params=params or {})
        start_fields = {"run": "r1", "forge": "github", "base_branch": "main", "by": "ann"} | start_fields
        self.state = replay_events([ev.RunStarted(seq=1, time=FIXED_TIME, plan=plan, **start_fields)])
        self.blobs = {}

    def apply_events(self, *events):
        for event in events:
            event.seq, event.time = self.state.seq + 1, FIXED_TIME
            apply_event(self.state, event)
        return self

    def store_outputs(self, task, files):
        """Store `files`, which maps paths to text, and return them as the first output of `task`."""
        entries = {path: f"100644 {hashlib.sha1(text.encode()).hexdigest()}" for path, text in files.items()}
        self.blobs |= {entries[path]: text.encode() for path, text in files.items()}
        return {self.state.get_stage(self.state.tasks[task]).outputs[0]: entries} if files else {}

    def start_task(self, task):
        stage = self.state.get_stage(self.state.tasks[task])
        inputs = {
            name: version
            for dependency in stage.dependencies
            for name, version in self.state.tasks[dependency].accepted_outputs.items()
        }
        started = ev.TaskStarted(task=task, round=self.state.tasks[task].round + 1)
        return self.apply_events(ev.TaskBecameReady(task=task, fingerprint="f", inputs=inputs), started)

    def finish_task(self, task, files=None, **result_fields):
        self.start_task(task)
        round_number = self.state.tasks[task].round
        outputs = self.store_outputs(task, files or {})
        self.apply_events(ev.TaskFinished(task=task, round=round_number, outputs=outputs, **result_fields))
        stage = self.state.get_stage(self.state.tasks[task])
        event_type = ev.TaskSubmitted if stage.gate or stage.kind == "human" else ev.TaskAccepted
        return self.apply_events(event_type(task=task))

    def expand_stage(self, stage, names):
        items = tuple(ForeachItem(name=name, key=name) for name in names)
        return self.apply_events(ev.StageExpanded(task=stage, items=items))

    def propose_gate(self, gate, branch=None):
        review = self.state.gates.get(gate)
        leaf_tasks = self.state.tasks.get_leaf_tasks(self.state.tasks[gate])
        waiting_tasks = [task for task in leaf_tasks if task.status == "waiting"]
        submissions = {
            task.id: ev.Submission(round=task.round, fingerprint="f", outputs=task.outputs) for task in waiting_tasks
        }
        proposed = ev.GateProposed(
            gate=gate,
            branch=review.branch if review else branch or f"zoo/r1/gate/{gate}",
            head=f"{self.state.seq:040}",
            submissions={
                task_id: submission
                for task_id, submission in submissions.items()
                if not review or review.submissions.get(task_id) != submission
            },
            previous=review and review.head,
            inputs_commit="1" * 40,
            round=compute_next_gate_round(self.state, gate, submissions),
        )
        return self.apply_events(proposed)

    def advance_to_gate(self, text="Dear you,\nsoon.\n", **result_fields):
        return (
            self.finish_task("facts", {"facts.md": "x"})
            .finish_task("draft", {"letter.md": text}, **result_fields)
            .propose_gate("draft")
        )

    def reject_gate(self, gate, *notes, tasks=None, target_tasks=None, is_deferred=False):
        tasks = tasks or (gate,)
        rejected = ev.GateRejected(
            gate=gate, tasks=tasks, by="ann", signal=f"review-{self.state.seq}", is_deferred=is_deferred
        )
        rework_requested = ev.ReworkRequested(
            tasks=target_tasks or tasks, cause="rejection", notes=notes, origin=tasks, is_deferred=is_deferred
        )
        return self.apply_events(rejected, rework_requested)

    def cast_vote(self, gate, by):
        review = self.state.gates[gate]
        return self.apply_events(
            ev.VoteCast(gate=gate, by=by, content=compute_review_content_id(review), head=review.head)
        )

    def approve_gate(self, gate):
        review = self.state.gates[gate]
        outputs = {task_id: submission.outputs for task_id, submission in review.submissions.items()}
        inputs = {task_id: self.state.tasks[task_id].inputs for task_id in review.submissions}
        fields = {"by": "ann", "signal": "merge-1", "votes": {"ann": "merge-1"}, "branch": review.branch}
        return self.apply_events(ev.GateApproved(gate=gate, method="merge", outputs=outputs, inputs=inputs, **fields))

    def complete_run(self, **delivery_fields):
        self.advance_to_gate().approve_gate("draft").finish_task("send")
        content = DeliveredContent(tree="", base=self.state.plan.base)
        fields = {"state": "open", "branch": "zoo/r1/result", "base_branch": self.state.start_event.base_branch}
        delivery = Delivery(head="c" * 40, content=content, **fields | delivery_fields)
        return self.apply_events(ev.DeliveryUpdated(delivery=delivery), ev.RunEnded(status="completed"))

    def list_accepted_files(self, _content):
        versions = (version for task in self.state.tasks for version in task.accepted_outputs.values())
        return [(path, "", entry) for version in versions for path, entry in version.items()]

    def render_forge_view(self, since=0):
        return build_forge_view(
            self.state,
            since,
            repository_url=REPOSITORY_WEB_URL,
            content_reader=ContentReader(self.blobs.get, diff_whole_files, self.list_accepted_files, lambda *_: False),
        )

    @property
    def latest_pull_request(self):
        return self.render_forge_view().pull_requests[-1]
