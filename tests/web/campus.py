"""A small cell that two teams share, behind a gateway with tokens."""

import contextlib

from playwright.async_api import expect

from moorage.client import CreateNetwork
from moorage.gateway.tokens import Caller, Tokens, add_token
from tests.gateway.serving import serving
from tests.harness import pool, vm

USERS = {"olga": "operator", "victor": "viewer", "alice": "member", "otto": "member"}
MIG = {
    "sharing": "positioned",
    "capacity": 8,
    "profiles": {"1g": {"size": 1, "starts": [*range(7)]}, "3g": {"size": 4, "starts": [4]}},
}
OF_OTHERS = "sekrit"


class Campus:
    """Alice is a member of `class`, in which Otto owns `desk`. Each team's share is one T4."""

    def __init__(self, cell, page, http, tokens):
        self.cell, self.page, self.url, self._tokens = cell, page, str(http.base_url), tokens
        self.of_class, self.of_others = map(cell.client.in_project, ("class", OF_OTHERS))

    async def sign_in(self, user, view=""):
        await self.page.goto(f"{self.url}/{view}")
        await self.page.get_by_label("Token").fill(self._tokens[user])
        await self.page.keyboard.press("Enter")
        await expect(self.page.get_by_role("button", name=f"Sign out {user}")).to_be_visible()

    async def sign_out(self):
        await self.page.get_by_role("button", name="Sign out").click()
        await expect(self.page.get_by_label("Token")).to_be_visible()

    async def press(self, name, within=None):
        await (within or self.page.locator("main")).get_by_role("button", name=name).first.click()

    @property
    def dialog(self):
        return self.page.get_by_role("dialog")

    async def agree(self, verb, *, to):
        """The plan must say `to` first."""
        await expect(self.dialog.get_by_role("status")).to_contain_text(to)
        await self.dialog.get_by_role("button", name=verb, exact=True).click()
        await expect(self.dialog).to_have_count(0)

    async def heard(self):
        """From now on, all that the gateway tells the page."""
        bodies = []

        async def note(route):
            reply = await route.fetch()
            bodies.append(await reply.text())
            await route.fulfill(response=reply)

        for path in ("v1", "dashboard"):
            await self.page.route(f"**/{path}/**", note)
        return bodies


@contextlib.asynccontextmanager
async def open_campus(cell, page, folder):
    like = {"gpus": ["T4"], "storage": [pool("nfs", shared=True)], "fleet": {"heartbeat_s": 1}}
    await cell.add_host("gpu", count=2, **like)
    await cell.add_image("debian")
    admin = cell.client
    await admin.create_network(CreateNetwork(name="default", subnet="10.0.8.0/24"))
    await admin.update_project("default", min_run_s=0)
    for project in ("class", OF_OTHERS):
        await admin.create_project(project, share={"T4": 1})
    await admin.add_member("class", "alice")
    await admin.add_member(OF_OTHERS, f"{OF_OTHERS}-user")
    desk = {"image": "debian", "networks": ("default",), "owner": "otto", "lease_s": 3600}
    await admin.in_project("class").create_instances(vm("desk", gpu="T4-4Q", **desk))
    await admin.in_project(OF_OTHERS).create_instances(vm(f"{OF_OTHERS}-vm", image="debian"))
    tokens = {user: add_token(folder / "tokens", Caller(user, USERS[user])) for user in USERS}
    async with serving(cell.bus, Tokens(folder / "tokens")) as http:
        try:
            yield Campus(cell, page, http, tokens)
        finally:
            await page.unroute_all(behavior="ignoreErrors")
