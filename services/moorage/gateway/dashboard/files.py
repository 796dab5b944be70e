"""The page's files. They are read ahead, so no request ever names a file."""

from pathlib import Path

from litestar import Response

from moorage.domain.errors import NotFound
from moorage.gateway.dashboard import libraries
from moorage.gateway.guard import Visit

_TYPES = {
    ".css": "text/css",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".html": "text/html",
    ".svg": "image/svg+xml",
}


class Files:
    def __init__(self) -> None:
        self._files = _read(Path(__file__).with_name("static"), "/static")
        self._page = self._files.pop("/static/index.html")
        self._libraries = libraries.folder()
        self._has_libraries = False

    def has_libraries(self) -> bool:
        """They may be fetched while the gateway runs."""
        if not self._has_libraries and self._libraries.is_dir():
            self._files |= _read(self._libraries, "/static/libraries")
            self._has_libraries = True
        return self._has_libraries

    async def page(self, visit: Visit) -> object:
        return Response(self._page[0], media_type=self._page[1])

    async def file(self, visit: Visit) -> object:
        self.has_libraries()
        if (found := self._files.get(visit.scope["path"])) is None:
            raise NotFound("the dashboard has no such file")
        return Response(found[0], media_type=found[1])


def _read(folder: Path, route: str) -> dict[str, tuple[bytes, str]]:
    return {
        f"{route}/{file.relative_to(folder).as_posix()}": (file.read_bytes(), kind)
        for file in folder.rglob("*")
        if (kind := _TYPES.get(file.suffix))
    }
