"""Handling one connection to the proxy: a tunnel, a plain HTTP request, a model request or a forwarded port."""

import base64
import http.client
import ipaddress
import socket
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from urllib.parse import unquote, urlsplit
lazy from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import h11
lazy import httpx2

from gitflow_zoo.execution.sandbox.model_keys import ModelRoute
from gitflow_zoo.execution.sandbox.network_rules import DEFAULT_PORTS, LOOPBACK_NAMES, format_address, parse_address
from gitflow_zoo.execution.sandbox.policy import REFUSAL_NOTICE_PREFIX
from gitflow_zoo.execution.sandbox.proxy import ProxySettings

CONNECT_TIMEOUT_SECONDS = 30.0
READ_TIMEOUT_SECONDS = 900.0
BUFFER_BYTES = 1 << 16
_KEY_HEADERS = (b"authorization", b"x-api-key", b"x-goog-api-key")
_HOP_BY_HOP_HEADERS = (
    *(b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"te", b"transfer-encoding"),
    *(b"upgrade", b"expect", b"host"),
)

type _Headers = list[tuple[bytes, bytes]]


class _RequestError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def serve_connection(client: socket.socket, settings: ProxySettings, write_notice: Callable[[str], None]) -> None:
    with suppress(OSError, h11.ProtocolError):
        if (port := client.getsockname()[1]) == settings.port:
            _ProxyExchange(client, settings, write_notice).handle_request()
        else:
            address = settings.rules.loopback_hosts_by_port[port], port
            _relay_bytes(client, socket.create_connection(address, CONNECT_TIMEOUT_SECONDS))


