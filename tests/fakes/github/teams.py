"""The fake GitHub's teams and their endpoints."""

from tests.fakes.github import serializers
from tests.fakes.github.models import ACTIONS_BOT_LOGIN, FakeGitHubError
from tests.fakes.github.routes import register_route


class Organization:
    """The organization that owns the repository."""

    def __init__(self):
        self.teams = {}
        """The logins of each team's direct members, by slug."""
        self.parent_teams = {}
        """The slug of each child team's parent."""
        self.logins_without_read_scope = set()
        """The users whose tokens lack `read:org`."""

    def list_members(self, slug):
        """Return the members of the team `slug`, which include those of its child teams."""
        child_slugs = [child for child, parent in self.parent_teams.items() if parent == slug]
        inherited_logins = (login for child in child_slugs for login in self.list_members(child))
        return list(dict.fromkeys([*self.teams[slug], *inherited_logins]))


@register_route("GET", "/orgs/{org}/teams/{team_slug}/members")
def list_team_members(context, organization_name, slug):
    github, organization = context.github, context.github.organization
    if context.user.login == ACTIONS_BOT_LOGIN:
        raise FakeGitHubError(403, "Resource not accessible by integration")
    is_visible = context.user.login not in organization.logins_without_read_scope
    if not (is_visible and organization_name.lower() == github.owner.lower() and slug in organization.teams):
        raise FakeGitHubError(404, "Not Found")
    return [serializers.serialize_user(github, login) for login in organization.list_members(slug)]
