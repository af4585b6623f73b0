"""The definitions of all keys in a spec and in `zoo.yml`, used by the loaders and by the editor schemas."""

from gitflow_zoo.spec.model_providers import PROVIDER_PROFILES
from gitflow_zoo.spec.parsing.field_types import (
    SINGLE_LINE_TYPE,
    BooleanType,
    ChoiceType,
    DurationType,
    JsonValueType,
    ListType,
    NumberType,
    PatternType,
    StringOrJsonType,
    StringType,
)
from gitflow_zoo.spec.parsing.mapping_types import KeyDefinition, MapType, ObjectType
from gitflow_zoo.spec.parsing.trigger_keys import TRIGGERS_SECTION

MAX_STAGE_COUNT = 20_000

# An id with the prefix `write_` must fit the 64-character limit on tool names.
_ID_TYPE = PatternType(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,57}", "an id: up to 58 of A-Z, a-z, 0-9, _ and -, with no - first")
_NAME_TYPE = PatternType(r"[^\s/]{1,100}", "a name without spaces or /")
_ENV_NAME_TYPE = PatternType(r"[A-Za-z_][A-Za-z0-9_]*", "a variable's name: A-Z, a-z, 0-9 and _, with no digit first")
_URL_TYPE = PatternType(r"https?://\S+", "a URL that starts with http:// or https://")
_HEADER_NAME_TYPE = PatternType(r"[A-Za-z0-9_-]+", "a header's name: A-Z, a-z, 0-9, _ and -")
_STRING_TYPE = StringType()
_TEMPLATE_TYPE = StringType(is_template=True)
_STRING_LIST_TYPE = ListType(_STRING_TYPE)
_BOOLEAN_TYPE = BooleanType()
_POSITIVE_INTEGER_TYPE = NumberType(1, 10**9, is_integer=True)
_USD_TYPE = NumberType(0)
_DESCRIPTION_KEY = KeyDefinition(_STRING_TYPE, "A description for people and agents.")
_ENV_KEY = KeyDefinition(MapType("variable", _ENV_NAME_TYPE, _STRING_TYPE), "Fixed environment variables.")
_SECRETS_KEY = KeyDefinition(
    ListType(_ENV_NAME_TYPE), "Variables to pass in from the host environment. Their values are masked."
)
_HOST_TYPE = PatternType(
    r"((\*\.)?[A-Za-z0-9_][A-Za-z0-9_.-]{0,250}|\[[0-9A-Fa-f:.]+\])"
    r"(:([1-5]?[0-9]{1,4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?",
    "`any`, or a host such as pypi.org, *.example.com or localhost:5432, with no scheme or path",
)
_SANDBOX_KEYS = {
    "sandbox": KeyDefinition(
        ChoiceType(("process", "strict", "none")),
        "The isolation of its programs. Default: strict for a model's code, and otherwise process.",
    ),
    "network": KeyDefinition(ListType(_HOST_TYPE), "The hosts that it may reach under strict. Default: none."),
    "mounts": KeyDefinition(ListType(SINGLE_LINE_TYPE), "Further paths that it may read under strict."),
}

PARAM_SECTION = ObjectType(
    "param",
    {
        "type": KeyDefinition(
            ChoiceType(("string", "integer", "number", "boolean", "choice", "file")), "Default: string."
        ),
        "description": _DESCRIPTION_KEY,
        "default": KeyDefinition(
            _STRING_TYPE, "With no default the param is required. Null makes it optional.", nullable=True
        ),
        "min": KeyDefinition(NumberType(), "The minimum value of a number."),
        "max": KeyDefinition(NumberType(), "The maximum value of a number."),
        "options": KeyDefinition(ListType(SINGLE_LINE_TYPE), "The values of a choice."),
    },
    shorthand_key="type",
)

ARTIFACT_SECTION = ObjectType(
    "artifact",
    {
        "path": KeyDefinition(
            ListType(_TEMPLATE_TYPE), "A file, a directory that ends in /, or a list of them.", required=True
        ),
        "description": _DESCRIPTION_KEY,
        "schema": KeyDefinition(
            StringOrJsonType(JsonValueType("object")), "A JSON Schema, or its path relative to the spec's directory."
        ),
        "deliver": KeyDefinition(_BOOLEAN_TYPE, "Whether it is part of the run's result. Default: true."),
    },
    shorthand_key="path",
)

ROLE_SECTION = ObjectType(
    "role",
    {
        "kind": KeyDefinition(ChoiceType(("agent", "human")), "Default: agent."),
        "description": _DESCRIPTION_KEY,
        "capabilities": KeyDefinition(
            ListType(_ID_TYPE), "What its agent must be able to do. Default: file_read and file_write."
        ),
        "members": KeyDefinition(
            ListType(SINGLE_LINE_TYPE),
            "Logins, e-mail addresses and @org/team names, or `codeowners`. Without it, everyone with write access.",
        ),
        "can_approve": KeyDefinition(_STRING_LIST_TYPE, "The only artifacts that it may approve."),
    },
    shorthand_key="kind",
)

