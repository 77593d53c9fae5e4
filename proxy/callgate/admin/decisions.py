"""The long-polling route for this replica's decisions."""

import asyncio

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from callgate.admin.feed import DecisionFeed
from callgate.admin.history import HistoryRoutes
from callgate.admin.proxy import RunningProxy
from callgate.admin.responses import build_json_response, get_viewer

# A long poll returns after one to four intervals. That limits the response rate under load, serves as the console's
# heartbeat, and does not delay shutdown.
POLL_INTERVAL_SECONDS = 0.25
MAX_POLL_COUNT = 4


class DecisionRoutes:
    def __init__(self, proxy: RunningProxy) -> None:
        self._instance = proxy.audit.recorder.instance
        self._started_at = round(proxy.started_at * 1000)
        self._feed = DecisionFeed(proxy)
        proxy.audit.subscribe_calls(self._feed.observe_decision)
        self.routes = [Route("/api/decisions", self.list_decisions), *HistoryRoutes(proxy, self._feed).routes]

    async def list_decisions(self, request: Request) -> Response:
        after = self._parse_cursor(request)
        viewer = get_viewer(request)
        for _ in range(MAX_POLL_COUNT if "wait" in request.query_params else 0):
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            if self._feed.list_rows(after, viewer) if viewer.identity else self._feed.last_number != after:
                break
        await self._feed.update_provisional_rows()
        rows = self._feed.list_rows(after, viewer)
        last = self._feed.last_number
        if viewer.identity:
            last = rows[-1].get_number(viewer) if rows else after
        content = {"instance": self._instance, "started_at": self._started_at, "last": last}
        content |= self._feed.get_totals(viewer)
        return await run_in_threadpool(
            lambda: build_json_response(content | {"decisions": self._feed.render_rows(rows, viewer)})
        )

    def _parse_cursor(self, request: Request) -> int:
        """Returns this instance's `after` cursor. Behind a load balancer, a client sends one per instance."""
        cursors = [cursor.rpartition(":") for cursor in request.query_params.getlist("after")]
        try:
            return max((int(number) for instance, _, number in cursors if instance in ("", self._instance)), default=0)
        except ValueError:
            raise HTTPException(400, "after: expected the number of a decision") from None
