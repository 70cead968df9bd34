"""Logs go to standard error: JSON Lines, or readable lines on a terminal."""

import logging
import sys
import time

import structlog
from structlog.typing import Processor

_REPEAT_SECONDS = 10.0


class _Sparing(logging.Filter):
    """Passes each of a library's messages once in a while: aiokafka logs every retry, and retries every 2 ms."""

    def __init__(self) -> None:
        super().__init__()
        self._next: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        place, now = (record.pathname, record.lineno), time.monotonic()
        if now < self._next.get(place, 0):
            return False
        self._next[place] = now + _REPEAT_SECONDS
        if record.levelno == logging.ERROR:  # a retry, or what a dropped client left; our errors need an operator
            record.levelno, record.levelname = logging.WARNING, "WARNING"
        if record.exc_info:  # a library's traceback tells an operator nothing more than its last line
            record.msg, record.args = f"{record.getMessage()}: {record.exc_info[1]!r}", ()
            record.exc_info = None
        return True


def configure_logs(level: str) -> None:
    shared: list[Processor] = [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso")]
    render: list[Processor] = [structlog.processors.format_exc_info]
    if sys.stderr.isatty():
        # Values are shown as their repr, so that a sender's control characters stay text.
        render.append(structlog.dev.ConsoleRenderer(repr_native_str=True))
    else:
        render.append(structlog.processors.JSONRenderer())
    structlog.configure(
        processors=[structlog.contextvars.merge_contextvars, *shared, *render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.addFilter(_Sparing())
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[structlog.stdlib.add_logger_name, *shared],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *render],
        )
    )
    # The worker reports the failures that matter in its own words. At debug, aiokafka would log whole requests.
    logging.basicConfig(level=logging.INFO if level == "debug" else logging.ERROR, handlers=[handler], force=True)
