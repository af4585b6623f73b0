"""The proxy through which a `strict` program reaches the network. `proxy_requests.py` handles each connection."""

import os
import select
import socket
import threading
from collections.abc import Mapping
from contextlib import suppress

from msgspec import Struct

from gitflow_zoo.execution.sandbox.model_keys import ModelRoute
from gitflow_zoo.execution.sandbox.network_rules import NetworkRules
lazy from gitflow_zoo.execution.sandbox.proxy_requests import serve_connection

MAX_CONNECTION_COUNT = 256
MAX_NOTICE_COUNT = 20


class ProxySettings(Struct, frozen=True):
    rules: NetworkRules
    routes: dict[str, ModelRoute]
    """By the first segment of a request's path."""
    port: int
    environ: Mapping[str, str]
    """The engine's environment, which may name another proxy to go through."""
    settings_location: str


class NetworkProxy:
    """Serves one program, on its own threads, until `close`."""

    def __init__(self, settings: ProxySettings, listeners: list[socket.socket], stderr_descriptor: int) -> None:
        """The proxy closes `listeners`. Refusals are written to `stderr_descriptor`."""
        self._settings, self._listeners = settings, listeners
        self._stderr_descriptor = os.dup(stderr_descriptor)
        self._stop_descriptor, self._stop_trigger = os.pipe()
        self._lock, self._is_closed = threading.Lock(), False
        self._connections: set[socket.socket] = set()
        self._notices: set[str] = set()
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def close(self) -> None:
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                os.close(self._stop_trigger)
                os.close(self._stderr_descriptor)
            for connection in self._connections:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def _accept_connections(self) -> None:
        listeners = {listener.fileno(): listener for listener in self._listeners}
        poller = select.poll()
        for descriptor in (self._stop_descriptor, *listeners):
            poller.register(descriptor, select.POLLIN)
        while self._stop_descriptor not in (ready_descriptors := dict(poller.poll())):
            for descriptor in ready_descriptors:
                with suppress(OSError):
                    self._start_connection(listeners[descriptor].accept()[0])
        os.close(self._stop_descriptor)
        for listener in listeners.values():
            listener.close()

    def _start_connection(self, connection: socket.socket) -> None:
        with self._lock:
            if self._is_closed or len(self._connections) >= MAX_CONNECTION_COUNT:
                connection.close()
                return
            self._connections.add(connection)
        threading.Thread(target=self._serve_connection, args=(connection,), daemon=True).start()

    def _serve_connection(self, connection: socket.socket) -> None:
        try:
            serve_connection(connection, self._settings, self._write_notice)
        finally:
            with self._lock:
                self._connections.discard(connection)
                connection.close()

    def _write_notice(self, notice: str) -> None:
        with self._lock:
            if self._is_closed or notice in self._notices or len(self._notices) >= MAX_NOTICE_COUNT:
                return
            self._notices.add(notice)
            # The write can block, so it gets its own descriptor and does not hold the lock.
            descriptor = os.dup(self._stderr_descriptor)
        with suppress(OSError), open(descriptor, "wb") as stderr:
            stderr.write(f"{notice}\n".encode())
