"""Debian's Ansible, with `moorage inventory` as its inventory."""

import subprocess
import sys


def run_ansible(moorage, program, *arguments, **settings):
    script = f'#!/bin/sh\nexec {sys.executable} -m moorage.cli inventory "$@"\n'
    moorage.write("moorage.sh", script).chmod(0o755)
    settings |= {"home": moorage.folder / "ansible", "inventory_unparsed_failed": "true"}
    env = {f"ANSIBLE_{name.upper()}": str(value) for name, value in settings.items()}
    done = subprocess.run(
        [program, "-i", "moorage.sh", *arguments],
        cwd=moorage.folder,
        env=moorage.env | env | {"LC_ALL": "C.UTF-8"},
        input="",
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
