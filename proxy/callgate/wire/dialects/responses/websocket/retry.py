"""Continues a turn after a denial.

With `store: false` the provider keeps only the lane's latest response, which is the denied one. The next request must
therefore continue that response and supply results for its calls.
"""

from typing import Any

from callgate.strict_json import Json
from callgate.wire.buffer import PartialToolCall
from callgate.wire.dialects.responses.reader import ResponsesReader
from callgate.wire.dialects.responses.retry import ResponsesAccumulator, ResponsesMerger, build_error_result


class WebSocketAccumulator(ResponsesAccumulator):
    def build_retry_body(self, body: Json, denials: list[tuple[PartialToolCall, str]]) -> Json | None:
        return super().build_retry_body(body, denials) if self.reader.id else None

    def _append_results(self, body: Json, results: list[Any]) -> Json:
        return body | {"previous_response_id": self.reader.id, "input": results}


class WebSocketMerger(ResponsesMerger):
    def __init__(self) -> None:
        super().__init__()
        self.pending_response_id = ""
        """After a notice, the id of the response whose calls have no results at the provider."""
        self.pending_results: list[Json] = []
        """The results to send before the client's next input."""

    @staticmethod
    def supports_notice(reader: ResponsesReader) -> bool:
        can_answer = all(build_error_result(partial_call, "") for partial_call in reader.buffer.partial_calls)
        return can_answer and ResponsesMerger.supports_notice(reader)

    def build_notice(self, reader: ResponsesReader, text: str) -> list[Json]:
        self.pending_response_id = reader.id
        results = (build_error_result(call, text) for call in reader.buffer.partial_calls)
        self.pending_results = [result for result in results if result]
        return super().build_notice(reader, text)
