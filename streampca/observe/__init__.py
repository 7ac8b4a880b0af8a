"""Metrics, the HTTP server, the live page and the report."""

from streampca.observe.library import report
from streampca.observe.metrics import register

__all__ = ["register", "report"]
