"""Reading teams from the forge, and CODEOWNERS from the default branch."""

from typing import NamedTuple

from gitflow_zoo.core.values import ForgeName, TreeEntry, is_hosted_forge
from gitflow_zoo.engine.base_updates.base_branch import resolve_default_branch
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.errors import Refused, ZooError
from gitflow_zoo.git.trees import get_entry_oid, is_file_entry
lazy from gitflow_zoo.spec.codeowners import CODEOWNERS_PATHS, MAX_CODEOWNERS_BYTES, CodeOwners


class CodeOwnersFile(NamedTuple):
    entry: TreeEntry
    rules: CodeOwners


class ApproverLookup:
    """Caches each result until `clear_cache`.

    Its methods raise `Refused` if the answer is that the team or the file is unavailable, and another `ZooError` if
    there is no answer, so that a later sync can try again.
    """

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._members_by_team: dict[str, tuple[str, ...] | Refused] = {}
        self._codeowners_file: CodeOwnersFile | Refused | None = None

    def clear_cache(self) -> None:
        self._members_by_team, self._codeowners_file = {}, None

    def list_team_members(self, forge: ForgeName, team: str) -> tuple[str, ...]:
        """Return the sorted, case-folded logins of the members of `team`, which is `@organization/team`."""
        if not is_hosted_forge(forge):
            raise Refused(
                f"{team} is a team, and a local run has no teams. Name people by e-mail address, or run with --github."
            )
        if team not in self._members_by_team:
            provider = self._context.run_repository.get_forge_provider(forge)
            try:
                logins = provider.list_team_members(*team.removeprefix("@").split("/"))
                self._members_by_team[team] = tuple(sorted({login.casefold() for login in logins}))
            except Refused as error:
                self._members_by_team[team] = error
        return _raise_if_refused(self._members_by_team[team])

    def read_codeowners(self) -> CodeOwnersFile:
        if self._codeowners_file is None:
            try:
                self._codeowners_file = self._fetch_codeowners()
            except Refused as error:
                self._codeowners_file = error
        return _raise_if_refused(self._codeowners_file)

    def _fetch_codeowners(self) -> CodeOwnersFile:
        trees = self._context.trees
        if (branch := resolve_default_branch(self._context)) is None:
            if self._context.branches.is_shared:
                raise ZooError("Cannot read CODEOWNERS: origin reports no default branch. Check it, and try again.")
            raise Refused("Cannot read CODEOWNERS: there is no default branch. Name that branch main or master.")
        for path in CODEOWNERS_PATHS:
            if not is_file_entry(entry := trees.get_entry(trees.get_commit_tree(branch.tip), path)):
                continue
            if trees.objects.get_object_size(get_entry_oid(entry)) >= MAX_CODEOWNERS_BYTES:
                raise Refused(f"{path} on {branch.name} must be under 3 MB. Combine its lines with wildcards.")
            if not (rules := CodeOwners(trees.read_content(entry))).list_owners():
                raise Refused(f"{path} on {branch.name} names no owner on a valid line. Add one such as `* @login`.")
            return CodeOwnersFile(entry, rules)
        raise Refused(
            f"A role has `members: codeowners`, but the default branch {branch.name} has no CODEOWNERS file. "
            f"Add one of {', '.join(CODEOWNERS_PATHS)} to that branch."
        )


def _raise_if_refused[T](result: T | Refused) -> T:
    if isinstance(result, Refused):
        raise result
    return result
