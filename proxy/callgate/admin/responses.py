"""JSON request parsing and response building for the admin API."""

import asyncio
import json
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from callgate import strict_json
from callgate.approvals import Approver
from callgate.net.body import BodyTooLargeError, read_body

MAX_BODY_BYTES = 2**20
BODY_TIMEOUT_SECONDS = 10


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)


def build_json_response(content: Any, status: int = 200) -> Response:
    """Returns `content` as ASCII JSON, since model text can contain lone surrogates and control characters."""
    return Response(json.dumps(content), status, media_type="application/json")


def build_error_response(status: int, code: str, message: str, /, **details: Any) -> Response:
    response = build_json_response({"error": {"code": code, "message": message, **details}}, status)
    if status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response


def get_viewer(request: Request) -> Approver:
    viewer: Approver = request.state.viewer
    return viewer


async def read_json[Body: RequestBody](request: Request, model: type[Body]) -> Body:
    try:
        async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
            body = await read_body(request.stream(), MAX_BODY_BYTES)
        return model.model_validate(parse_object(body, "body"))
    except BodyTooLargeError:
        raise HTTPException(413, "The body is larger than 1 MiB.") from None
    except TimeoutError:
        raise HTTPException(408, "The body arrived too slowly.") from None
    except ValidationError as error:
        problem = error.errors()[0]
        raise HTTPException(400, f"{problem['loc'][0]}: {problem['msg']}") from None


def parse_object(text: bytes, name: str) -> dict[str, Any]:
    try:
        return strict_json.parse_object(text, exact=False)
    except strict_json.MalformedInputError:
        raise build_json_error(text, name) from None


def build_json_error(text: bytes, name: str) -> HTTPException:
    return HTTPException(400, f"{name}: not valid JSON: {strict_json.describe_error(text)}")
