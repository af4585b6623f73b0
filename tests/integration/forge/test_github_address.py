"""Tests for resolving a repository's GitHub address and finding the token for it."""

import pytest

from gitflow_zoo.errors import Refused
from gitflow_zoo.forge.github.connection import find_github_token, resolve_repository_address
from gitflow_zoo.forge.hosted.connection import RepositoryAddress

GITHUB_COM_ADDRESS = RepositoryAddress("https://api.github.com", "https://github.com", "acme/site.js")


@pytest.mark.parametrize(
    "remote_url",
    [
        "https://github.com/acme/site.js",
        "https://GitHub.com/acme/site.js.git/",
        "https://ada:secret@www.github.com/acme/site.js.git",
        "git@github.com:acme/site.js.git",
        "git@github.com-work:acme/site.js",
        "ssh://git@ssh.github.com:443/acme/site.js.git\n",
    ],
)
def test_all_remote_url_formats_resolve_to_same_address(remote_url):
    assert resolve_repository_address(remote_url, {}) == GITHUB_COM_ADDRESS


@pytest.mark.parametrize(
    ("remote_url", "expected_api_url", "expected_web_url"),
    [
        ("ssh://git@git.example.com:22/a/b.git", "https://git.example.com/api/v3", "https://git.example.com/a/b"),
        ("https://git.example.com:8443/a/b", "https://git.example.com:8443/api/v3", "https://git.example.com:8443/a/b"),
        ("https://acme.ghe.com/a/b", "https://api.acme.ghe.com", "https://acme.ghe.com/a/b"),
    ],
)
def test_enterprise_host_resolves_to_its_own_api_url(remote_url, expected_api_url, expected_web_url):
    address = resolve_repository_address(remote_url, {})
    assert (address.api_url, address.web_url) == (expected_api_url, expected_web_url)


def test_actions_variables_take_precedence_over_remote_url():
    environ = {"GITHUB_API_URL": "https://a.test/", "GITHUB_SERVER_URL": "https://s.test", "GITHUB_REPOSITORY": "o/r"}
    address = resolve_repository_address("git@github.com:acme/site", environ)
    assert address == RepositoryAddress("https://a.test", "https://s.test", "o/r")


@pytest.mark.parametrize(
    ("remote_url", "environ", "expected_message"),
    [
        (None, {}, "no remote `origin`"),
        ("/srv/site.git", {}, "not on GitHub"),
        ("https://ada:secret@example.com/a/b/c", {}, "not on GitHub"),
        (None, {"GITHUB_REPOSITORY": "site"}, "OWNER/NAME"),
        (None, {"GITHUB_REPOSITORY": "a/b", "GITHUB_API_URL": "api.example.com"}, "GITHUB_API_URL is not a URL"),
    ],
)
def test_invalid_address_is_rejected_without_leaking_remote_credentials(remote_url, environ, expected_message):
    with pytest.raises(Refused, match=expected_message) as exc_info:
        resolve_repository_address(remote_url, environ)
    assert "secret" not in str(exc_info.value)


def test_token_precedence_is_github_token_then_gh_token_then_gh_cli(tmp_path):
    environ = {"PATH": str(tmp_path)}
    assert find_github_token(environ, GITHUB_COM_ADDRESS) is None
    (tmp_path / "gh").write_text('#!/bin/sh\necho "$1-$2-$4"\n')
    (tmp_path / "gh").chmod(0o755)
    assert find_github_token(environ, GITHUB_COM_ADDRESS) == "auth-token-github.com"
    assert find_github_token(environ | {"GITHUB_TOKEN": "", "GH_TOKEN": "two\n"}, GITHUB_COM_ADDRESS) == "two"
    assert find_github_token(environ | {"GITHUB_TOKEN": "one", "GH_TOKEN": "two"}, GITHUB_COM_ADDRESS) == "one"


def test_token_is_withheld_from_host_named_only_by_remote_url(tmp_path):
    environ = {"PATH": str(tmp_path), "GITHUB_TOKEN": "one"}
    address = resolve_repository_address("https://elsewhere.example/a/b", environ)
    assert find_github_token(environ, address) is None
    assert find_github_token(environ | {"GITHUB_SERVER_URL": address.server_url}, address) == "one"
