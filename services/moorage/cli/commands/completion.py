"""moorage completion"""

from typing import Literal

from moorage.cli.app import app
from moorage.cli.invocation import Call
from moorage.cli.render.output import print_json


def completion(shell: Literal["bash", "zsh", "fish"], /, *, call: Call) -> None:
    """Print the script with which a shell completes commands and flags.

    Save it as ~/.local/share/bash-completion/completions/moorage, as _moorage in zsh's fpath, or as
    ~/.config/fish/completions/moorage.fish. Repeat that after an upgrade. Names in the cell are not
    completed.

    Parameters
    ----------
    shell
        To try it in bash: `source <(moorage completion bash)`.
    """
    script = app.generate_completion(prog_name="moorage", shell=shell)
    if call.json:
        print_json({"script": script})
    else:
        print(script)
