"""Tokens, roles, and the pages of other sites."""

import contextlib
import re

import pytest

from moorage.access import nats_config
from moorage.access.roster import Identity
from moorage.domain.errors import Conflict, Invalid
from moorage.gateway.api.routes import ROUTES
from moorage.gateway.listening import listen_on
from moorage.gateway.tokens import Caller, Tokens, add_token
from tests.access.secured import secured_cell
from tests.gateway.serving import WEB, bearer, messages, refusal, reply, serving

OLGA, VICTOR = Caller("olga", "operator"), Caller("victor", "viewer")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "tokens"


async def test_a_token_decides_who_may_do_what_until_its_line_is_deleted(cell, file):
    await cell.add_host("gpu-1", gpus=["T4", "T4"])
    olga = bearer(add_token(file, OLGA))
    async with serving(cell.bus, Tokens(file)) as http:
        victor = bearer(add_token(file, VICTOR))
        for path in ("/v1/hosts", "/v1/events", "/v1/state", "/dashboard/picture", "//v1/hosts"):
            for headers in ({}, bearer("guess"), {"Authorization": "Basic b2xnYQ=="}):
                response = await http.get(f"{http.base_url}{path}", headers=headers)
                refusal(response, 401, "forbidden")
                assert response.headers["www-authenticate"].startswith("Bearer")
        for path in ("/", "/static/main.js", "/healthz", "/readyz", "/openapi.json"):
            assert (await http.get(path)).status_code == 200

        batch = reply(await http.post("/v1/instances", json=WEB, headers=olga))
        record = (await cell.records())[batch["seq"] - 1]
        assert record.decisions[0].actor == "user:olga"

        reply(await http.get("/v1/instances/web-1", headers=victor))
        for route in ROUTES:
            if route.operation.is_command or "user-data" in route.path:
                path = re.sub(r"\{\w+\}", "web-1", route.path)
                refusal(await http.request(route.method, path, headers=victor), 403, "forbidden")

        async with http.stream("GET", "/v1/events?since=0s", headers=victor) as stream:
            file.write_text(re.sub(r"victor .*", "", file.read_text()))
            last = [each async for each in messages(stream)][-1]
        assert (last[0], last[2]["error"]["code"]) == ("error", "forbidden")
        refusal(await http.get("/v1/hosts", headers=victor), 401, "forbidden")
        reply(await http.get("/v1/hosts", headers=olga | {"Host": "moorage.example"}))

        file.write_text("olga")
        refusal(await http.get("/v1/hosts", headers=olga), 503, "unavailable")


async def test_only_an_operator_reads_a_console(cell, file):
    await cell.add_host("gpu-1", gpus=["T4", "T4"])
    olga, victor = bearer(add_token(file, OLGA)), bearer(add_token(file, VICTOR))
    async with serving(cell.bus, Tokens(file)) as http:
        reply(await http.post("/v1/instances", json=WEB, headers=olga))
        await cell.reaches("web-1", "running")

        assert reply(await http.get("/v1/instances/web-1/logs", headers=olga))["data"]
        refusal(await http.get("/v1/instances/web-1/logs", headers=victor), 403, "forbidden")


async def test_a_viewer_may_do_here_what_nats_lets_one_do(cell, file):
    victor = bearer(add_token(file, VICTOR))
    allowed = nats_config._permissions("default", Identity("viewer", "victor", "1"))["publish"]

    async with serving(cell.bus, Tokens(file)) as http:
        for route in ROUTES:
            path = route.path.format(name="none", volume="none", instance="none", digest="0" * 64)
            answer = await http.request(route.method, path, headers=victor)
            is_allowed = f"moorage.default.v1.as.victor.{route.operation.verb}" in allowed
            assert (answer.status_code != 403) == is_allowed, route.path


