"""The data model of a validated workflow, with defaults applied, files inlined and dependencies resolved.

Ledgers store these structures as JSON without their default values, so a field's name, meaning and
default are part of the ledger's format. Durations are in seconds.
"""

from typing import Any, Literal

from msgspec import field

from gitflow_zoo.spec.member_names import is_team_name
from gitflow_zoo.spec.record import Record
from gitflow_zoo.spec.triggers import Triggers

type SandboxLevel = Literal["none", "process", "strict"]


class Param(Record, frozen=True, kw_only=True):
    """The declaration of a value that is supplied when a run starts."""

    type: Literal["string", "integer", "number", "boolean", "choice", "file"] = "string"
    description: str = ""
    required: bool = False
    default: Any = None
    min: int | float | None = None
    max: int | float | None = None
    options: tuple[str, ...] = ()


class Artifact(Record, frozen=True, kw_only=True):
    """A named set of files that stages read and write."""

    paths: tuple[str, ...]
    """Path templates. A directory ends in `/`, and the whole tree is `./`."""
    description: str = ""
    schema: Any = None
    """A self-contained JSON Schema."""
    deliver: bool = True
    per_item: bool = False
    """True if `paths` reference `key` or `item`, so that each `foreach` item has its own files."""
    posts: tuple[Post, ...] = ()
    """The posts of this artifact, whose limits apply to every version of it."""


class Role(Record, frozen=True, kw_only=True):
    """An agent or a group of people that performs stages or decides gates."""

    kind: Literal["agent", "human"]
    description: str = ""
    capabilities: tuple[str, ...] = ()
    members: tuple[str, ...] = ()
    """Case-folded logins, e-mail addresses and `@organization/team` names. Empty means everyone with push access."""
    uses_codeowners: bool = False
    """Whether the members are instead the code owners of the files under review."""
    agent: str | None = None
    """The agent that `--agent` assigned. It takes precedence over `roles` in `zoo.yml`. A spec cannot set it."""

    @property
    def teams(self) -> list[str]:
        return list(filter(is_team_name, self.members))


class Gate(Record, frozen=True, kw_only=True):
    """The rules for approving a stage's outputs."""

    approver: str | None = None
    """A role name. None means everyone with push access."""
    when: str | None = None
    per_item: bool = False
    group_by: str | None = None
    """An expression on `item` and `key`. The items with the same value share a gate."""
    on_reject: str | None = None
    on_deny: str = "fail"
    """`fail`, `skip` or the name of a compensating stage."""
    quorum: int = 1
    timeout: float | None = None
    on_timeout: Literal["deny", "approve", "escalate"] = "deny"
    escalate_to: str | None = None
    max_rounds: int = 10
    lock: bool = False


class Loop(Record, frozen=True, kw_only=True):
    """Repeats the stages from `to` onward until `until` is true or the command succeeds, for at most `max` passes."""

    to: str
    max: int
    until: str | None = None
    on_max: Literal["fail", "continue"] = "fail"


class Preparation(Record, frozen=True, kw_only=True):
    """A command that installs what a stage needs into the ignored paths of the base's files."""

    run: str
    key_files: tuple[str, ...] = ()
    """The patterns of the files that its result depends on. With none, it depends on the whole base."""


class ParamScope(Record, frozen=True, kw_only=True):
    """The params of a spec that a stage `uses`, and the templates in its `with`."""

    params: dict[str, Param] = {}
    arguments: dict[str, str] = {}


class Post(Record, frozen=True, kw_only=True):
    """What a stage posts on the forge, and its limits."""

    type: Literal["comment", "labels", "issues", "review"]
    allow: tuple[str, ...] = ()
    max: int = 5
    target: str | None = None
    """An expression for the number of the issue or pull request. None means the run's own."""
    artifact: str = ""
    """The input that is posted."""


