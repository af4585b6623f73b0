"""Generate random specs: `plan`, `draft` and `polish` with every kind of gate, then the irreversible stage `send`.

A gated stage has the same name as its artifact, so that the checks can derive a file's gate from its path.
"""

GATE_TIMEOUT_SECONDS = 6 * 3600
APPROVER_LOGINS, SENIOR_LOGIN, PUSHER_LOGIN, OUTSIDER_LOGIN = ("alice", "bob"), "dave", "carol", "mallory"

SUBMISSION_GATE_RULES = {"approver": "editors"}
SANDBOX_DEFAULTS = {"defaults": {"sandbox": "none"}}
"""The workers are fakes, which start no program."""


def generate_gate_rules(rng):
    rules = {"approver": "editors", "quorum": rng.choice([1, 1, 2]), "lock": rng.random() < 0.15}
    rules |= {"max_rounds": rng.choice([2, 10, 10]), "on_deny": rng.choice(["fail", "fail", "skip"])}
    if rng.random() < 0.4:
        rules |= {"timeout": f"{GATE_TIMEOUT_SECONDS}s", "on_timeout": rng.choice(["deny", "approve", "escalate"])}
        rules |= {"escalate_to": "seniors"} if rules["on_timeout"] == "escalate" else {}
    return rules


def generate_roles(get_identity):
    return {
        "writer": {"kind": "agent", "capabilities": ["file_read", "file_write"]},
        "critic": {"kind": "agent", "capabilities": ["file_read"]},
        "editors": {"kind": "human", "members": [get_identity(login) for login in APPROVER_LOGINS]},
        "seniors": {"kind": "human", "members": [get_identity(SENIOR_LOGIN)]},
    }


def generate_random_spec(rng, get_identity):
    """Return a random spec. `get_identity` converts a login to that user's identity on the forge."""

    def generate_stage(name, *inputs, **extra_keys):
        worker_keys = rng.choice(
            [{"role": "writer", "prompt": "Write."}, {"run": "work"}, {"run": "work", "retries": 1}]
        )
        return worker_keys | {"inputs": list(inputs), "outputs": [name], "checkout": False} | extra_keys

    artifacts = {name: f"{name}.txt" for name in ("plan", "draft")}
    gates = {"draft": generate_gate_rules(rng)}
    stages = {"plan": generate_stage("plan"), "draft": generate_stage("draft", "plan", gate="draft")}
    if rng.random() < 0.3:
        artifacts["draft"], stages["draft"]["foreach"] = "draft-{{ key }}.txt", "['a', 'b']"
        gates["draft"]["per_item"] = rng.random() < 0.5
    elif rng.random() < 0.25:
        stages |= {"write": generate_stage("draft", "plan")}
        stages["draft"] = {"inputs": ["draft"], "depends_on": ["write"], "gate": "draft"}
    if rng.random() < 0.2:
        gates["draft"]["on_reject"] = "plan"
    if rng.random() < 0.25:
        gates["draft"]["on_deny"], stages["undo"] = "undo", {"run": "work", "checkout": False, "inputs": []}
    if rng.random() < 0.6:
        artifacts["polish"] = "polish.txt"
        stages["polish"] = generate_stage("polish", rng.choice(["draft", "draft", "plan"]))
        if rng.random() < 0.2:
            stages["polish"] = {"role": "editors", "prompt": "Polish.", "inputs": ["draft"], "outputs": ["polish"]}
        elif rules := rng.choice([None, generate_gate_rules(rng), generate_gate_rules(rng), {"approver": "critic"}]):
            gates["polish"], stages["polish"]["gate"] = rules, "polish"
    stages["send"] = {"run": "work", "inputs": list(artifacts), "once": True, "checkout": False, "secrets": ["KEY"]}
    roles = generate_roles(get_identity)
    pace = rng.choice(["auto"] * 5 + ["step"])
    spec = {"pace": pace, "artifacts": artifacts, "roles": roles, "gates": gates, "stages": stages}
    return spec | SANDBOX_DEFAULTS


def add_groups_and_allowed_failures(spec, rng):
    """Divide the items of `draft` into the groups `a` and `b`, and let some stages of `spec` fail."""
    stages, rules = spec["stages"], spec["gates"]["draft"]
    if rng.random() < 0.7:
        spec["artifacts"]["draft"] = "draft-{{ key }}.txt"
        for name in stages.keys() & {"write", "draft"}:
            stages[name]["foreach"] = {"group": ["a", "b"], "part": [1, 2]}
        rules |= {"per_item": False, "group_by": "item.group"}
    for stage in stages.values():
        if ("run" in stage or "role" in stage) and rng.random() < 0.5:
            stage["allow_failure"] = True


def get_stage_for_path(path):
    return path.removesuffix(".txt").partition("-")[0]
