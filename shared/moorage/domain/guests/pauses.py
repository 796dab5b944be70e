"""Why a guest's CPUs stand still, though its QEMU is there. The names are on the wire."""

from typing import Literal

PauseCause = Literal["disk-full", "operator", "migration", "sleep", "error"]
