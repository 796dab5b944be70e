"""moorage completion"""

from typing import Literal

from moorage.cli.app import app
from moorage.cli.invocation import Call
from moorage.cli.render.output import print_json


def completion(shell: Literal["bash", "zsh", "fish"], /, *, call: Call) -> None:
    """Print the script with which a shell completes commands and flags.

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
