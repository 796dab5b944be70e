"""User data, held to what cloud-init or cloudbase-init would act on.

A guest only logs what it does not understand, and by then nobody can log in to read that.
User data is a secret, so a refusal names a line and quotes nothing.
"""

import base64
import contextlib
import email
import json
import re
from pathlib import Path

import yaml

from moorage.config.files import name_of, read_text
from moorage.domain.errors import Invalid
from moorage.domain.limits import MAX_USER_DATA_BYTES, require_at_most

# cloud-init finds its headers after blank space and in any case. The longest stands first.
_HEADER = re.compile(
    r"\s*(#cloud-config-archive|#cloud-config-jsonp|#cloud-config|#cloud-boothook|#include"
    r"|#part-handler|#!|## template: jinja)",
    re.IGNORECASE,
)
_FOR_CLOUDBASE_INIT = re.compile(
    r"rem\s+cmd\s|#ps1(?:_sysnative|_x86)?\s|\s*-----BEGIN CERTIFICATE-----"
    r"|\s*(?:<\w+>[^<]*</\w+>\s*)*<(?:script|powershell)>"
)
_JINJA_HEADER = re.compile(r"^## *template: *jinja", re.IGNORECASE | re.MULTILINE)
_JINJA = re.compile(r"\{[{%#]")

_MIME_VERSION_WITHIN = 4096
_UNTYPED_PARTS = ("text/plain", "text/x-not-multipart")
_OTHER_PARTS = re.compile(
    r"text/(?:cloud-boothook|cloud-config-jsonp|jinja2|x-cfninitdata"
    r"|x-shellscript(?:-per-(?:boot|instance|once))?)|application/.*(?:gzip|gunzip|compress).*"
)
_PARTS_THAT_ADD_TYPES = {"text/part-handler", "text/x-include-url", "text/x-include-once-url"}
_YAML_PARTS: dict[str, type] = {"text/cloud-config": dict, "text/cloud-config-archive": list}

_MAX_DEPTH = 32
_MAX_MERGED_KEYS = 100_000

# For text that has no header where a guest looks for one. The first that matches is the cause.
_SLIPS = (
    (r"\A\ufeff", "it starts with a byte order mark, which hides its header; remove the mark"),
    (r"\A\s*#[^\S\n]+cloud-config", "write its header as `#cloud-config`, with no space"),
    (r"\A\s*#+ *template *:", "write its header as `## template: jinja`"),
    (
        r"^(?:# ?cloud-config|#!|#ps1|## template)",
        "its header is not the very first line; remove what stands above it, be that `---`, a "
        "comment or a Markdown fence",
    ),
    (
        r"^Content-Type: *multipart",
        "a MIME archive must start with its headers, and `MIME-Version: 1.0` must be one of them",
    ),
    (r'\A\s*\{\s*"ignition"|\Avariant:', "it is for Ignition, which reads no NoCloud disk"),
)


def read_user_data(path: Path) -> str:
    text = read_text(path)
    require_at_most(len(text.encode()), MAX_USER_DATA_BYTES, "bytes of user data")
    require_user_data(text, name_of(path))
    return text


def require_user_data(text: str, where: str) -> None:
    if fault := _fault_in(text):
        raise Invalid(f"{where} would be ignored by the guest: {fault}")


def _fault_in(text: str) -> str | None:
    is_mime = b"mime-version:" in text.encode()[:_MIME_VERSION_WITHIN].lower()
    if is_mime and re.match(r"From |[\w-]+:", text):
        try:
            return _fault_in_mime(text)
        except RecursionError:
            return "its MIME parts are nested too deeply; put them side by side"
    return _fault_in_document(text)


def _fault_in_document(text: str) -> str | None:
    if not text.strip() or _FOR_CLOUDBASE_INIT.match(text):
        return None
    if (header := _HEADER.match(text)) is None:
        return _why_no_header(text)
    rest = text[header.end() :]
    match header[1].lower():
        case "#!" if header.start(1):
            return "a script cannot run with anything before its `#!`; remove the blank space"
        case "#cloud-config" if _JINJA_HEADER.match(rest.lstrip()) and _JINJA.search(rest):
            return "`## template: jinja` is under `#cloud-config`; make it the first line"
        case "#cloud-config" | "#!" if "\n" not in rest.rstrip() and re.search(r": |\\n", rest):
            return "it is all on the header's line; give it real line breaks"
        case "#cloud-config":
            return _fault_in_yaml(text, dict)
        case "#cloud-config-archive":
            return _fault_in_yaml(text, list)
        case "#cloud-config-jsonp" if not _is_json_list(rest):
            return "what follows its header must be a JSON list of changes"
        case "## template: jinja":
            return _fault_in_template(rest.partition("\n")[2])
    return None