GATE_SECTION = ObjectType(
    "gate",
    {
        "approver": KeyDefinition(_STRING_TYPE, "The role that decides. Default: everyone with write access."),
        "when": KeyDefinition(
            _STRING_TYPE, "An expression on the new outputs. If it is false, the work passes unreviewed."
        ),
        "per_item": KeyDefinition(_BOOLEAN_TYPE, "Gives each item of a foreach a gate of its own."),
        "group_by": KeyDefinition(
            _STRING_TYPE, "An expression on item or key. The items of a foreach get one gate for each of its values."
        ),
        "on_reject": KeyDefinition(
            _STRING_TYPE, "The stage that gets a rejection's notes. Default: the stage under review."
        ),
        "on_deny": KeyDefinition(_STRING_TYPE, "fail (the default), skip, or a stage that compensates."),
        "quorum": KeyDefinition(_POSITIVE_INTEGER_TYPE, "How many people must approve. Default: 1."),
        "timeout": KeyDefinition(DurationType(), "How long a round waits for a decision."),
        "on_timeout": KeyDefinition(ChoiceType(("deny", "approve", "escalate")), "Default: deny."),
        "escalate_to": KeyDefinition(_STRING_TYPE, "The role that decides after the timeout."),
        "max_rounds": KeyDefinition(
            _POSITIVE_INTEGER_TYPE,
            "The round after which automatic reruns stop. Default: 10, or 3 if an agent approves.",
        ),
        "lock": KeyDefinition(_BOOLEAN_TYPE, "Once approved, the artifacts never change."),
    },
)

LOOP_SECTION = ObjectType(
    "loop",
    {
        "max": KeyDefinition(_POSITIVE_INTEGER_TYPE, "The maximum number of passes.", required=True),
        "to": KeyDefinition(_STRING_TYPE, "The stage to go back to. Default: this one."),
        "until": KeyDefinition(_STRING_TYPE, "An expression on the new outputs. Default: until the command exits 0."),
        "on_max": KeyDefinition(ChoiceType(("fail", "continue")), "What follows the last pass. Default: fail."),
    },
)

PREPARE_SECTION = ObjectType(
    "prepare",
    {
        "run": KeyDefinition(_STRING_TYPE, "A shell command that runs on the base's files.", required=True),
        "key_files": KeyDefinition(
            ListType(SINGLE_LINE_TYPE), "The files whose change repeats it. Default: every file of the base."
        ),
    },
    shorthand_key="run",
)

