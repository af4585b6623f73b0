"""List the issues and pull requests of a whole repository that have changed since a given time."""

from datetime import datetime

from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.models import IssueBase, IssueComment, format_api_timestamp, parse_response
from gitflow_zoo.forge.hosted.session import MAX_COMMENT_LISTING_DELAY
from gitflow_zoo.forge.provider import ForgeActivity


def list_repository_activity(client: HostedClient, since: datetime) -> ForgeActivity:
    timestamp = format_api_timestamp(since)
    # A forge may leave an issue's `updated_at` unchanged when one of its comments is edited.
    comment_pages = client.iter_pages("issues/comments", since=timestamp)
    comment_items = list(next(comment_pages).items)
    complete_until = client.server_time - MAX_COMMENT_LISTING_DELAY
    comment_items += (item for page in comment_pages for item in page.items)
    issues = parse_response(list[IssueBase], client.list_items("issues", state="all", since=timestamp))
    updates = [(issue.updated_at, issue.number) for issue in issues]
    updates += ((item.updated_at, item.issue_number) for item in parse_response(list[IssueComment], comment_items))
    return ForgeActivity({number: update_time for update_time, number in sorted(updates)}, complete_until)