class Stage(Record, frozen=True, kw_only=True):
    """One step of a workflow. It runs as one task, or as one task per `foreach` item."""

    kind: Literal["command", "agent", "human", "gate", "post"]
    name: str = ""
    role: str | None = None
    prompt: str = ""
    """The prompt template, read from `prompt_file` if the spec sets that key."""
    run: str = ""
    post: Post | None = None
    requires: tuple[str, ...] = ()
    dependencies: tuple[str, ...] = field(default=(), name="needs")
    """All direct dependencies: `depends_on`, the writers of `inputs`, and the stages in `compensates`."""
    pipelined_dependencies: tuple[str, ...] = field(default=(), name="piped")
    """The `dependencies` with the same `foreach` and `key`. Each item waits only for the matching item of these."""
    compensates: tuple[str, ...] = ()
    """The stages whose `on_failure`, or whose gate's `on_deny`, names this one."""
    inputs: tuple[str, ...] = ()
    """All artifacts that the stage reads: declared, inferred by default, or referenced by a template or expression."""
    outputs: tuple[str, ...] = ()
    """For a gate-only stage, the same as `inputs`, or the per-item ones among them if it has a `foreach`."""
    sources: dict[str, tuple[str, ...]] = {}
    """For each input and output, its nearest upstream writers. There are several if they are alternative
    routes. An artifact that no upstream stage writes has no entry."""
    referenced_artifacts: tuple[str, ...] = field(default=(), name="named")
    """The artifacts that the stage's templates and expressions reference, including its gate's `when`."""
    gate: str | None = None
    when: str | None = None
    when_per_item: bool = False
    prompt_lists_files: bool = False
    """Whether `prompt` calls `files`."""
    foreach: str | None = None
    """An expression or, with `foreach_dimensions`, a text that identifies those."""
    foreach_dimensions: dict[str, str] = {}
    """For a `foreach` of combinations, the expression of each field of its items."""
    key: str | None = None
    foreach_artifacts: tuple[str, ...] = field(default=(), name="list_artifacts")
    """The artifacts that `foreach` references."""
    foreach_params: tuple[str, ...] = field(default=(), name="list_params")
    """The params that `foreach` references."""
    loop: Loop | None = None
    retries: int = 0
    backoff: float = 1.0
    timeout: float | None = 1800.0
    on_failure: str | None = None
    allow_failure: bool = False
    idempotent: bool = False
    once: bool = False
    cache: bool = False
    """Whether its results carry across runs. A gate-only stage has it by default if the stages that it reviews do."""
    checkout: bool = True
    history: bool = True
    merge_edits: bool = True
    env: dict[str, str] = {}
    secrets: tuple[str, ...] = ()
    sandbox: SandboxLevel | None = None
    """None means the agent's level, or the default that `sandbox_levels.py` computes."""
    network: tuple[str, ...] = ()
    mounts: tuple[str, ...] = ()
    prepare: Preparation | None = None
    runs_on: tuple[str, ...] = ()
    shards: int = 1
    param_scopes: tuple[ParamScope, ...] = ()
    """For a stage of a used spec, one scope for each `uses` that leads to it, outermost first."""

    @property
    def has_author(self) -> bool:
        """Whether an agent or a person revises its drafts. Other stages write each round afresh."""
        return self.kind in ("agent", "human")

    @property
    def is_optional(self) -> bool:
        """Whether the run can go on without the stage's work, because of `when` or `allow_failure`."""
        return bool(self.when) or self.allow_failure


class Budget(Record, frozen=True, kw_only=True):
    """The spending limits at which a run pauses."""

    usd: float = 10.0
    tokens: int = 2_000_000
    """Applies to the tokens of models with no known price."""


class ChatTask(Record, frozen=True, kw_only=True):
    """A suggestion that `zoo chat` shows to the user."""

    label: str
    prompt: str = ""


class Workflow(Record, frozen=True, kw_only=True):
    """A compiled spec. `id` is the spec's file name without its extension."""

    id: str
    stages: dict[str, Stage]
    """In topological order, with ties broken by the order in the spec file."""
    name: str = ""
    description: str = ""
    pace: Literal["auto", "step"] = "auto"
    concurrency: int = 4
    budget: Budget = Budget()
    deliver: Literal["pr", "merge", "push", "none"] = "pr"
    triggers: Triggers = Triggers()
    chat_tasks: dict[str, ChatTask] = {}
    params: dict[str, Param] = {}
    artifacts: dict[str, Artifact] = {}
    roles: dict[str, Role] = {}
    gates: dict[str, Gate] = {}
    reads_previous_run: bool = False

    @property
    def title(self) -> str:
        return self.name or self.id

    @property
    def has_external_approvers(self) -> bool:
        """Whether a role's members must be looked up, in a team or in CODEOWNERS."""
        return any(role.uses_codeowners or role.teams for role in self.roles.values())
