# `deploy/bootstrap RECIPE` fetches what these recipes need, just included, and then runs one.

set positional-arguments
set shell := ["bash", "-euo", "pipefail", "-c"]

export VIRTUAL_ENV := justfile_directory() / ".venv"
export PATH := VIRTUAL_ENV / "bin:" + justfile_directory() / ".tools/bin:" + env("PATH")

dashboard := "services/moorage/gateway/dashboard"
web_tools := quote(justfile_directory() / ".tools/web/node_modules/.bin")
compile := "uv pip compile --quiet --universal --generate-hashes --python-version 3.11 --no-annotate --custom-compile-command 'just pin'"

[private]
list:
    @just --list --unsorted

# Tell and check the product's stories in a throwaway cell
demo *args:
    @moorage demo "$@"

# Run the tests that need no root. Much of their time is spent waiting, hence five processes
test *args:
    pytest --numprocesses 5 --dist worksteal "$@"

# Write the help pages and the reference pages anew, from the code
docs:
    python -m tests.manual.generated

# Check style, types and the rules on imports
lint:
    ruff check
    ruff format --check
    mypy
    lint-imports --no-logo

# Boot real guests on a real libvirtd (as root; installs Debian packages)
test-libvirt *args: lab
    tests/upgrade/install
    tests/web/install
    pytest tests/lab --ignore tests/lab/test_mdev.py --ignore tests/lab/test_real_guest.py "$@"

# Run a batch on real mdevs, in a host that is itself a guest (as root; installs Debian packages)
test-mdev *args: lab
    pytest tests/lab/test_mdev.py "$@"

# Follow docs/guides/deploy.md on hosts with systemd, and log in to a Debian guest (as root; slow)
test-real-host *args: lab
    tests/containers/install
    pytest --exitfirst tests/real_host tests/lab/test_real_guest.py "$@"

# Run a few seeds of the simulator, and see it catch each planted bug
test-simulator *args:
    pytest --numprocesses 2 tests/simulator "$@"

# Run the commands of the guides, each in a dev cell
test-guides *args:
    pytest --numprocesses 2 --dist worksteal tests/manual/test_guides.py "$@"

# Send the largest of everything that is accepted
test-limits *args:
    pytest --numprocesses 3 --dist worksteal tests/limits "$@"

# Run many seeds of the simulator, and print any that fails
soak *args:
    python -m tests.simulator.soak "$@"

# Kill real services, agents and the leader of a NATS cluster, under load
test-chaos *args:
    pytest tests/chaos "$@"

# Upgrade a running cell of release 1 to this checkout, and go back (needs the git history)
test-upgrade *args:
    tests/upgrade/install
    pytest tests/upgrade "$@"

# Build the images with podman, and boot a guest through the compose stack (as root)
test-containers *args: lab
    tests/containers/install
    pytest tests/containers "$@"

# Check the page's style and types; with --write, mend what can be (as root; installs Debian packages)
lint-web *args:
    tests/web/install
    python -m tests.web.describe_api >.tools/web/api.d.ts
    cd {{ dashboard }} && {{ web_tools }}/biome check --error-on-warnings "$@" && {{ web_tools }}/tsc

# Use the dashboard in headless Chromium, and fuzz the HTTP API (as root; installs Debian packages)
test-web *args: lint-web
    pytest --numprocesses 2 --dist worksteal tests/web "$@"

# Measure speed beside Nomad (needs micromamba, or a nomad on PATH)
bench *args:
    python -m tests.benchmarks.speed "$@"

# Time a snapshot of a 10 GiB disk beside qemu-img (as root; installs Debian packages)
bench-snapshots: lab
    python -m tests.benchmarks.snapshots

# Install from a wheel and from the last commit, outside the checkout, and run the demo from each
test-install:
    #!/usr/bin/env bash
    set -euo pipefail
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    uv build --quiet --wheel --no-build-isolation --out-dir "$scratch"
    repository=$(python -c 'import pathlib; print(pathlib.Path.cwd().as_uri())')
    for source in "$scratch"/*.whl "git+$repository"; do
        echo "installing $source"
        uv venv --quiet --clear --python .venv/bin/python "$scratch/venv"
        uv pip install --quiet --python "$scratch/venv" --compile-bytecode \
            --constraints deploy/requirements.txt --build-constraints deploy/requirements.txt "$source"
        (cd "$scratch" && env -u PYTHONPATH venv/bin/moorage demo)
    done

# Regenerate the pins from pyproject.toml; with --upgrade, move to the newest releases
pin *args:
    {{ compile }} "$@" --group tools -o deploy/requirements-tools.txt
    {{ compile }} "$@" --group dev --group build pyproject.toml -o deploy/requirements.txt
    {{ compile }} "$@" --constraints deploy/requirements.txt pyproject.toml -o deploy/requirements-runtime.txt
    {{ compile }} "$@" --constraints deploy/requirements.txt --group build -o deploy/requirements-build.txt
    echo 'podman-compose>=1.6' | {{ compile }} "$@" --constraints deploy/requirements.txt - -o tests/containers/requirements.txt
    {{ compile }} "$@" --constraints deploy/requirements.txt tests/web/requirements.in -o tests/web/requirements.txt
    cd {{ dashboard }} && npm install --package-lock-only --omit-lockfile-registry-resolved
    for extra in agent gateway; do \
        python -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["optional-dependencies"][sys.argv[1]], sep="\n")' $extra <pyproject.toml \
            | {{ compile }} "$@" --constraints deploy/requirements.txt - -o deploy/requirements-$extra.txt; \
    done

# Install what the lab needs (as root)
lab:
    tests/lab/scripts/install
    uv pip install --quiet --no-build-isolation --require-hashes -r deploy/requirements-agent.txt
