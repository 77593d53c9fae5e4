"""Serializes records to JSON through a structlog chain that hashes, masks and renders."""

import hashlib
import json
import secrets
import time
from typing import Any

import structlog
from structlog.typing import EventDict, Processor

from callgate import __version__
from callgate.audit.records import FORMAT, Record
from callgate.config.audit import Audit

# ASCII output keeps control characters off terminals, and encodes a lone surrogate as an ordinary escape.
_encode_json = json.JSONEncoder(separators=(",", ":"), default=str).encode


def _compute_digests(_logger: object, _method: str, record: EventDict) -> EventDict:
    """Replaces the text in each `*_sha256` field with its digest. As a processor, it can run off the event loop."""
    if record["type"] == "approval":  # An approval record already contains the digest.
        return record
    for field in ("arguments_sha256", "output_sha256"):
        if field in record:
            record[field] = hashlib.sha256(record[field].encode("utf-8", "surrogatepass")).hexdigest()
    return record


def _render_json(_logger: object, _method: str, record: EventDict) -> tuple[tuple[Any, ...], dict[str, Any]]:
    first = {"type": record["type"], "event": record["event"]} if "event" in record else {}
    serialized = record, _encode_json(first | dict(record) if first else record)[:-1].encode()
    return (serialized,), {}


class RecordSerializer:
    """Creates and serializes the records of one process."""

    def __init__(self, settings: Audit) -> None:
        self.instance = secrets.token_hex(8)
        processors: list[Processor] = [_compute_digests]
        if settings.content != "digests":
            from callgate.audit.writing.masking import Masker

            processors.append(Masker(settings.mask))
        self._logger = structlog.BoundLogger(structlog.ReturnLogger(), [*processors, _render_json], {})

    def create_record(self, kind: str, /, **fields: Any) -> Record:
        """Returns a record of type `kind`, omitting fields whose value is None."""
        present_fields = {name: value for name, value in fields.items() if value is not None}
        return {"type": kind, "timestamp": time.time_ns() // 1_000_000, "instance": self.instance, **present_fields}

    def create_system_record(self, event: str, **fields: Any) -> Record:
        return self.create_record("system", event=event, **{"format": FORMAT, "version": __version__, **fields})

    def serialize_record(self, record: Record) -> tuple[Record, bytes]:
        """Returns the masked record and its JSON body, without the closing brace so that chain fields can follow."""
        serialized: tuple[Record, bytes] = self._logger.msg(**record)
        return serialized

    def serialize_body(self, record: Record) -> bytes:
        return self.serialize_record(record)[1]
