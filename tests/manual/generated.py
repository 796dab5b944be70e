"""Write the files that are made from the code: `just docs`."""

from moorage.cli import help
from tests.manual import commands

FILES = {help.FILE: commands.help_text}

if __name__ == "__main__":
    for path, make in FILES.items():
        path.write_text(make())
