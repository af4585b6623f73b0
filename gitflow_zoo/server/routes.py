"""The server's HTTP routes. All except the webhook are read-only."""

import asyncio
import re
import time
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from gitflow_zoo.api import Zoo
from gitflow_zoo.core.branch_names import RUN_ID_PATTERN
from gitflow_zoo.core.transcripts import Transcript
from gitflow_zoo.engine.operations.watch_ledgers import LedgerTail
from gitflow_zoo.errors import RunNotFoundError, ZooError
from gitflow_zoo.server import webhooks
from gitflow_zoo.server.artifact_previews import build_artifact_preview, detect_image_type
from gitflow_zoo.server.auth import WEBHOOK_PATH, AuthMiddleware
from gitflow_zoo.server.background_scheduler import BackgroundScheduler
from gitflow_zoo.server.path_lists import format_file_path
from gitflow_zoo.server.run_list import RunListBuilder
from gitflow_zoo.server.run_observer import EncodedSnapshot, RunObserver
from gitflow_zoo.server.task_details import (
    build_diff_json,
    build_output_json,
    build_task_details,
    build_transcripts_json,
)
from gitflow_zoo.spec.parsing.durations import parse_duration
from gitflow_zoo.spec.parsing.file_content import decode_file_content
from gitflow_zoo.views.overview_tables import STATISTICS_HEADER, format_statistics_rows


def create_asgi_app(scheduler: BackgroundScheduler) -> ASGIApp:
    route_handlers = _RouteHandlers(scheduler)
    routes = [
        Route(WEBHOOK_PATH, route_handlers.handle_webhook, methods=["POST"]),
        Route("/stats", route_handlers.get_statistics),
        Route("/runs", route_handlers.list_runs),
        Route("/runs/{run}", route_handlers.get_run),
        Route("/runs/{run}/updates", route_handlers.get_updates),
        Route("/runs/{run}/task", route_handlers.get_task),
        Route("/runs/{run}/output", route_handlers.get_output),
        Route("/runs/{run}/transcripts", route_handlers.get_transcripts),
        Route("/runs/{run}/artifacts/{artifact}/file", route_handlers.download_file),
        Route("/runs/{run}/events", route_handlers.stream_events),
        Route("/runs/{run}/artifacts/{artifact}", route_handlers.get_artifact),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True)),
    ]
    app = Starlette(routes=routes, exception_handlers={ZooError: _build_error_response})
    return AuthMiddleware(app, scheduler.settings.access_token)


def _build_error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, RunNotFoundError):
        return PlainTextResponse("There is no such run.", 404)
    return PlainTextResponse(str(error), 409)