STAGE_SECTION = ObjectType(
    "stage",
    {
        "run": KeyDefinition(_STRING_TYPE, "A shell command that does the work. It is never templated."),
        "role": KeyDefinition(_STRING_TYPE, "The agent or the people who do the work."),
        "post": KeyDefinition(
            ChoiceType(("comment", "labels", "issues", "review")), "Posts the stage's one input on the forge, once."
        ),
        "allow": KeyDefinition(ListType(SINGLE_LINE_TYPE), "The labels that a post may set."),
        "max": KeyDefinition(
            NumberType(1, 50, is_integer=True), "The maximum number of labels or issues in a post. Default: 5."
        ),
        "target": KeyDefinition(
            _STRING_TYPE, "An expression for the number of the issue or pull request to post on. Default: the run's."
        ),
        "uses": KeyDefinition(SINGLE_LINE_TYPE, "The id or the relative path of a spec whose stages this stands for."),
        "with": KeyDefinition(
            MapType("param", _ID_TYPE, _TEMPLATE_TYPE), "The params of the spec in `uses`. Each value is a template."
        ),
        "name": KeyDefinition(_STRING_TYPE, "The display name."),
        "prompt": KeyDefinition(_TEMPLATE_TYPE, "What the role is to do: a template."),
        "prompt_file": KeyDefinition(SINGLE_LINE_TYPE, "The prompt's path, relative to the spec's directory."),
        "requires": KeyDefinition(_STRING_LIST_TYPE, "Narrows the role's capabilities to these."),
        "depends_on": KeyDefinition(_STRING_LIST_TYPE, "The stages to wait for."),
        "inputs": KeyDefinition(_STRING_LIST_TYPE, "Artifacts that it reads. Default: the outputs of depends_on."),
        "outputs": KeyDefinition(_STRING_LIST_TYPE, "Artifacts that it must write."),
        "gate": KeyDefinition(
            _STRING_TYPE, "The gate that decides on its outputs. Null drops a default gate.", nullable=True
        ),
        "when": KeyDefinition(_STRING_TYPE, "An expression. If it is false, the stage is skipped."),
        "foreach": KeyDefinition(
            StringOrJsonType(JsonValueType("array", "object")),
            "A list, or an expression that gives one: a task for each item. A mapping of them gives every combination.",
        ),
        "key": KeyDefinition(_STRING_TYPE, "An expression that names an item."),
        "loop": KeyDefinition(LOOP_SECTION, "Repeats stages until a condition holds."),
        "retries": KeyDefinition(
            NumberType(0, 100, is_integer=True), "Additional attempts after a failure. Default: 0."
        ),
        "backoff": KeyDefinition(
            DurationType(allow_zero=True), "The delay before the first retry, which then doubles. Default: 1s."
        ),
        "timeout": KeyDefinition(
            DurationType(), "The time limit for one attempt. Default: 30m, and none for a person.", nullable=True
        ),
        "on_failure": KeyDefinition(
            _STRING_TYPE, "The stage that cleans up after a failure of this one.", nullable=True
        ),
        "allow_failure": KeyDefinition(
            _BOOLEAN_TYPE, "A failed task or item counts as skipped for its readers, and the run can complete."
        ),
        "idempotent": KeyDefinition(_BOOLEAN_TYPE, "Whether it is safe to repeat after a crash."),
        "once": KeyDefinition(_BOOLEAN_TYPE, "It cannot be undone, so it is never repeated automatically."),
        "cache": KeyDefinition(
            _BOOLEAN_TYPE, "It depends on its declared inputs alone, so later runs reuse its result and approval."
        ),
        "checkout": KeyDefinition(
            _BOOLEAN_TYPE, "False provides only its inputs, without the base's files. Default: true."
        ),
        "history": KeyDefinition(
            _BOOLEAN_TYPE, "False gives its checkout no earlier commits and no tags. Default: true."
        ),
        "merge_edits": KeyDefinition(
            _BOOLEAN_TYPE, "False if it takes people's edits from ZOO_PREVIOUS itself. Default: true."
        ),
        "env": _ENV_KEY,
        "secrets": _SECRETS_KEY,
        **_SANDBOX_KEYS,
        "prepare": KeyDefinition(
            PREPARE_SECTION, "Installs dependencies into ignored paths. Null drops a default one.", nullable=True
        ),
        "runs_on": KeyDefinition(ListType(SINGLE_LINE_TYPE), "The labels of the GitHub Actions runner that it needs."),
        "shards": KeyDefinition(
            NumberType(1, 256, is_integer=True), "How many Actions jobs share the items of a foreach."
        ),
    },
)

BUDGET_SECTION = ObjectType(
    "budget",
    {
        "usd": KeyDefinition(_USD_TYPE, "US dollars for one run. Default: 10."),
        "tokens": KeyDefinition(
            NumberType(0, 10**15, is_integer=True), "Tokens of models with no known price. Default: 2000000."
        ),
    },
)

CHAT_TASK_SECTION = ObjectType(
    "chat task",
    {
        "label": KeyDefinition(_STRING_TYPE, "The suggestion that people see.", required=True),
        "prompt": KeyDefinition(_STRING_TYPE, "What the assistant is to do when it is picked."),
    },
)

SPEC_DOCUMENT = ObjectType(
    "spec",
    {
        "stages": KeyDefinition(
            MapType("stage", _ID_TYPE, STAGE_SECTION, max_entry_count=MAX_STAGE_COUNT, reject_similar_keys=True),
            "The steps, by id.",
            required=True,
        ),
        "name": KeyDefinition(_STRING_TYPE, "The display name."),
        "description": _DESCRIPTION_KEY,
        "pace": KeyDefinition(
            ChoiceType(("auto", "step")), "auto continues until a person is needed; step waits after each stage."
        ),
        "concurrency": KeyDefinition(NumberType(1, 1024, is_integer=True), "How many tasks run at once. Default: 4."),
        "budget": KeyDefinition(BUDGET_SECTION, "What a run may spend before it pauses."),
        "deliver": KeyDefinition(
            ChoiceType(("pr", "merge", "push", "none")),
            "pr offers the result for merging; merge also merges it if people approved it at gates; push adds it to "
            "the run's pull request. Default: pr.",
        ),
        "defaults": KeyDefinition(STAGE_SECTION, "Stage keys for every stage that they apply to."),
        "triggers": KeyDefinition(TRIGGERS_SECTION, "What starts a run, in addition to the form."),
        "chat_tasks": KeyDefinition(MapType("chat task", _NAME_TYPE, CHAT_TASK_SECTION), "Suggestions in zoo chat."),
        "params": KeyDefinition(
            MapType("param", _ID_TYPE, PARAM_SECTION, reject_similar_keys=True),
            "The values that a run is started with.",
        ),
        "artifacts": KeyDefinition(
            MapType("artifact", _ID_TYPE, ARTIFACT_SECTION, reject_similar_keys=True),
            "The files that stages read and write.",
        ),
        "roles": KeyDefinition(
            MapType("role", _NAME_TYPE, ROLE_SECTION), "The agents and people who work and approve."
        ),
        "gates": KeyDefinition(MapType("gate", _NAME_TYPE, GATE_SECTION), "The approval rules for stage outputs."),
    },
)

