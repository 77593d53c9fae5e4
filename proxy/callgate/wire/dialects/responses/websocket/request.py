"""Parses a `response.create` event together with the earlier turns that it continues."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from callgate.calls import DeclaredTools, HistoryStep, ServerSideHistory, ToolCall
from callgate.strict_json import Json, count_values, dump_json, parse_json
from callgate.wire.dialects.responses.request import ResponsesRequest
from callgate.wire.dialects.responses.tools import DECLARING_ITEMS
from callgate.wire.fields import coerce_objects, coerce_string
from callgate.wire.history import HistoryCalls
from callgate.wire.request import RequestTarget, ResponseFormat


@dataclass(frozen=True, slots=True)
class TurnHistory:
    """The items of a conversation so far, as JSON arrays that later turns share."""

    has_server_side_history: bool = False
    """Whether the provider added server-side history, such as a stored response or prompt."""
    arrays: tuple[bytes, ...] = ()
    """Each turn's input, followed by its output."""
    declaring: tuple[bytes, ...] = ()
    """Only the items that add or remove tools."""
    size: int = 0
    values: int = 0

    def append_turn(self, items: list[Json], output: bytes, *, has_server_side_history: bool) -> TurnHistory:
        added = (dump_json(items), output)
        declaring = [each for each in items + coerce_objects(parse_json(output)) if each.get("type") in DECLARING_ITEMS]
        added_declaring = (dump_json(declaring),) if declaring else ()
        return TurnHistory(
            self.has_server_side_history or has_server_side_history,
            self.arrays + added,
            self.declaring + added_declaring,
            self.size + sum(map(len, added + added_declaring)),
            self.values + sum(map(count_values, added)),
        )


class TurnRequest(ResponsesRequest):
    """Gives the policy the same history and tools as the equivalent HTTP conversation."""

    def __init__(self, target: RequestTarget, data: bytes, body: Json, earlier: TurnHistory | None = None) -> None:
        self._earlier = earlier
        self.lane = coerce_string(body.get("stream_id"))
        self.previous_response_id = coerce_string(body.get("previous_response_id"))
        super().__init__(target, data, body)
        # An unstored response can be continued only on this connection, which adds the withheld calls' results.
        continues_stored_response = self.previous_response_id and self.may_be_stored
        self.stateful = bool(body.get("conversation") or body.get("store") or continues_stored_response)

    def attach_history(self, earlier: TurnHistory) -> Self:
        return type(self)(self.target, self.data, parse_json(self.data, exact=False), earlier)

    def replace_body(self, body: Json) -> Self:
        return type(self)(self.target, dump_json(body), body, self._earlier)

    def prepend_results(self, response_id: str, results: Iterable[Json]) -> Self:
        """Returns a copy that continues `response_id`, with `results` prepended to the input."""
        body = self.parse_body()
        items = [*results, *self.get_items(body)]
        return self.replace_body(body | {"previous_response_id": response_id, "input": items})

    def build_turn_history(self, output: bytes) -> TurnHistory:
        """Returns the conversation including this turn's input and `output`."""
        body = self.parse_body()
        preamble = self.read_preamble(self._prepend_history(body, ()))
        is_partial = any(isinstance(step, ServerSideHistory) for step in preamble)
        earlier = self._earlier or TurnHistory()
        return earlier.append_turn(self.get_items(body), output, has_server_side_history=is_partial)

    def read_response_format(self, body: Json) -> ResponseFormat:
        return "events"

    def read_tools(self, body: Json) -> tuple[list[ToolCall], DeclaredTools]:
        return super().read_tools(self._prepend_history(body, self._earlier.declaring if self._earlier else ()))

    def parse_history(self) -> list[HistoryStep]:
        body = self._prepend_history(self.parse_body(), self._earlier.arrays if self._earlier else ())
        return [*self.read_preamble(body), *self._parse_steps(self.get_items(body), HistoryCalls())]

    def read_history_ids(self, body: Json) -> list[object]:
        return super().read_history_ids(self._prepend_history(body, ()))

    def parse_new_steps(self, body: Json) -> list[HistoryStep]:
        """Includes the previous output, to match the new results to their calls."""
        return super().parse_new_steps(self._prepend_history(body, self._earlier.arrays[-1:] if self._earlier else ()))

    def _prepend_history(self, body: Json, arrays: Iterable[bytes]) -> Json:
        if not self._earlier:
            return body
        items = [item for array in arrays for item in coerce_objects(parse_json(array, exact=False))]
        unseen_response = self.previous_response_id if self._earlier.has_server_side_history else None
        return body | {"previous_response_id": unseen_response, "input": [*items, *self.get_items(body)]}
