import shutil

import pytest

from tests.containers.machine import DEPLOY

pytestmark = pytest.mark.timeout(120, func_only=True)


def test_the_fence_agents_run_and_no_tool_for_building_is_left(machine):
    for agent in ("fence_ipmilan", "fence_redfish"):
        said = machine.run(f"podman run --rm --entrypoint {agent} localhost/moorage -o metadata")
        assert f'<resource-agent name="{agent}"' in said
    for image in ("moorage", "moorage-agent"):
        look = "'for each in moorage pip gcc npm hatchling pytest; do command -v $each; done; true'"
        found = machine.run(f"podman run --rm --entrypoint sh localhost/{image} -c {look}")
        assert found == "/opt/moorage/bin/moorage\n"


def test_the_gateway_s_image_has_its_consoles(machine):
    """It has no npm, so the command succeeds only if they are there."""
    said = machine.run("podman run --rm localhost/moorage serve gateway fetch-consoles")
    viewer = f"{said.split()[-1]}/@novnc/novnc/core/rfb.js"
    code = machine.run(f"podman run --rm --entrypoint cat localhost/moorage {viewer}")
    assert "class RFB" in code


def test_no_secret_enters_a_build(machine):
    context, source = machine.folder / "checkout", "services/moorage/cli/main.py"
    for name in (
        source,
        ".venv/pyvenv.cfg",
        "deploy/.env",
        "moorage-access/roster.json",
        "services/moorage/moorage-access/nats/nats-1.conf",
        "shared/moorage/admin.pem",
    ):
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        (context / name).touch()
    shutil.copy(DEPLOY.parent / ".dockerignore", context)
    (context / "Containerfile").write_text("FROM localhost/debian:12-slim\nCOPY . /source\n")

    machine.run(f"podman build --pull=never --tag localhost/context {context}")

    assert machine.run("podman run --rm localhost/context find /source -type f").split() == [
        f"/source/{source}"
    ]
