import pytest

from tests.manual.generated import FILES


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_it_says_what_the_code_does(path):
    assert path.read_text() == FILES[path](), "run `just docs`"
