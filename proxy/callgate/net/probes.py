"""The liveness and readiness routes, which both listeners serve."""

from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Route

PROBE_PATHS = ("/healthz", "/readyz")


def build_probe_routes(is_ready: Callable[[], bool]) -> list[Route]:
    async def get_liveness(request: Request) -> PlainTextResponse:
        return PlainTextResponse("ok\n")

    async def get_readiness(request: Request) -> PlainTextResponse:
        return PlainTextResponse("ready\n") if is_ready() else PlainTextResponse("not ready\n", 503)

    return [Route("/healthz", get_liveness), Route("/readyz", get_readiness)]