async def test_in_a_secured_cell_it_asks_in_its_callers_names(tmp_path, file):
    olga = bearer(add_token(file, OLGA))
    async with contextlib.AsyncExitStack() as exits:
        cell = await secured_cell(tmp_path, exits)
        await cell.add_host("gpu-1")
        bus = await cell.bus("gateway", "gateway")
        http = await exits.enter_async_context(serving(bus, Tokens(file)))

        reply(await http.post("/v1/hosts/gpu-1/cordon", headers=olga))

        reply(await http.get("/readyz"))
        path = "/v1/events?kind=host.cordoned&follow=false"
        ((_, _, happened),) = [each async for each in messages(await http.get(path, headers=olga))]
        assert happened["events"][0]["actor"] == "user:olga"
        with pytest.raises(Invalid, match="use the gateway's credentials"):
            await exits.enter_async_context(
                serving(await cell.bus("operator", "admin"), Tokens(file))
            )


async def test_another_sites_page_can_neither_change_nor_read_anything(cell, http):
    own = str(http.base_url)
    for headers in (
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Origin": own},
        {
            "Host": "other.example",
            "Origin": "http://other.example",
            "Sec-Fetch-Site": "same-origin",
        },
        {"Host": "127.0.0.1.other.example"},
        {"Host": "["},
    ):
        for method, path in (
            ("POST", "/v1/hosts/gpu-1/cordon"),
            ("GET", "/v1/hosts"),
            ("OPTIONS", "/v1/hosts"),
        ):
            response = await http.request(method, path, headers=headers)
            refusal(response, 403, "forbidden")
            assert not [name for name in response.headers if name.startswith("access-control")]
    assert not (await cell.client.host("gpu-1")).cordoned

    for headers in ({"Origin": own}, {"Host": "localhost:1"}, {"Host": "[::1]:1"}):
        reply(await http.get("/v1/hosts", headers=headers))
    linked = await http.get("/?at=1", headers={"Sec-Fetch-Site": "cross-site"})
    assert linked.status_code == 200
    assert "frame-ancestors 'none'" in linked.headers["content-security-policy"]


def test_only_loopback_is_served_without_tokens():
    for address in ("0.0.0.0:0", "[::]:0", "0:0"):
        with pytest.raises(Invalid, match="give --tokens"):
            listen_on(address, with_tokens=False)
    for address in ("8080", "localhost", "127.0.0.1:65536", "::1:80", "http://localhost:80"):
        with pytest.raises(Invalid, match="is not HOST:PORT"):
            listen_on(address, with_tokens=True)
    with (
        listen_on("localhost:0", with_tokens=False) as taken,
        pytest.raises(Conflict, match="in use"),
    ):
        listen_on(f"127.0.0.1:{taken.getsockname()[1]}", with_tokens=False)


def test_the_file_holds_no_token_and_survives_an_editor(file):
    first = add_token(file, OLGA)
    assert first not in file.read_text()
    saved = "\ufeff\r\n" + file.read_text().replace("\n", "\r\n").replace(" ", " \t").rstrip()
    file.write_bytes(f"{saved}  # her laptop".encode())

    second = add_token(file, VICTOR)

    tokens = Tokens(file)
    assert (tokens.holder(first), tokens.holder(second)) == (OLGA, VICTOR)
    assert tokens.holder(file.read_text().split()[-1]) is None


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("olga operator moorage_secret", "line 2: it must be NAME ROLE"),
        (f"olga admin sha256:{'1' * 64}", "line 2: the role must be"),
        (f"Olga.x viewer sha256:{'1' * 64}", "line 2: the name"),
        (f"olga operator sha256:{'0' * 64}", "line 2: an earlier line has the same token"),
    ],
)
def test_a_mistake_in_the_file_is_named_and_nothing_is_added(file, line, words):
    file.write_text(text := f"victor viewer sha256:{'0' * 64}\n{line}\n")

    with pytest.raises(Invalid, match=words) as raised:
        add_token(file, OLGA)

    assert "secret" not in raised.value.message
    assert file.read_text() == text


async def test_the_page_s_files_are_all_that_its_paths_give(cell, file):
    add_token(file, OLGA)
    async with serving(cell.bus, Tokens(file)) as http:
        for path in ("%2e%2e/handlers.py", "%2e%2e/package.json", "%2e%2e/v1/hosts", "kit"):
            refusal(await http.get(f"/static/{path}"), 404, "not_found")
        refusal(await http.get("/dashboard/visitor"), 401, "forbidden")
        page, console = [(await http.get(path)).headers for path in ("/", "/console")]

    assert "unsafe" not in page["content-security-policy"]
    assert "script-src 'self';" in console["content-security-policy"]
