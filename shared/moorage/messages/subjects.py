"""A cell's subjects, and the names of its stores."""

from typing import Literal

from msgspec import Struct

TIMEOUT_HEADER = "Moorage-Timeout-Ms"
"""How long the caller will wait. A service starts nothing for a request after that."""

SessionTopic = Literal["console-open", "console-read", "console-write", "console-close"]


class Subjects(Struct, frozen=True):
    """A host's subjects have its name as one token, so that permissions can confine its agent."""

    cell: str
    user: str | None = None
    """In a secured cell, a user may send only to subjects that have their name in them."""
    as_member: bool = False
    """A member may send only to subjects that say so after the name."""

    def of(self, verb: str) -> str:
        caller = f"as.{self.user}.{'member.' * self.as_member}" if self.user else ""
        return f"moorage.{self.cell}.v1.{caller}{verb}"

    @staticmethod
    def member_in(subject: str) -> str | None:
        match subject.split(".")[3:]:
            case ["as", user, "member", _, _]:
                return user
        return None

    @staticmethod
    def user_in(subject: str) -> str | None:
        _, _, _, first, second, *_ = subject.split(".")
        return second if first == "as" else None

    @staticmethod
    def verb_in(subject: str) -> str:
        """What is asked, without the user's name or the host's."""
        match subject.split(".")[3:]:
            case ["from-host" | "to-host" as way, _, topic]:
                return f"{way}.{topic}"
            case words:
                return ".".join(words[-2:])

    def from_host(
        self,
        host: str,
        topic: Literal["beat", "report", "cloud-init", "image-url", "revocations"],
    ) -> str:
        return self.of(f"from-host.{host}.{topic}")

    def to_host(
        self,
        host: str,
        topic: Literal["hint", "roll-call", "console", "load", "cloud-init"] | SessionTopic,
    ) -> str:
        return self.of(f"to-host.{host}.{topic}")

    @staticmethod
    def host_in(subject: str) -> str:
        return subject.split(".")[-2]

    @property
    def ledger(self) -> str:
        return f"moorage.{self.cell}.ledger"

    @property
    def turns(self) -> str:
        return f"moorage.{self.cell}.turns"

    @property
    def stream(self) -> str:
        return f"MOORAGE_LEDGER_{self.cell}"

    @property
    def cloud_init_bucket(self) -> str:
        return f"moorage-cloud-init-{self.cell}"

    @property
    def checkpoint_bucket(self) -> str:
        return f"moorage-snapshots-{self.cell}"
