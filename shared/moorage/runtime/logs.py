"""Logs go to standard error. Every line that a request causes carries its `request_id`."""

import logging
import sys

import structlog


def configure_logs(level: str = "info") -> None:
    """Readable lines on a terminal, and one JSON object a line anywhere else."""
    # Values hold users' and hosts' text, whose escape sequences `repr` spells out.
    # The default traceback would show local variables, such as user data and BMCs' passwords.
    console = structlog.dev.ConsoleRenderer(
        repr_native_str=True, exception_formatter=structlog.dev.plain_traceback
    )
    renderers: list[structlog.typing.Processor] = (
        [console]
        if sys.stderr.isatty()
        else [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    )
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            *renderers,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(
            logging.getLevelNamesMapping()[level.upper()]
        ),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
