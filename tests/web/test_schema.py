"""schemathesis, against the gateway's own OpenAPI document."""

import asyncio
import re
import sys
from pathlib import Path

import pytest

from moorage.gateway.api.handlers import LOOKUPS
from moorage.gateway.api.routes import ROUTES
from moorage.gateway.tokens import Caller, Tokens, add_token
from tests.gateway.serving import serving
from tests.harness import pool, vm, volume

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "ignored_auth",
)
ENDING = "[parameters]\n'query.follow' = false\n'query.wait' = false\n"
# Random names name nothing, so only these show that real replies keep to the schema.
REAL = f"{ENDING}'path.name' = 'one'\n'path.volume' = 'one'\n'query.subject' = 'one'\n"


@pytest.mark.timeout(900)
@pytest.mark.parametrize("role", ["operator", "member"])
@pytest.mark.parametrize(
    ("settings", "choice", "operations"),
    [
        (ENDING, [], len(ROUTES) + len(LOOKUPS)),
        (
            REAL,
            ["--exclude-method=DELETE", "--mode=positive"],
            sum(r.method != "DELETE" for r in ROUTES) + len(LOOKUPS),
        ),
    ],
    ids=["any names", "real names"],
)
async def test_no_reply_is_a_bug_or_outside_the_schema(
    cell, tmp_path, role, settings, choice, operations
):
    await cell.add_host("one", gpus=["T4"], storage=[pool()], meta={"rack": "a"})
    await cell.add_image()
    await cell.client.create_instances(vm("one", gpu="T4-4Q", image="tiny", networks=("default",)))
    await cell.client.create_volume(volume("one"))
    token = add_token(tmp_path / "tokens", Caller("fuzzer", role))
    await cell.client.add_member("default", "fuzzer")
    (tmp_path / "schemathesis.toml").write_text(settings)

    async with serving(cell.bus, Tokens(tmp_path / "tokens")) as http:
        process = await asyncio.create_subprocess_exec(
            *(
                Path(sys.executable).with_name("schemathesis"),
                "run",
                f"{http.base_url}/openapi.json",
            ),
            *(
                "--seed=1",
                "--max-examples=20",
                "--phases=examples,coverage,fuzzing",
                "--request-timeout=60",
            ),
            *("--generation-database=none", "--no-color", f"--checks={','.join(CHECKS)}"),
            f"--header=Authorization: Bearer {token}",
            *choice,
            cwd=tmp_path,
            env={},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        try:
            report = (await process.communicate())[0].decode()
        finally:
            if process.returncode is None:
                process.kill()

    print(report)
    assert process.returncode == 0
    assert int(re.search(r"Tested: (\d+)", report)[1]) == operations
