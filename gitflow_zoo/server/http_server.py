"""Startup and graceful shutdown of the uvicorn server."""

import asyncio
import contextlib
import socket
import threading
from collections.abc import Callable
from importlib import import_module

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from gitflow_zoo.api import Zoo
from gitflow_zoo.errors import Refused
from gitflow_zoo.server.background_scheduler import BackgroundScheduler
from gitflow_zoo.server.routes import create_asgi_app
from gitflow_zoo.server.settings import ServerSettings
from gitflow_zoo.server.webhooks import REQUEST_READ_TIMEOUT_SECONDS

SHUTDOWN_GRACE_SECONDS = 0.5


class HeaderTimeoutProtocol(H11Protocol):
    """Close a connection whose request headers do not arrive in time. uvicorn has no such timeout."""

    _header_timer: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_header_timer()

    def on_response_complete(self) -> None:
        self._header_timer.cancel()
        self._start_header_timer()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._header_timer.cancel()
        super().connection_lost(exc)

    def _start_header_timer(self) -> None:
        self._header_timer = self.loop.call_later(
            REQUEST_READ_TIMEOUT_SECONDS, self._close_if_no_new_request, self.cycle
        )

    def _close_if_no_new_request(self, previous_cycle: object) -> None:
        if self.cycle is previous_cycle:
            self.transport.close()


class _UvicornServer(uvicorn.Server):
    def __init__(self, scheduler: BackgroundScheduler) -> None:
        # The access log is disabled because a request line may contain the access token.
        config = uvicorn.Config(
            create_asgi_app(scheduler),
            http=HeaderTimeoutProtocol,
            lifespan="off",
            ws="none",
            log_level="error",
            access_log=False,
        )
        super().__init__(config)
        self.scheduler = scheduler

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.scheduler.broadcaster.close()
        asyncio.get_running_loop().call_later(SHUTDOWN_GRACE_SECONDS, self._abort_connections)
        await asyncio.gather(super().shutdown(sockets), self.scheduler.close())

    def _abort_connections(self) -> None:
        """Abort all connections, because the response to a client that has stopped reading would never finish."""
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def run_server(
    zoo: Zoo,
    settings: ServerSettings,
    host: str,
    port: int,
    on_ready: Callable[[str], None],
    log: Callable[[str], None],
) -> None:
    """Serve on `host` and `port` until SIGINT or SIGTERM. Call `on_ready` with the server's URL at startup."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        server_socket = socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, UnicodeError, TypeError) as error:
        raise Refused(f"Cannot listen on {host}:{port}: {error}. Choose another --host or --port.") from None

    async def serve_requests() -> None:
        scheduler = BackgroundScheduler(zoo, settings, log)
        with scheduler.broadcaster.forward_task_output(zoo.create_output_reader()):
            await scheduler.start_background_tasks()
            url_host = f"[{host}]" if ":" in host else host
            on_ready(f"http://{url_host}:{server_socket.getsockname()[1]}/")
            await _UvicornServer(scheduler).serve([server_socket])

    if settings.webhook_secret:
        _preload_modules(zoo, settings)
    with server_socket, contextlib.suppress(KeyboardInterrupt):
        asyncio.run(serve_requests())


def _preload_modules(zoo: Zoo, settings: ServerSettings) -> None:
    """Import the modules that the engine loads lazily, so that they do not delay the first webhook."""
    zoo.forge_provider.preload_modules()
    for module_name in "git", "gitflow_zoo.views.markdown.forge_view":
        import_module(module_name)
    if settings.environ.get("ANTHROPIC_API_KEY"):
        threading.Thread(target=import_module, args=["anthropic"], daemon=True).start()