def _fault_in_template(body: str) -> str | None:
    """What a template becomes is known only in the guest, but for how it starts."""
    if _JINJA.match(body.lstrip()) or _HEADER.match(body) or _FOR_CLOUDBASE_INIT.match(body):
        return None
    return "under `## template: jinja` it needs a header too, such as `#cloud-config`"


def _why_no_header(text: str) -> str:
    for pattern, cause in _SLIPS:
        if re.search(pattern, text, re.IGNORECASE | re.MULTILINE):
            return cause
    with contextlib.suppress(ValueError):
        decoded = base64.b64decode("".join(text.split()), validate=True)
        if decoded.startswith(b"\x1f\x8b"):
            return "it is gzip in base64; give the text itself, from `base64 -d | gunzip`"
        if "".join(decoded.decode().split()).lstrip("\ufeff").isprintable():
            return "it is in base64; give the text itself, from `base64 -d`"
    return (
        "it has no header; start it with a line such as `#cloud-config`, `#!/bin/sh` or, for "
        "Windows, `#ps1`"
    )


def _fault_in_mime(text: str) -> str | None:
    parts = [part for part in email.message_from_string(text).walk() if not part.is_multipart()]
    is_open = any(part.get_content_type() in _PARTS_THAT_ADD_TYPES for part in parts)
    for number, part in enumerate(parts, 1):
        kind, payload = part.get_content_type(), part.get_payload(decode=True)
        body = payload.decode(errors="replace") if isinstance(payload, bytes) else ""
        if part.get_content_maintype() == "multipart":
            return "no line starts a MIME part; each needs `--` and the boundary of Content-Type"
        if kind in _YAML_PARTS:
            fault = _fault_in_yaml(body, _YAML_PARTS[kind])
        elif is_open or _OTHER_PARTS.fullmatch(kind):
            fault = None
        elif kind in _UNTYPED_PARTS:
            fault = _fault_in_document(body)
        else:
            fault = "its Content-Type is unknown; use text/cloud-config or text/x-shellscript"
        if fault:
            return f"in MIME part {number}, {fault}"
    return None


def _is_json_list(text: str) -> bool:
    try:
        return isinstance(json.loads(text), list)
    except (ValueError, RecursionError):
        return False


class _TooLarge(Exception):
    pass


class _Loader(yaml.SafeLoader):
    """cloud-init's own loader, with bounds. libyaml's is faster, but takes tabs that this one
    does not."""

    depth = 0
    merged_keys = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            raise _TooLarge(f"its YAML is nested past the limit of {_MAX_DEPTH} levels")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        self.merged_keys += len(node.value)
        if self.merged_keys > _MAX_MERGED_KEYS:
            raise _TooLarge("merging with << makes its YAML far too large; merge less")


def _fault_in_yaml(text: str, kind: type) -> str | None:
    # Text that was copied from a web page has these. As indentation they are valid, and wrong.
    if space := re.search(r"^(?:-|[\w-]+:)?\xa0", text, re.MULTILINE):
        line = text.count("\n", 0, space.start()) + 1
        return f"line {line} has a no-break space; type an ordinary one"
    try:
        found = yaml.load(text, _Loader)
    except _TooLarge as error:
        return str(error)
    except yaml.MarkedYAMLError as error:
        return _explained(error, text)
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        return f"line {line} has a control character; remove it"
    # PyYAML lets through whatever the conversion of a value raises.
    except (ValueError, LookupError, AttributeError, OverflowError, RecursionError):
        return "a value looks like a date or a number, and is none; put it in quotes"
    if found is None or isinstance(found, kind):
        return None
    if kind is list:
        return "an archive must be a YAML list of parts"
    return "its YAML must be `key: value` lines, with a space after each colon"


def _explained(error: yaml.MarkedYAMLError, text: str) -> str:
    """PyYAML's own words may quote a value."""
    mark = error.problem_mark
    line, index = (mark.line + 1, mark.index) if mark else (1, 0)
    if text[index : index + 1] == "\t":
        return f"line {line} has a tab, which YAML does not take there; use spaces"
    if error.problem == "but found another document":
        return f"line {line} starts a second YAML document; remove the `---`"
    if error.problem == "found unhashable key":
        return f"line {line} has {{{{ }}}}; quote it, or make `## template: jinja` the first line"
    return f"it is not valid YAML at line {line}; check indentation, quotes and brackets"
