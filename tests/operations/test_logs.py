import sys

import structlog

from moorage.runtime.logs import configure_logs


def test_traceback_on_a_terminal_shows_no_variables(capsys, monkeypatch):
    def fence(password):
        raise RuntimeError("a bug")

    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    before, password = structlog.get_config(), "hunter2"[::-1]
    configure_logs()
    try:
        fence(password)
    except RuntimeError:
        structlog.get_logger().exception("failed")
    finally:
        structlog.configure(**before)

    said = capsys.readouterr().err
    assert "a bug" in said
    assert password not in said
