"""Reads the members of an organization's teams."""

from urllib.parse import quote

from gitflow_zoo.errors import Refused
from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.errors import ForgeRequestError
from gitflow_zoo.forge.hosted.models import User, parse_response


def list_team_members(client: HostedClient, organization: str, team: str) -> list[str]:
    """Return the logins of the members of `team`, including those of its child teams."""
    path = f"/orgs/{quote(organization, safe='')}/teams/{quote(team, safe='')}/members"
    try:
        return [user.login for user in parse_response(list[User], client.list_items(path))]
    except ForgeRequestError as error:
        # GitHub answers 404 both for a missing team and for one that the token may not see.
        if error.status not in (403, 404):
            raise
        raise Refused(
            f"Cannot read the members of @{organization}/{team} (GitHub answered {error.status}). Check the team's "
            'name, and use a token with the scope read:org or the organization permission "Members: read". The '
            "Actions token cannot read teams: set the secret ZOO_TOKEN, or ZOO_APP_ID and ZOO_APP_KEY for an App."
        ) from error
