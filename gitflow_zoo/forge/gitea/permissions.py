"""Determine who may push to a repository on Gitea, and who is in a team."""

from functools import cached_property
from urllib.parse import quote

from gitflow_zoo.errors import Refused, ZooError
from gitflow_zoo.forge.gitea.connection import TOKEN_VARIABLE
from gitflow_zoo.forge.gitea.models import Team, collect_logins
from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.errors import ForgeRequestError
from gitflow_zoo.forge.hosted.models import User, parse_response

_ORGANIZATION_TOKEN_REMEDY = (
    f"Set {TOKEN_VARIABLE} to a token with the scope read:organization, of an owner of the organization"
)


class UnknownPermissionError(ZooError):
    """The token cannot read the teams that decide whether a user may push."""


class PermissionResolver:
    """Answers from one reading of the repository's assignees and teams, so it must not be kept for long.

    The permission endpoint is not enough. It answers only an administrator about other users, and it ignores a team's
    access to single units, such as the code.
    """

    def __init__(self, client: HostedClient) -> None:
        self._client = client

    @cached_property
    def assignees(self) -> set[str]:
        """The users who may push, and the members of teams that may read pull requests or write anything."""
        return collect_logins(parse_response(list[User], self._client.list_items("assignees")))

    def can_push(self, login: str) -> bool:
        permission = self._fetch_permission(login)
        if permission in ("write", "admin", "owner"):
            return True
        if login.casefold() not in self.assignees:
            return False
        # The value is None where the token cannot read the team.
        memberships = [
            (team, None if members is None else login.casefold() in members) for team, members in self._team_members
        ]
        if any(team.can_push and is_member for team, is_member in memberships):
            return True
        if all(team.can_push or is_member is False for team, is_member in memberships):
            # No team without push access can be the reason why the user is an assignee.
            return True
        hidden_teams = [team for team, is_member in memberships if is_member is None]
        if permission and not any(team.can_push and not team.is_admin for team in hidden_teams):
            return False
        raise UnknownPermissionError(
            f"Gitea does not show this token whether {login} may push to {self._client.address.repository}. "
            f"{_ORGANIZATION_TOKEN_REMEDY}, or of an administrator of the repository who is in all of its teams."
        )

    def _fetch_permission(self, login: str) -> str | None:
        """Return the access of `login` to the whole repository, or None if the token may not read it."""
        try:
            return str(self._client.get(f"collaborators/{quote(login, safe='')}/permission")["permission"])
        except ForgeRequestError as error:
            if error.status not in (403, 404):
                raise
            return "none" if error.status == 404 else None

    @cached_property
    def _team_members(self) -> list[tuple[Team, set[str] | None]]:
        try:
            teams = parse_response(list[Team], self._client.list_items("teams"))
        except ForgeRequestError as error:
            # A user's repository has no teams.
            if error.status != 405:
                raise
            return []
        members_by_id = {team.id: _fetch_team_members(self._client, team) for team in teams}
        return [(team, None if (users := members_by_id[team.id]) is None else collect_logins(users)) for team in teams]


def list_team_members(client: HostedClient, organization: str, team_name: str) -> list[str]:
    """Return the logins of the team's members. Raise `Refused` if it does not exist or the token cannot read it."""
    unreadable_error = Refused(
        f"The token cannot read the team @{organization}/{team_name}. Check the name. "
        f"{_ORGANIZATION_TOKEN_REMEDY} or of a member of the team."
    )
    try:
        teams = parse_response(list[Team], client.list_items(f"/orgs/{quote(organization, safe='')}/teams"))
    except ForgeRequestError as error:
        if error.status not in (403, 404):
            raise
        raise unreadable_error from error
    team = next((team for team in teams if team.name.casefold() == team_name.casefold()), None)
    if team is None:
        raise Refused(f"The organization {organization} has no team {team_name}. Correct the name in `members`.")
    if (members := _fetch_team_members(client, team)) is None:
        raise unreadable_error
    return [user.login for user in members]


def _fetch_team_members(client: HostedClient, team: Team) -> list[User] | None:
    """Return None if the token may not read `team`: only its members and the organization's owners may."""
    try:
        return parse_response(list[User], client.list_items(f"/teams/{team.id}/members"))
    except ForgeRequestError as error:
        if error.status not in (403, 404):
            raise
        return None
