"""Reading what `moorage access invite` wrote."""

import json
from dataclasses import dataclass
from pathlib import Path

from provisioning.plan import Refusal

_FORMAT = 1
_MAX_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Invitation:
    host: str
    serial: str
    address: str
    credentials: str
    authority: str
    certificate: str
    revoked: str


def read_invitation(path: Path) -> Invitation:
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES)
    try:
        fields = json.loads(data)
        if fields.pop("format") > _FORMAT:
            raise Refusal(f"{path} is from a later release; join from a checkout of that one")
        return Invitation(**fields)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise Refusal(
            f"{path} is no invitation, or not a whole one. On the control machine, "
            "`moorage access invite HOST` writes it"
        ) from error
