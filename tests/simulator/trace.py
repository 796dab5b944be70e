"""The log of a seed, as one story in virtual time. Any error in it fails the seed."""

import contextlib
import logging
import re
import sys

import structlog

from tests.simulator.checks.violations import Violation
from tests.simulator.loop import current_process

# Eight digits tell ids apart.
_LONG_ID = re.compile(r"\b([0-9a-f]{8})[0-9a-f-]{12,}")


@contextlib.contextmanager
def logging_to(trace, loop):
    def take(_, level, line):
        # The checkers judge a pause by its record.
        is_error = level in ("error", "critical") and "has gone back" not in line["event"]
        if line.pop("exc_info", None) or is_error:
            violation = Violation("internal error", line["event"])
            violation.__cause__ = sys.exception()
            loop.fail(violation)
        if trace and not loop.is_closed():
            who, event = current_process(), line.pop("event")
            facts = " ".join(f"{key}={value}" for key, value in sorted(line.items()))
            text = f"{loop.time():8.3f} {who.name if who else '':10} {event}  {facts}"
            trace(_LONG_ID.sub(r"\1", text).replace("\n", " "))
        raise structlog.DropEvent

    before = structlog.get_config()
    structlog.configure(
        processors=[structlog.contextvars.merge_contextvars, take],
        wrapper_class=structlog.make_filtering_bound_logger(
            logging.INFO if trace else logging.ERROR
        ),
    )
    try:
        yield
    finally:
        structlog.configure(**before)
