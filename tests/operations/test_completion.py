import subprocess

from moorage.cli.commands.completion import completion
from moorage.cli.invocation import Invocation

TAB = """
source /dev/stdin
for line in "$@"; do
  read -ra COMP_WORDS <<<"$line"
  COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
  $(complete -p moorage | grep -o '_[a-z_]*')
  echo "${COMPREPLY[*]}"
done
"""


def test_bash_completes_commands_flags_and_choices(capsys):
    completion("bash", call=Invocation(server=None, cell=None, json=False))
    typed = ["moorage --cell east instance cr", "moorage serve sch", "moorage agent --met"]

    done = subprocess.run(
        ["bash", "-c", TAB, "bash", *typed],
        input=capsys.readouterr().out,
        capture_output=True,
        text=True,
    )

    assert (done.stdout.splitlines(), done.stderr) == (["create", "scheduler", "--metrics"], "")