class _RouteHandlers:
    def __init__(self, scheduler: BackgroundScheduler) -> None:
        self.scheduler = scheduler
        self._forge_provider = scheduler.zoo.forge_provider
        self._run_list_builder = RunListBuilder(scheduler)
        self._observers: WeakKeyDictionary[LedgerTail, RunObserver] = WeakKeyDictionary()

    async def handle_webhook(self, request: Request) -> Response:
        event, body = await webhooks.receive_webhook(
            request, self.scheduler.settings.webhook_secret, self._forge_provider
        )
        return PlainTextResponse(self.scheduler.handle_webhook(event, body), 202)

    async def list_runs(self, request: Request) -> Response:
        self.scheduler.last_viewed_at = time.monotonic()
        return _build_json_response(await self._run_list_builder.build_run_list())

    def get_statistics(self, request: Request) -> Response:
        since = request.query_params.get("since")
        with self._open_zoo() as zoo:
            statistics = zoo.compute_statistics(since_seconds=parse_duration(since) if since else None)
        return _build_json_response({"header": STATISTICS_HEADER, "rows": format_statistics_rows(statistics)})

    async def get_run(self, request: Request) -> Response:
        return _build_json_response((await self._get_snapshot(request)).body)

    async def get_updates(self, request: Request) -> Response:
        """Return the snapshot unless the client has its `revision`, and the live output after `cursor`.

        The page polls this. A stream for each tab would exhaust a browser's six connections to one server.
        """
        after_cursor = _parse_counter(request.query_params.get("cursor", "0"), "`cursor`")
        snapshot, live_output = await self._get_snapshot(request), self.scheduler.broadcaster.live_output
        return _build_json_response(
            {
                "revision": snapshot.revision,
                "run": None if request.query_params.get("revision") == snapshot.revision else snapshot.body,
                "cursor": live_output.cursor,
                "output": live_output.list_chunks(_parse_run_id(request), after_cursor),
            }
        )

    async def stream_events(self, request: Request) -> Response:
        after = request.headers.get("last-event-id") or request.query_params.get("after", "0")
        after_seq = _parse_counter(after, "Last-Event-ID and `after`")
        stream = self.scheduler.broadcaster.stream_events(await self._get_tail(request), after_seq)
        return StreamingResponse(stream, media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})

    def get_artifact(self, request: Request) -> Response:
        """Return an artifact's files inside JSON, so that a browser never renders them as a page."""
        run_id, artifact_name = _parse_run_id(request), request.path_params["artifact"]
        with self._open_zoo() as zoo:
            files = zoo.files(run_id, artifact_name, fetch=False)
            deleted_paths = zoo.list_deleted_paths(run_id, artifact_name, fetch=False)
            return _build_json_response(build_artifact_preview(files, deleted_paths))

    def download_file(self, request: Request) -> Response:
        """Return one file as an attachment. An `img` element shows it, but a browser never opens it as a page."""
        path = _require_query_param(request, "path")
        with self._open_zoo() as zoo:
            files = zoo.files(_parse_run_id(request), request.path_params["artifact"], fetch=False)
            if not (file := next((file for file in files if format_file_path(file.path) == path), None)):
                raise HTTPException(404, "The artifact has no such file.")
            data = file.read()
        media_type = detect_image_type(path, decode_file_content(data)) or "application/octet-stream"
        return Response(data, media_type=media_type, headers={"Content-Disposition": "attachment"})

    async def get_task(self, request: Request) -> Response:
        tail, task_name = await self._get_tail(request), _require_query_param(request, "task")

        def read_diffs() -> dict[str, Any]:
            with self._open_zoo() as zoo:
                diff, full_diff = (
                    zoo.diff(tail.state.run, task_name, full=full, fetch=False) for full in (False, True)
                )
            return build_diff_json(diff) | {"full_diff": None if full_diff == diff else build_diff_json(full_diff)}

        details = await self.scheduler.run_on_ledger_thread(lambda: build_task_details(tail.state, task_name))
        return _build_json_response(details | await asyncio.to_thread(read_diffs))

    def get_output(self, request: Request) -> Response:
        return _build_json_response(build_output_json(self._read_transcripts(request)))

    def get_transcripts(self, request: Request) -> Response:
        return _build_json_response(build_transcripts_json(self._read_transcripts(request)))

    def _read_transcripts(self, request: Request) -> list[Transcript]:
        with self._open_zoo() as zoo:
            return zoo.read_transcripts(_parse_run_id(request), _require_query_param(request, "task"), fetch=False)

    def _open_zoo(self) -> Zoo:
        return self.scheduler.open_zoo(self.scheduler.zoo.root)

    async def _get_snapshot(self, request: Request) -> EncodedSnapshot:
        self.scheduler.last_viewed_at = time.monotonic()
        tail = await self._get_tail(request)
        return await self._observers.setdefault(tail, RunObserver(self.scheduler, tail.state.run)).get_snapshot(tail)

    async def _get_tail(self, request: Request) -> LedgerTail:
        run_id, scheduler = _parse_run_id(request), self.scheduler
        if not any(summary.id == run_id for summary in scheduler.ledger_watcher.run_summaries):
            await scheduler.poll_ledgers()
        if tail := await scheduler.run_on_ledger_thread(lambda: scheduler.ledger_watcher.get_tail(run_id)):
            return tail
        raise RunNotFoundError(run_id)


def _parse_run_id(request: Request) -> str:
    if not RUN_ID_PATTERN.fullmatch(run_id := str(request.path_params["run"])):
        raise RunNotFoundError(run_id)
    return run_id


def _parse_counter(text: str, parameter_name: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise HTTPException(400, f"{parameter_name} must be a non-negative integer.")
    return int(text)


def _require_query_param(request: Request, name: str) -> str:
    if not (value := request.query_params.get(name)):
        raise HTTPException(400, f"The query parameter `{name}` is required.")
    return value


def _build_json_response(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")
