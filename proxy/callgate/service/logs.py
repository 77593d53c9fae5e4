"""Configures operational logging, which is separate from the audit log."""

import logging
import sys
from typing import TextIO

import structlog


def configure_logging(stream: TextIO = sys.stderr) -> None:
    """Configures structlog to write console output if `stream` is a terminal, and JSON lines otherwise."""
    renderer: structlog.typing.Processor = structlog.processors.JSONRenderer()
    if stream.isatty():
        renderer = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback, pad_event_to=0)
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), renderer],
        logger_factory=structlog.PrintLoggerFactory(stream),
    )
    logging.getLogger().addHandler(logging.NullHandler())  # Library logs can contain URLs and arguments.
