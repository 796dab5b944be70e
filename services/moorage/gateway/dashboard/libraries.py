"""noVNC and xterm.js, which the consoles' page needs. npm fetches them, by the lock's hashes."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from moorage.domain.errors import Failed

_PINS = [Path(__file__).with_name(name) for name in ("package.json", "package-lock.json")]
_NPM = ("npm", "ci", "--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund")
_FETCH_S = 600


def folder() -> Path:
    """It is named for the lock, so that no release serves what another has fetched."""
    digest = hashlib.sha256(_PINS[1].read_bytes()).hexdigest()[:16]
    return Path(sys.prefix, "share/moorage", f"consoles-{digest}")


def fetch() -> Path:
    """The folder appears whole or not at all."""
    if (target := folder()).is_dir():
        return target
    if not shutil.which("npm"):
        raise Failed("fetching noVNC and xterm.js needs npm; install it, as with `apt install npm`")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            for pin in _PINS:
                shutil.copy(pin, scratch)
            npm = [*_NPM, f"--cache={scratch}/cache"]
            subprocess.run(
                npm, cwd=scratch, capture_output=True, text=True, check=True, timeout=_FETCH_S
            )
            Path(scratch, "node_modules").rename(target)
    except subprocess.CalledProcessError as error:
        raise Failed(f"npm could not fetch noVNC and xterm.js:\n{error.stderr.strip()}") from error
    except subprocess.TimeoutExpired as error:
        raise Failed(f"npm has not fetched noVNC and xterm.js in {_FETCH_S} s") from error
    except OSError as error:
        raise Failed(
            f"cannot write to {target.parent}: {error.strerror}; run this as whoever installed "
            "Moorage"
        ) from error
    return target


if __name__ == "__main__":  # deploy/install fetches them before it has installed anything.
    try:
        fetch()
    except Failed as failure:
        sys.exit(failure.message)
