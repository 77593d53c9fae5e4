"""The routes that search past decisions, and that give a session's timeline."""

import asyncio
import contextlib
import functools
import glob
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from callgate.admin.feed import DecisionFeed
from callgate.admin.proxy import RunningProxy
from callgate.admin.responses import build_json_response, get_viewer
from callgate.admin.rows import FIELDS_BY_TYPE, Row, format_resolution, format_stored_content, select_fields
from callgate.admin.visibility import can_view_record
from callgate.approvals import Approver
from callgate.audit.outcomes import OUTCOMES
from callgate.audit.reading.approvals import is_provisional
from callgate.audit.reading.blocks import UnknownCursorError, open_rotated_log
from callgate.audit.reading.query import RecordFilter
from callgate.store import StoreUnavailableError

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

DEFAULT_LIMIT = 100
MAX_LIMIT = 500
MAX_TIMESTAMP = 2**47
MAX_FILTER_VALUES = 20  # For each parameter. Each value is one pass over the log.
SEARCH_TIMEOUT_SECONDS = 2
FILTER_PARAMETERS = ("agent", "user", "session", "tool", "rule", "outcome")
SUSPENSIONS = RecordFilter(types=["suspension"])
OPEN_OUTCOMES = ("pending", "approved")  # An unconsumed approval can still expire or be cancelled.
PAGE_PARAMETERS = ("before", "limit")


class PageQuery(NamedTuple):
    record_filter: RecordFilter
    viewer: Approver
    before: str | None
    limit: int


class Page(NamedTuple):
    rows: list[Row]
    """Newest first."""
    next_cursor: str | None
    compressed_file_count: int = 0


class HistoryRoutes:
    def __init__(self, proxy: RunningProxy, feed: DecisionFeed) -> None:
        self._proxy = proxy
        self._feed = feed
        self._worker = ThreadPoolExecutor(1, "history")  # More threads would only compete with the loop for the GIL.
        self.routes = [Route("/api/history", self.list_history), Route("/api/timeline", self.get_timeline)]

    async def list_history(self, request: Request) -> Response:
        _validate_parameters(request, (*FILTER_PARAMETERS, "since", "until", *PAGE_PARAMETERS))
        agents, users, sessions, tools, rules, outcomes = (_get_values(request, name) for name in FILTER_PARAMETERS)
        if not set(outcomes).issubset(OUTCOMES):
            raise HTTPException(400, f"outcome: expected one of {', '.join(OUTCOMES)}")
        record_filter = RecordFilter(
            types=["tool_use"],
            verdicts=["ask"] if get_viewer(request).identity else [],  # Skips the lines that an approver cannot see.
            agents=agents,
            users=users,
            sessions=sessions,
            tools=tools,
            rules=rules,
            outcomes=outcomes,
            since_ms=_parse_integer(request, "since", 0, MAX_TIMESTAMP) or 0,
            until_ms=_parse_integer(request, "until", 1, MAX_TIMESTAMP) or RecordFilter.until_ms,
            merges_attempts=True,
        )
        query = _parse_page_query(request, record_filter)
        if path := self._proxy.audit.file:
            page = await self._run_in_worker(lambda: self._search_file(path, query))
            await self._resolve_pending_rows(page.rows)
        else:
            page = await self._search_feed(query)
        rows = [row for row in page.rows if not outcomes or row["outcome"] in outcomes]
        return await self._build_response("decisions", rows, page)

    async def get_timeline(self, request: Request) -> Response:
        _validate_parameters(request, ("session", *PAGE_PARAMETERS))
        if not (session_id := request.query_params.get("session")):
            raise HTTPException(400, "session: expected a session id")
        record_filter = RecordFilter(types=list(FIELDS_BY_TYPE), sessions=[glob.escape(session_id)])
        query = _parse_page_query(request, record_filter)
        if path := self._proxy.audit.file:
            page = await self._run_in_worker(lambda: self._search_file(path, query, SUSPENSIONS))
        else:
            page = await self._search_feed(query)
        return await self._build_response("entries", _select_timeline_rows(page, session_id, query.viewer), page)

    async def _resolve_pending_rows(self, rows: list[Row]) -> None:
        """Updates the `pending` `rows` from the store, since another replica may have recorded their resolution."""
        pending_rows = {row["question"]: row for row in rows if is_provisional(row) and row["outcome"] in OPEN_OUTCOMES}
        if pending_rows and self._proxy.approvals:
            with contextlib.suppress(StoreUnavailableError):
                for approval_id, state in (await self._proxy.approvals.get_resolved_states(list(pending_rows))).items():
                    pending_rows[approval_id] |= format_resolution(state)

    async def _build_response(self, name: str, rows: list[Row], page: Page) -> Response:
        content = {
            name: rows,
            "next": page.next_cursor,
            "persistent": self._proxy.audit.file is not None,
            "compressed_files": page.compressed_file_count,
        }
        return await asyncio.to_thread(build_json_response, content)

    async def _run_in_worker[Result](self, function: Callable[[], Result]) -> Result:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._worker, function)
        except UnknownCursorError:
            raise HTTPException(410, "before: this replica's audit log has no such position.") from None
        except OSError as error:
            raise HTTPException(503, f"The audit log cannot be read: {error.strerror}.") from None

    async def _search_feed(self, query: PageQuery) -> Page:
        instance = self._proxy.audit.recorder.instance
        cursor_instance, _, number = (query.before or "").partition("-")
        if query.before and not (cursor_instance == instance and number.isdecimal() and len(number) < 20):
            raise HTTPException(410, "before: the cursor is from another replica, or from before a restart.")
        await self._feed.update_provisional_rows()
        rows = [
            row
            for row in reversed(self._feed.list_rows(0, query.viewer))
            if (not number or row.get_number(query.viewer) < int(number))
            and query.record_filter.matches_record(row.record_fields)
        ]
        next_cursor = (
            f"{instance}-{rows[query.limit - 1].get_number(query.viewer)}" if len(rows) > query.limit else None
        )
        return Page(await asyncio.to_thread(self._feed.render_rows, rows[: query.limit], query.viewer), next_cursor)

    def _search_file(self, path: Path, query: PageQuery, *extra_filters: RecordFilter) -> Page:
        """Returns a page from the log at `path`. The matches of `extra_filters` do not count against its limit."""
        from callgate.audit.reading.search import LogSearch  # Building the record schema would slow down startup.

        # A cursor is a byte offset, so an approver could estimate the hidden records from two plain ones.
        before = _decrypt_cursor(query.before) if query.before and query.viewer.identity else query.before
        rows = []
        match_count = 0
        with open_rotated_log(path) as blocks:
            search = LogSearch(blocks, query.record_filter, *extra_filters)
            for record in search.find_newest(before, SEARCH_TIMEOUT_SECONDS):
                if record["type"] == "approval" and query.viewer.identity:
                    # `_select_timeline_rows` may hide it. If it counted, the page's length and cursor would reveal it.
                    rows.append(select_fields(record))
                elif can_view_record(self._proxy, query.viewer, record):
                    rows.append(select_fields(record) | format_stored_content(record))
                    match_count += query.record_filter.matches_record(record)
                    if match_count == query.limit:
                        break
            cursor = search.position and search.position.format_cursor()
        if cursor and query.viewer.identity:
            cursor = _get_cursor_cipher().encrypt(cursor.encode()).decode()
        return Page(rows, cursor, blocks.compressed_file_count)


