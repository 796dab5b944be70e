"""Write the files that are made from the code: `just docs`."""

from moorage.cli import help
from tests.manual import api, commands, reference
from tests.manual.markdown import ROOT

REFERENCE = ROOT / "docs/reference"
FILES = {
    help.FILE: commands.help_text,
    REFERENCE / "cli.md": reference.cli,
    REFERENCE / "files.md": reference.files,
    REFERENCE / "limits.md": reference.stated_limits,
    REFERENCE / "metrics.md": reference.metrics,
    REFERENCE / "api.md": api.api,
    REFERENCE / "python.md": api.python,
}

if __name__ == "__main__":
    for path, make in FILES.items():
        path.write_text(make())
