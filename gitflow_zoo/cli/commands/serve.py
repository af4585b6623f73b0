"""`zoo serve`."""

from importlib.util import find_spec

import click

from gitflow_zoo.api import Zoo
from gitflow_zoo.cli import console, options
from gitflow_zoo.cli.commands.hooks import print_timestamped_line
from gitflow_zoo.core.values import ForgeName
from gitflow_zoo.errors import Refused
from gitflow_zoo.views.escaping import sanitize_text
lazy from gitflow_zoo.server import settings
lazy from gitflow_zoo.server.http_server import run_server


@click.command("serve")
@click.option("--host", default="127.0.0.1", show_default=True, help="A non-loopback host requires ZOO_SERVE_TOKEN.")
@click.option("--port", type=click.IntRange(0, 65535), default=8377, show_default=True, help="0 selects a free port.")
@click.option("--runs", type=click.IntRange(1, 256), default=16, show_default=True, help="Maximum concurrent syncs.")
@click.option("--watch-only", is_flag=True, help="Show the runs without syncing them.")
@options.origin_forge_option
def serve_command(host: str, port: int, runs: int, watch_only: bool, origin_forge: ForgeName | None) -> None:
    """Show the runs live, enforce their timeouts and, with ZOO_WEBHOOK_SECRET, receive the forge's webhooks.

    It authenticates with GITHUB_TOKEN, or as a GitHub App with ZOO_APP_ID and ZOO_APP_KEY. On Gitea it uses
    GITEA_SERVER_URL and GITEA_TOKEN.
    """
    if not all(map(find_spec, ("cronsim", "starlette", "uvicorn"))):
        raise Refused("This command needs the extra `serve`. In a clone of zoo, run `pip install '.[serve]'`.")

    def print_startup_message(url: str) -> None:
        console.print_stdout(f"Serving {url}{'?token=$ZOO_SERVE_TOKEN' if server_settings.access_token else ''}")
        if server_settings.webhook_secret:
            console.print_stdout(f"Webhooks for {server_settings.repository or 'local runs'} go to {url}webhook")
        else:
            console.print_stdout(f"Webhooks are off, so runs on {zoo.forge_provider.display_name} are only shown.")

    def write_log_line(line: str) -> None:
        print_timestamped_line(sanitize_text(line))

    with Zoo(origin_forge=origin_forge) as zoo:
        server_settings = settings.load_server_settings(zoo, host, runs, watch_only)
        run_server(zoo, server_settings, host, port, print_startup_message, write_log_line)