PRICE_SECTION = ObjectType(
    "price",
    {
        "input": KeyDefinition(_USD_TYPE, "US dollars per million input tokens.", required=True),
        "output": KeyDefinition(_USD_TYPE, "US dollars per million output tokens.", required=True),
        "cache_read": KeyDefinition(_USD_TYPE, "Per million tokens read from the cache. Default: as input."),
        "cache_write": KeyDefinition(_USD_TYPE, "Per million tokens written to the cache. Default: as input."),
    },
)

MCP_SERVER_SECTION = ObjectType(
    "MCP server",
    {
        "command": KeyDefinition(_STRING_TYPE, "The command that starts the server."),
        "url": KeyDefinition(_URL_TYPE, "The address of a running server, in place of a command."),
        "headers": KeyDefinition(
            MapType("header", _HEADER_NAME_TYPE, SINGLE_LINE_TYPE),
            "HTTP headers for `url`. ${NAME} stands for a secret that `secrets` lists.",
        ),
        "timeout": KeyDefinition(DurationType(), "The maximum duration of one tool call. Default: 2m."),
        "tools": KeyDefinition(ListType(SINGLE_LINE_TYPE), "The tools that the model may call. Default: all."),
        "env": _ENV_KEY,
        "secrets": _SECRETS_KEY,
        **_SANDBOX_KEYS,
    },
    shorthand_key="command",
)

AGENT_SECTION = ObjectType(
    "agent",
    {
        "provider": KeyDefinition(
            ChoiceType(tuple(PROVIDER_PROFILES)), "The API that serves the model. Default: anthropic."
        ),
        "model": KeyDefinition(SINGLE_LINE_TYPE, "The model's name at its provider."),
        "fallback": KeyDefinition(_STRING_TYPE, "Another agent, whose model is used if this API stays unavailable."),
        "command": KeyDefinition(
            _STRING_TYPE, "A program that gets the prompt on standard input, in place of a model."
        ),
        "preset": KeyDefinition(
            ChoiceType(("claude-code", "codex", "gemini")), "A coding CLI that does the work, in place of a model."
        ),
        "capabilities": KeyDefinition(
            ListType(_ID_TYPE), "What it can do. Default: file_read, file_write, web_search, forge_read and shell."
        ),
        "env": _ENV_KEY,
        "secrets": _SECRETS_KEY,
        **_SANDBOX_KEYS,
        "base_url": KeyDefinition(_URL_TYPE, "The API's base URL."),
        "api_key_env": KeyDefinition(
            _ENV_NAME_TYPE, "The variable with the API key. Default: the provider's, or none for a compatible server."
        ),
        "federation": KeyDefinition(
            _BOOLEAN_TYPE, "Whether Actions jobs authenticate to Anthropic with their OIDC token in place of a key."
        ),
        "effort": KeyDefinition(ChoiceType(("low", "medium", "high", "xhigh", "max")), "The model's reasoning effort."),
        "max_tokens": KeyDefinition(
            _POSITIVE_INTEGER_TYPE, "The maximum tokens in one reply. Default: the model's limit."
        ),
        "max_turns": KeyDefinition(_POSITIVE_INTEGER_TYPE, "The maximum model calls per attempt. Default: 200."),
        "context_window": KeyDefinition(
            _POSITIVE_INTEGER_TYPE, "The maximum tokens in a conversation. Default: the model's limit."
        ),
        "price": KeyDefinition(PRICE_SECTION, "What the model costs, if that is not known."),
        "mcp": KeyDefinition(
            MapType("MCP server", _ID_TYPE, MCP_SERVER_SECTION, reject_similar_keys=True),
            "Tool servers. Each name is a capability.",
        ),
    },
)

CATALOG_DOCUMENT = ObjectType(
    "zoo.yml",
    {
        "agents": KeyDefinition(
            MapType("agent", _NAME_TYPE, AGENT_SECTION), "A role takes the first agent that has its capabilities."
        ),
        "roles": KeyDefinition(MapType("role", _NAME_TYPE, _STRING_TYPE), "The agent for a role, by name."),
        "setup": KeyDefinition(_STRING_TYPE, "A command that each Actions job runs before its first task."),
        "transcripts": KeyDefinition(
            ChoiceType(("default", "full", "none")),
            "What is stored of each attempt. The default omits the results of MCP tools.",
        ),
    },
)
