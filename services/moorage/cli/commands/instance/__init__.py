"""moorage instance. Each command is imported only when it is used."""

from cyclopts import App

_COMMANDS = {
    "create": ("create",),
    "looking": ("list_instances", "show", "logs"),
    "power": ("start", "stop", "reboot", "delete"),
    "moving": ("move", "resize", "evacuate"),
    "update": ("update",),
    "console": ("console",),
    "ssh": ("ssh",),
    "rebuilding": ("rebuild", "cancel_copy"),
}

app = App(name="instance")
for module, functions in _COMMANDS.items():
    for function in functions:
        name = function.removesuffix("_instances").replace("_", "-")
        app.command(f"moorage.cli.commands.instance.{module}:{function}", name=name)
