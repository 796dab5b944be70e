import pytest

from moorage.bus.connection import Bus
from moorage.cli.commands.demo.stage import Stage
from moorage.client import Failed
from moorage.messages.subjects import Subjects


def test_the_demo_checks_its_stories_and_leaves_no_file(offline):
    offline.env["TMPDIR"] = str(offline.folder)

    result = offline.json("demo")

    assert len(result["stories"]) == 8
    assert "each card really holds four vGPUs" in result["checks"]
    assert list(offline.folder.iterdir()) == []


def test_a_check_that_does_not_hold_fails_the_demo(tmp_path):
    stage = Stage(Bus(None, Subjects("demo")), "", tmp_path)

    with pytest.raises(Failed, match="two fit; expected 2, found 1"):
        stage.check("two fit", 1, 2)
