"""Reads user-written YAML files, with errors that name the file, line and cause."""

from callgate.yamlfile.document import Document, FileError, parse_document, read_document
from callgate.yamlfile.validation import AnyCase, Location, format_suggestion, list_problems

__all__ = [
    "AnyCase",
    "Document",
    "FileError",
    "Location",
    "format_suggestion",
    "list_problems",
    "parse_document",
    "read_document",
]
