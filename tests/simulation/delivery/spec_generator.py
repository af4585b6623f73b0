"""Generate random specs in which the gate `code` reviews changes to files that exist in the base."""

from tests.simulation.delivery.line_history import CODE_PATHS
from tests.simulation.spec_generator import SANDBOX_DEFAULTS, generate_gate_rules, generate_roles


def generate_delivery_spec(rng, get_identity):
    """Return a random spec. The stage `write` changes the code if it exists, and otherwise the stage `code` does."""
    artifacts, stages = {"code": rng.choice(["./", "./", list(CODE_PATHS)])}, {}
    rules = generate_gate_rules(rng) | {"max_rounds": 20, "on_deny": "fail"}
    if rng.random() < 0.4:
        artifacts["plan"] = {"path": "plan.txt", "deliver": False}
        stages["plan"] = {"run": "work", "retries": 1, "inputs": [], "outputs": ["plan"], "checkout": False}
    writer = rng.choice([{"role": "writer", "prompt": "Write."}] * 2 + [{"run": "work"}, {"run": "work", "retries": 1}])
    writer = writer | {"inputs": list(artifacts), "outputs": ["code"]}
    check = {"run": "check", "inputs": ["code"], "idempotent": True}
    if rng.random() < 0.3:
        stages["write"], rules["on_reject"] = writer, "write"
        stages["check"] = check | {"depends_on": ["write"], "loop": {"to": "write", "max": 10}}
        stages["code"] = {"inputs": ["code"], "depends_on": ["check"], "gate": "code"}
    else:
        stages["code"] = writer | {"gate": "code"}
        stages |= {"check": check} if rng.random() < 0.4 else {}
    stages["send"] = {"run": "work", "inputs": ["code"], "depends_on": ["code"], "once": True, "secrets": ["KEY"]}
    spec = {"artifacts": artifacts, "roles": generate_roles(get_identity), "gates": {"code": rules}, "stages": stages}
    spec |= SANDBOX_DEFAULTS
    return spec | ({"deliver": "merge"} if rng.random() < 0.25 else {})
