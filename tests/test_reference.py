"""Keeps the flags in docs/commands.md equal to the binary's help. SNOWSINK_UPDATE_DOCS=1 rewrites them."""

import os
import re
from collections import Counter

from devenv.system import ROOT
from harness import snowsink

PAGE = ROOT / "docs" / "commands.md"
MARKER = "<!-- The rest is made from --help: SNOWSINK_UPDATE_DOCS=1 scripts/test -k reference -->\n"


def entries(text, heading):
    """Each name with its description, whether that follows on the same line or the next."""
    block = re.search(rf"^{heading}:\n((?: .*\n|\n(?= ))+)", text, re.MULTILINE)
    found = re.findall(r"^ {2,6}(\S.*?)(?: {2,}(.*)|\n {8,}(.*))?$", block[1], re.MULTILINE) if block else []
    return [(name, beside or below) for name, beside, below in found if not re.fullmatch(r"help|-h, --help", name)]


def commands(*path):
    text = snowsink(*path, "-h").stdout
    if path:
        headings = [heading for heading in re.findall(r"^(\S.*):$", text, re.MULTILINE) if heading != "Commands"]
        yield " ".join(path), text.partition("\n")[0], [flag for heading in headings for flag in entries(text, heading)]
    for name, _ in entries(text, "Commands"):
        yield from commands(*path, name)


def table(flags):
    def cell(text):
        text = re.sub(r" \[default: (.*?)\]", r". The default is `\1`", f" {text}")
        text = re.sub(r" \[possible values: (.*?)\]", lambda it: f". One of `{it[1].replace(', ', '`, `')}`", text)
        return re.sub(r"\.\.(?= |$)", ".", text).strip(" .") + "."

    rows = [[part.replace("|", r"\|") for part in (name, cell(text))] for name, text in flags]
    return "".join(["| Flag | Does |\n|---|---|\n", *(f"| `{name}` | {text} |\n" for name, text in rows)])


def reference():
    every = list(commands())
    uses = Counter(flag for _, _, flags in every for flag in flags)
    shared = [flag for flag, count in uses.items() if count > 3]
    parts = ["## Shared flags\n", table(shared)]
    for name, about, flags in every:
        taken = [flag[0].rpartition(", ")[2] for flag in flags if flag in shared and uses[flag] < len(every)]
        names = [f"`{flag.split()[0]}`" for flag in taken]
        parts += [f"## `snowsink {name}`\n", f"{about}.{' Takes ' + ', '.join(names) + '.' if names else ''}\n"]
        parts += [table(own)] if (own := [flag for flag in flags if flag not in shared]) else []
    return "\n" + "\n".join(parts)


def test_the_reference_has_every_command_and_flag():
    written, marker, made = PAGE.read_text().partition(MARKER)
    wanted = reference()
    assert marker and "| `--once` | Stop when" in wanted
    if os.environ.get("SNOWSINK_UPDATE_DOCS"):
        PAGE.write_text(written + marker + wanted)
    else:
        assert made == wanted, MARKER
