"""The program's entry: runs one command, and turns however it ends into an exit status."""

import itertools
import os
import signal
import sys
from typing import NoReturn

from moorage.cli.help import page_for
from moorage.domain.errors import Failed, Internal, Invalid, MoorageError, quoted
from moorage.runtime.garbage import collect_less_often

_STATUSES = {"invalid": 2, "unavailable": 69, "busy": 75, "outcome_unknown": 75}


def main() -> NoReturn:
    collect_less_often()
    _prepare_streams()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status = _run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except OSError as error:
        print(f"error: cannot write the output: {error.strerror}", file=sys.stderr)
        os._exit(1)
    # Python would free a big cell object by object, which takes a second, and would wait for a
    # thread that was left in a download or a libvirt call.
    sys.stderr.flush()
    os._exit(status)


def _prepare_streams() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # Closed by the caller; no socket may get its number.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115, PTH123
        getattr(sys, name).reconfigure(errors="backslashreplace")


def _run(arguments: list[str]) -> int:
    # These are found without the parser: help needs none, and an error may be the parser's.
    flags = set(itertools.takewhile("--".__ne__, arguments))
    if not arguments or flags & {"--help", "-h"}:
        print(page_for(arguments))
        return 0

    # Imported here, so that a Ctrl-C during the import ends as quietly as a later one.
    from moorage.cli.app import dispatch

    try:
        _require_utf8(arguments)
        dispatch(arguments)
    except Exception as raised:
        error = _explain(raised)

        from moorage.cli.render.output import print_error

        print_error(error, as_json="--json" in flags)
        return _STATUSES.get(error.code, 1)
    return 0


def _require_utf8(arguments: list[str]) -> None:
    for argument in arguments:
        try:
            argument.encode()
        except UnicodeEncodeError as error:
            raise Invalid(f"the argument {quoted(argument)} is not valid UTF-8") from error


def _explain(raised: Exception) -> MoorageError:
    match raised:
        case MoorageError():
            return raised
        case ExceptionGroup():
            return _explain((raised.subgroup(MoorageError) or raised).exceptions[0])
        case BrokenPipeError():
            raise raised
        case OSError():
            return Failed(str(raised))
    if os.environ.get("MOORAGE_TRACEBACK"):
        raise raised
    return Internal(
        f"a bug in moorage ({type(raised).__name__}: {raised}); "
        "MOORAGE_TRACEBACK=1 shows where it is"
    )
