"""The check, before any work, that a workflow's teams and code owners can be looked up."""

from collections.abc import Iterator

from gitflow_zoo.core.values import ForgeName, is_hosted_forge
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.member_names import is_team_name
from gitflow_zoo.spec.model import Workflow

_FORGES_WITH_GITHUB_CODEOWNERS = ("local", "github")
MAX_PROBED_TEAM_COUNT = 5


def require_resolvable_approvers(context: RunContext, workflow: Workflow, forge: ForgeName) -> None:
    """Raise `Refused` if a role that `workflow` uses has an unreadable team, too few members or no CODEOWNERS."""
    for role_name, quorum in _iter_role_quorums(workflow):
        role = workflow.roles[role_name]
        if role.uses_codeowners:
            _require_codeowners(context, role_name, forge)
        elif role.teams:
            people = set(role.members).difference(role.teams)
            people.update(*(context.approver_lookup.list_team_members(forge, team) for team in role.teams))
            if len(people) < quorum:
                raise Refused(
                    f"The role {role_name} needs {quorum} {'person' if quorum == 1 else 'people'}, "
                    f"but has {len(people)}. Add members to {role.teams[0]} or to the role."
                )


def _iter_role_quorums(workflow: Workflow) -> Iterator[tuple[str, int]]:
    """Yield each role that a stage or its gate uses, with the number of its members that must act."""
    for stage in workflow.stages.values():
        quorums = [(stage.role, 1)]
        if gate := workflow.gates.get(stage.gate or ""):
            quorums += [(gate.approver, gate.quorum), (gate.escalate_to, 1)]
        yield from ((role_name, quorum) for role_name, quorum in quorums if role_name)


def _require_codeowners(context: RunContext, role_name: str, forge: ForgeName) -> None:
    if forge not in _FORGES_WITH_GITHUB_CODEOWNERS:
        raise Refused(
            f"The role {role_name} has `members: codeowners`, but zoo reads only GitHub's CODEOWNERS syntax, and "
            f"{forge} has its own. List the role's people or teams."
        )
    owners = context.approver_lookup.read_codeowners().rules.list_owners()
    teams = list(filter(is_team_name, owners)) if is_hosted_forge(forge) else []
    # One readable team shows that the token is sufficient. A deleted team must block only the files that it owns.
    errors = []
    for team in teams[:MAX_PROBED_TEAM_COUNT]:
        try:
            context.approver_lookup.list_team_members(forge, team)
        except Refused as error:
            errors.append(error)
        else:
            return
    if errors:
        raise Refused(f"CODEOWNERS names teams. {errors[0]}")
