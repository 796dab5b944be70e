"""What a port raises when the machine does not do as it was asked."""


class HostError(Exception):
    """The machine refused. The message is for the operator, and shows on the instance or volume."""


class PoolUnreachable(HostError):
    """The call did nothing, since it never got to the pool."""


class VolumeMissing(HostError):
    """The pool is there, and the volume is not."""


class GuestFilesMissing(HostError):
    """The guest's folder is in none of the places where it could be."""

    def __init__(self, folder: str) -> None:
        super().__init__(
            f"its TPM state is missing from {folder}; put that back, or stop the instance and "
            "run `moorage instance evacuate --accept-data-loss` on it"
        )


class DiskLocked(HostError):
    """Another QEMU has the file open, or had it open when its host died."""

    def __init__(self, path: str) -> None:
        super().__init__(f"another process holds the lock on {path}")


class ImageUrlLost(HostError):
    def __init__(self, image: str) -> None:
        super().__init__(
            f"the cell has lost the query or login of the URL of the image {image}; "
            f"run `moorage image add {image}` again, with the whole URL and the same flags"
        )


class NotNow(Exception):
    """The machine cannot be asked at present, as while libvirtd restarts. Look again later."""


class HostShuttingDown(NotNow):
    def __init__(self) -> None:
        super().__init__("the host is shutting down: libvirt-guests has been stopped")
