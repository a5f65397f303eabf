"""Follows the advice that `allocbench profile` printed, as its reader would: by pasting lines."""

import re

_LINES = re.compile(r"line (\d+) of (.+) becomes:")
_IMPORT = re.compile(r"(.+) needs, with its imports:")


def steps_of(printed):
    """Each sentence of each finding's first cure, with the code that is indented beneath it."""
    steps = []
    for finding in re.findall(r"^  saves .*\n((?:   .*\n?)+)", printed, re.MULTILINE):
        margin = len(finding) - len(finding.lstrip())
        for line in (one[margin:] for one in finding.splitlines()):
            if line.startswith("or use "):
                break
            if line.startswith("  ") or not line:
                steps[-1][1].append(line[2:])
            else:
                steps.append((line, []))
    return steps


def pasted(printed, name, text):
    """The text of the file called `name`, with every line that was printed for it."""
    lines, edits, imports = text.split("\n"), {}, set()
    for sentence, code in steps_of(printed):
        if (edit := _LINES.fullmatch(sentence)) and edit[2] == name:
            assert edits.setdefault(int(edit[1]), code) == code
        elif (needs := _IMPORT.fullmatch(sentence)) and needs[1] == name:
            imports.update(code)
    for number, [code] in edits.items():
        lines[number - 1] = re.match(r"\s*", lines[number - 1])[0] + code
    top = next((n for n, line in enumerate(lines) if line.startswith(("import ", "from "))), 0)
    return "\n".join([*lines[:top], *sorted(imports), *lines[top:]])