@functools.cache
def _get_cursor_cipher() -> Fernet:
    from cryptography.fernet import Fernet

    return Fernet(Fernet.generate_key())


def _decrypt_cursor(cursor: str) -> str:
    from cryptography.fernet import InvalidToken

    try:
        return _get_cursor_cipher().decrypt(cursor).decode()
    except InvalidToken, ValueError:
        raise UnknownCursorError from None


def _select_timeline_rows(page: Page, session_id: str, viewer: Approver) -> list[Row]:
    """Returns the rows of `session_id` and the wider suspensions that cover its callers, oldest first."""
    rows = [row for row in reversed(page.rows) if row.get("session_id", session_id) == session_id]
    if viewer.identity:  # An `approval` record has no rules, so it is as visible as its approval request.
        visible_ids = {row["question"] for row in rows if row["type"] != "approval" and "question" in row}
        rows = [row for row in rows if row["type"] != "approval" or row.get("question") in visible_ids]
    callers = {
        (row.get("agent"), row.get(name, "").casefold())
        for row in rows
        if row["type"] != "suspension"
        for name in ("user", "actor")
    }
    if page.next_cursor is None:  # Omits the suspensions from before the session.
        rows = list(itertools.dropwhile(lambda row: "session_id" not in row, rows))
    return [row for row in rows if "session_id" in row or any(_covers_caller(row, *caller) for caller in callers)]


def _covers_caller(suspension: Row, agent: str | None, user: str) -> bool:
    return suspension.get("agent", agent) == agent and suspension.get("user", user).casefold() == user


def _validate_parameters(request: Request, known_names: tuple[str, ...]) -> None:
    """Rejects an unknown parameter, since a misspelled filter would otherwise match every record."""
    if not set(request.query_params).issubset(known_names):
        raise HTTPException(400, f"Expected only the query parameters {', '.join(known_names)}.")


def _get_values(request: Request, name: str) -> list[str]:
    values = [value for value in request.query_params.getlist(name) if value]
    if len(values) > MAX_FILTER_VALUES:
        raise HTTPException(400, f"{name}: expected at most {MAX_FILTER_VALUES} values")
    return values


def _parse_integer(request: Request, name: str, minimum: int, maximum: int) -> int | None:
    if not (text := request.query_params.get(name)):
        return None
    if not (text.isdecimal() and len(text) < 20 and minimum <= int(text) <= maximum):
        raise HTTPException(400, f"{name}: expected an integer from {minimum} to {maximum}")
    return int(text)


def _parse_page_query(request: Request, record_filter: RecordFilter) -> PageQuery:
    limit = _parse_integer(request, "limit", 1, MAX_LIMIT) or DEFAULT_LIMIT
    before = request.query_params.get("before") or None
    return PageQuery(record_filter, get_viewer(request), before, limit)
