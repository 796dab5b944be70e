"""Requests as people write them in files: any field may be left out, and sizes have units."""

from typing import Any

from msgspec import Struct, defstruct, structs

from moorage.client import CreateInstances
from moorage.config.documents import Mistake
from moorage.domain.sizes import parse_mib

Fields = dict[str, Any]


class Written(Struct, forbid_unknown_fields=True):
    def __post_init__(self) -> None:
        self.fields()

    def fields(self) -> Fields:
        """Those that were given, as the request takes them."""
        given = {name: value for name, value in structs.asdict(self).items() if value is not None}
        for name in [each for each in given if f"{each}_mib" in self.__struct_fields__]:
            if f"{name}_mib" in given:
                raise Mistake(f"there are both {name} and {name}_mib; keep one", name)
            given[f"{name}_mib"] = _in_mib(given.pop(name), name)
        return given


def written(name: str, request: type[Struct], **more: Any) -> type[Written]:
    """The request's fields, and `more`. `size` beside `size_mib` is the same with a unit."""
    kinds = {field.name: field.type for field in structs.fields(request)} | more
    kinds.pop("file_id", None)
    fields = [(field, kind | None, None) for field, kind in kinds.items()]
    return defstruct(name, fields, bases=(Written,))  # type: ignore[return-value]


def _in_mib(sizes: str | tuple[str, ...], field: str) -> int | tuple[int, ...]:
    if isinstance(sizes, str):
        return parse_mib(sizes, field)
    return tuple(parse_mib(size, field) for size in sizes)


WrittenInstances = written(
    "RequestFile", CreateInstances, memory=str, boot_size=str, disks=tuple[str, ...]
)