class _ProxyExchange:
    """One HTTP request and its response. The connection is then closed, so that each request is checked."""

    def __init__(self, client: socket.socket, settings: ProxySettings, write_notice: Callable[[str], None]) -> None:
        self._client, self._settings, self._write_notice = client, settings, write_notice
        self._connection = h11.Connection(h11.SERVER)

    def handle_request(self) -> None:
        if not isinstance(request := self._receive_event(), h11.Request):
            return
        try:
            if request.method == b"CONNECT":
                host, port = parse_address(request.target.decode())
                self._open_tunnel(host, port or DEFAULT_PORTS["https"])
            else:
                self._forward_request(request)
        except _RequestError as error:
            self._send_error(error.status, str(error))
        except (ValueError, httpx2.InvalidURL) as error:
            self._send_error(400, f"zoo's proxy cannot send this request ({type(error).__name__}).")
        except (OSError, http.client.HTTPException, httpx2.TransportError) as error:
            # Only the type is reported, because a message may quote a header that has the key.
            self._send_error(502, f"zoo's proxy could not reach the server ({type(error).__name__}).")

    def _authorize_destination(self, scheme: str, host: str, port: int) -> tuple[list[str], str | None]:
        """Return the addresses at which `host` may be reached, and the engine's own proxy for it, if any."""
        upstream_proxy = _find_upstream_proxy(self._settings.environ, scheme, host)
        match = self._settings.rules.match_destination(host, port)
        if match == "listed":
            return [host], upstream_proxy
        cause = ""
        if match == "public":
            try:
                addresses = [str(info[4][0]) for info in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
            except socket.gaierror:
                if upstream_proxy:  # On such a network, often only the proxy can resolve public names.
                    return [host], upstream_proxy
                raise
            # The checked addresses are used, because a second lookup could give others.
            if all(ipaddress.ip_address(address).is_global for address in addresses):
                return [host] if upstream_proxy else addresses, upstream_proxy
            cause = ", which has a private address"
        entry = host if port in DEFAULT_PORTS.values() and ":" not in host else format_address(host, port)
        remedy = f'To allow it, add `network: ["{entry}"]` to {self._settings.settings_location}.'
        self._write_notice(message := f"{REFUSAL_NOTICE_PREFIX}{entry}{cause}. {remedy}")
        raise _RequestError(403, message)

    def _open_tunnel(self, host: str, port: int) -> None:
        addresses, upstream_proxy = self._authorize_destination("https", host, port)
        server = _connect_through(upstream_proxy, host, port) if upstream_proxy else _connect_to_any(addresses, port)
        with server:
            self._client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            server.sendall(self._connection.trailing_data[0])
            _relay_bytes(self._client, server)

    def _forward_request(self, request: h11.Request) -> None:
        url = urlsplit(request.target.decode())
        headers = [(name, value) for name, value in request.headers if name not in _HOP_BY_HOP_HEADERS]
        path = f"{url.path or '/'}?{url.query}".removesuffix("?")
        if not url.netloc or (url.hostname in LOOPBACK_NAMES and url.port == self._settings.port):
            self._forward_model_request(request, path, headers)
            return
        if url.scheme != "http":
            raise _RequestError(400, "Use CONNECT for anything but plain HTTP.")
        host, listed_port = parse_address(url.netloc)
        port = listed_port or DEFAULT_PORTS["http"]
        addresses, upstream_proxy = self._authorize_destination("http", host, port)
        headers.append((b"host", url.netloc.encode()))
        self._send_upstream(request, f"http://{format_address(addresses[0], port)}{path}", headers, upstream_proxy)

    def _forward_model_request(self, request: h11.Request, path: str, headers: _Headers) -> None:
        """Send a request for `/PROVIDER/PATH` to that provider, with its key in place of the program's token."""
        provider_name, _, provider_path = path[1:].partition("/")
        route = self._settings.routes.get(provider_name)
        if route is None or ".." in unquote(provider_path):
            raise _RequestError(404, "zoo's proxy has no such route.")
        if any(name == b"upgrade" and value.lower() == b"websocket" for name, value in request.headers):
            raise _RequestError(426, "zoo's proxy does not forward WebSockets. Use HTTP.")
        original_headers = headers
        for token, key in route.keys_by_token.items():
            headers = [
                (name, value.replace(token.encode(), key.encode()) if name in _KEY_HEADERS else value)
                for name, value in headers
            ]
        if headers == original_headers:
            raise _RequestError(401, "zoo's proxy needs this task's token, in the header that takes the key.")
        url = urlsplit(route.base_url)
        upstream_proxy = _find_upstream_proxy(self._settings.environ, url.scheme, url.hostname or "")
        self._send_upstream(request, f"{route.base_url}/{provider_path}", headers, upstream_proxy, route)

    def _send_upstream(
        self,
        request: h11.Request,
        url: str,
        headers: _Headers,
        upstream_proxy: str | None,
        route: ModelRoute | None = None,
    ) -> None:
        has_body = any(name in (b"content-length", b"transfer-encoding") for name, _ in request.headers)
        timeouts = httpx2.Timeout(READ_TIMEOUT_SECONDS, connect=CONNECT_TIMEOUT_SECONDS).as_dict()
        upstream_request = httpx2.Request(
            request.method.decode(),
            url,
            headers=headers,
            content=self._iter_body() if has_body else None,
            extensions={"timeout": timeouts},
        )
        ssl_context = _create_ssl_context(self._settings.environ.get("SSL_CERT_FILE") or None)
        with httpx2.HTTPTransport(verify=ssl_context, proxy=upstream_proxy) as transport:
            response = transport.handle_request(upstream_request)
            headers = [(name, value) for name, value in response.headers.raw if name.lower() not in _HOP_BY_HOP_HEADERS]
            chunks = response.iter_raw()
            if response.is_error and route:
                # A gateway may quote the key that it has refused.
                body = response.read()
                for token, key in route.keys_by_token.items():
                    body = body.replace(key.encode(), token.encode())
                headers = [
                    header for header in headers if header[0].lower() not in (b"content-encoding", b"content-length")
                ]
                chunks = iter([body])
            self._send_response(response.status_code, headers, chunks)

    def _iter_body(self) -> Iterator[bytes]:
        if self._connection.they_are_waiting_for_100_continue:
            self._send_event(h11.InformationalResponse(status_code=100, headers=[]))
        while isinstance(event := self._receive_event(), h11.Data):
            yield bytes(event.data)

    def _send_error(self, status: int, message: str) -> None:
        body = f"{message}\n".encode()
        self._send_response(status, [(b"content-length", b"%d" % len(body))], iter([body]))
        # Closing with unread data would reset the connection before the client has read the response.
        self._client.shutdown(socket.SHUT_WR)
        while self._client.recv(BUFFER_BYTES):
            pass

    def _send_response(self, status: int, headers: _Headers, chunks: Iterator[bytes]) -> None:
        self._send_event(h11.Response(status_code=status, headers=[*headers, (b"connection", b"close")]))
        for chunk in chunks:
            self._send_event(h11.Data(data=chunk))
        self._send_event(h11.EndOfMessage())

    def _send_event(self, event: h11.Event) -> None:
        self._client.sendall(self._connection.send(event) or b"")

    def _receive_event(self) -> object:
        while (event := self._connection.next_event()) is h11.NEED_DATA:
            self._connection.receive_data(self._client.recv(BUFFER_BYTES))
        return event


@cache
def _create_ssl_context(ca_file: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file) if ca_file else httpx2.create_ssl_context()


def _find_upstream_proxy(environ: Mapping[str, str], scheme: str, host: str) -> str | None:
    names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    url = next(filter(None, map(environ.get, names)), None)
    bypassed_hosts = environ.get("no_proxy") or environ.get("NO_PROXY", "")
    if not url or host in LOOPBACK_NAMES or proxy_bypass_environment(host, {"no": bypassed_hosts}):
        return None
    return url if "://" in url else f"http://{url}"


def _connect_to_any(addresses: list[str], port: int) -> socket.socket:
    for address in addresses[:-1]:
        with suppress(OSError):
            return socket.create_connection((address, port), CONNECT_TIMEOUT_SECONDS)
    return socket.create_connection((addresses[-1], port), CONNECT_TIMEOUT_SECONDS)


def _connect_through(proxy_url: str, host: str, port: int) -> socket.socket:
    proxy = urlsplit(proxy_url)
    if proxy.scheme != "http":
        raise _RequestError(502, "zoo's proxy can open a tunnel only through an http:// proxy.")
    credentials = base64.b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
    connection = http.client.HTTPConnection(proxy.hostname or "", proxy.port, timeout=CONNECT_TIMEOUT_SECONDS)
    connection.set_tunnel(host, port, {"Proxy-Authorization": f"Basic {credentials}"} if proxy.username else {})
    connection.connect()
    server: socket.socket = connection.sock
    return server


def _relay_bytes(client: socket.socket, server: socket.socket) -> None:
    """Copy in both directions until both have ended, and close `server`."""
    with server:
        server.settimeout(READ_TIMEOUT_SECONDS)
        upload_thread = threading.Thread(target=_copy_bytes, args=(client, server), daemon=True)
        upload_thread.start()
        _copy_bytes(server, client)
        upload_thread.join()


def _copy_bytes(source: socket.socket, destination: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(BUFFER_BYTES):
            destination.sendall(data)
    with suppress(OSError):
        destination.shutdown(socket.SHUT_WR)
