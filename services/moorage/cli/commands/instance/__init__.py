"""moorage instance. Each command is imported only when it is used."""

from cyclopts import App

_COMMANDS = {
    "instance.create": ("create",),
    "instance.looking": ("list_instances", "show", "logs"),
    "instance.power": ("start", "stop", "reboot", "delete"),
    "instance.moving": ("move", "resize", "evacuate"),
    "instance.update": ("update",),
    "instance.console": ("console",),
    "instance.ssh": ("ssh",),
    "snapshots": ("rebuild", "cancel_copy"),
}

app = App(name="instance")
for module, functions in _COMMANDS.items():
    for function in functions:
        name = function.removesuffix("_instances").replace("_", "-")
        app.command(f"moorage.cli.commands.{module}:{function}", name=name)
