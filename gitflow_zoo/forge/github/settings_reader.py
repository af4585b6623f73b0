"""Reads a repository's settings for `zoo doctor`, with a token that may lack the permission for some of them."""

from typing import Any

from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.errors import ForgeRequestError


class SettingsReader:
    """Each `fetch` method returns None if GitHub responds with 403 or 404."""

    def __init__(self, client: HostedClient) -> None:
        self.client = client
        self.repository_name = client.address.repository
        self.settings_url = f"{client.address.web_url}/settings"

    def fetch_value(self, path: str, **query: int) -> Any:
        try:
            return self.client.get(path, **query)
        except ForgeRequestError as error:
            _raise_unless_forbidden(error)
            return None

    def fetch_list(self, path: str, **query: str) -> list[Any] | None:
        try:
            return self.client.list_items(path, **query)
        except ForgeRequestError as error:
            _raise_unless_forbidden(error)
            return None

    def fetch_counted_list(self, path: str, key: str) -> list[Any] | None:
        """Return the items of all pages of a response that has a `total_count`, and its items under `key`."""
        items: list[Any] = []
        page = 1
        while (response := self.fetch_value(path, per_page=100, page=page)) is not None:
            items += response[key]
            if len(items) >= response["total_count"] or not response[key]:
                return items
            page += 1
        return None


def _raise_unless_forbidden(error: ForgeRequestError) -> None:
    if error.status not in (403, 404):
        raise error
