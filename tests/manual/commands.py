"""Every command's help, as the parser has it."""

import inspect
import io
import re
import textwrap
from dataclasses import dataclass, field

from rich.console import Console

from moorage.cli.app import app
from moorage.cli.help import BETWEEN_PAGES

ARGUMENTS = r"(?<= )(?:--|[A-Z\[]).*"
WIDTH = 100
WIDEST_LABEL = 28


@dataclass
class Page:
    """It fills itself, as the parser's formatter."""

    words: tuple[str, ...]
    usage: str = ""
    description: str = ""
    sections: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    """Under each heading, the commands or flags with their meanings."""

    def render_usage(self, console, options, usage):
        arguments = re.findall(ARGUMENTS, text_of(usage))
        self.usage = " ".join(["Usage: moorage", *self.words, *arguments])

    def render_description(self, console, options, description):
        self.description = text_of(description)

    def __call__(self, console, options, panel):
        if panel.entries:
            self.sections[text_of(panel.title)] = [row_of(each) for each in panel.entries]


def text_of(renderable):
    console = Console(file=io.StringIO(), width=10_000)
    console.print(renderable or "", markup=False)
    paragraphs = console.file.getvalue().strip().split("\n\n")
    return "\n\n".join(" ".join(each.split()) for each in paragraphs)


def row_of(entry):
    meaning = [
        text_of(entry.description),
        entry.choices and f"One of {', '.join(entry.choices)}.",
        entry.default is not None and f"By default {entry.default}.",
        entry.env_var and f"Also {', '.join(entry.env_var)}.",
    ]
    value = None if entry.positional_label else entry.metavar
    label = " ".join(filter(None, [*entry.display_labels, value]))
    return label, " ".join(filter(None, meaning))


def description_of(branch):
    """The parser would show a top-level command's summary from the tree, and not its docstring."""
    text = branch.default_command and inspect.getdoc(branch.default_command)
    paragraphs = (text or "").partition("\n\nParameters\n")[0].split("\n\n")
    return "\n\n".join(" ".join(each.split()) for each in paragraphs)


def pages(branch=app, words=()):
    """A branch, and then its commands. Those are imported first, for their summaries."""
    below = {name: branch[name] for name in branch if not name.startswith("-")}
    page = app.help_formatter = app.meta.help_formatter = Page(words)
    app.meta.help_print(words, console=Console(file=io.StringIO()))
    page.description = description_of(branch) or page.description
    yield page
    for name, each in below.items():
        yield from pages(each, (*words, name))


def fill(paragraph):
    return textwrap.fill(paragraph, WIDTH, break_on_hyphens=False)


def as_help(page):
    lines = [page.usage, *(f"\n{fill(p)}" for p in page.description.split("\n\n"))]
    for heading, rows in page.sections.items():
        lines += ["", heading]
        indent = " " * (4 + max([len(x) for x, _ in rows if len(x) <= WIDEST_LABEL], default=0))
        for label, meaning in rows:
            lead = f"  {label}  ".ljust(len(indent))
            if len(lead) > len(indent):
                lines.append(lead.rstrip())
                lead = indent
            folding = {"initial_indent": lead, "subsequent_indent": indent}
            lines += textwrap.wrap(meaning, WIDTH, break_on_hyphens=False, **folding) or [
                lead.rstrip()
            ]
    return "\n".join(lines)


def help_text():
    return BETWEEN_PAGES.join(map(as_help, pages())) + "\n"
