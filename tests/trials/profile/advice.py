"""Pastes the advice of `allocbench profile` into ordinary programs, and sees what comes of it.

Usage: advice.py ALLOCBENCH OUT_DIR [--baseline RUN.json] [PROGRAM...]

Each program in ordinary/ is profiled, and every line that is printed for it is pasted into a copy.
The original and the copy must give the same outputs, and the real saving must be inside the
predicted range or within 20% of it. OUT_DIR gets what was printed, the logs and the copies.

The programs all start at once, as that takes longest, and then do their timed work one at a time.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from printed import pasted

ORDINARY = Path(__file__).with_name("ordinary")
TOLERANCE = 0.2


def start(command, log):
    paths = filter(None, [str(ORDINARY.absolute()), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"TRIAL_TURNS": "1", "PYTHONPATH": os.pathsep.join(paths)}
    with log.open("w") as errors:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
        return subprocess.Popen(command, env=environment, text=True, bufsize=1, **pipes)


def hear(process):
    """What the program's next line for the trial says, or None if it has ended."""
    lines = (line for line in process.stdout if line.startswith("trial: "))
    return json.loads(next(lines, "null").removeprefix("trial: "))


def in_turns(processes):
    """The seconds and the digest of each, or None. None of them ends before all have worked."""
    ready = [key for key, process in processes.items() if hear(process)]
    outcomes = dict.fromkeys(processes)
    for key in ready:
        print(file=processes[key].stdin)
        outcomes[key] = hear(processes[key])
    return outcomes


def finish(processes, at_once):
    for process in processes.values():
        process.stdin.close()
        if not at_once:
            process.wait()
    for process in processes.values():
        process.wait()


def row(name, out, watched, stock, cured):
    """Its line of the table, and whether the advice held."""
    if not (watched and stock and cured):
        return f"{name:18} failed: see {out / name}.*.txt", False
    findings = json.loads((out / f"{name}.json").read_text())["findings"]
    pastable = [one for one in findings if one["cure"]["edits"]]
    low, high = (
        sum(one["predicted_saving_ns"][end] for one in pastable) / 1e9 for end in ("low", "high")
    )
    real = stock["seconds"] - cured["seconds"]
    holds = low <= real <= high or abs(real - (low + high) / 2) <= TOLERANCE * (low + high) / 2
    verdict = "no line" if not pastable else "holds" if holds else "MISSED"
    outputs = "same" if cured["digest"] == stock["digest"] else "DIFFER"
    if outputs != "same" and watched["digest"] != stock["digest"]:
        outputs = "vary"  # from run to run, so nothing is shown
    cures = ", ".join(dict.fromkeys(one["cure"]["name"].rpartition(".")[2] for one in pastable))
    figures = f"{stock['seconds']:8.3f}{low:9.3f} to {high:5.3f}{real:8.3f}"
    return f"{name:18}{figures}  {verdict:8}{outputs:8}{cures}", (verdict, outputs) == (
        "holds",
        "same",
    )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("allocbench")
    parser.add_argument("out", type=Path)
    parser.add_argument("programs", nargs="*")
    parser.add_argument("--baseline", help="price the cures from this run, which is quicker")
    arguments = parser.parse_intermixed_args()
    out = arguments.out
    out.mkdir(parents=True)
    names = arguments.programs or sorted({one.stem for one in ORDINARY.glob("*.py")} - {"timing"})

    watched = {}
    for name in names:
        flags = ["--region=work", f"--json={out / name}.json", f"--save={out / name}"]
        flags += [f"--baseline={arguments.baseline}"] if arguments.baseline else []
        program = [sys.executable, ORDINARY / f"{name}.py"]
        command = [arguments.allocbench, "profile", *flags, "--", *program]
        watched[name] = start(command, out / f"{name}.printed.txt")
    first = in_turns(watched)
    finish(watched, at_once=arguments.baseline)  # or else each measures its cures as it ends

    plain = {}
    for name in names:
        original, copy = ORDINARY / f"{name}.py", out / f"{name}.py"
        printed = (out / f"{name}.printed.txt").read_text()
        copy.write_text(pasted(printed, original.name, original.read_text()))
        for way, file in (("stock", original), ("cured", copy)):
            plain[name, way] = start([sys.executable, file], out / f"{name}.{way}.txt")
    second = in_turns(plain)
    finish(plain, at_once=True)

    rows = [row(n, out, first[n], second[n, "stock"], second[n, "cured"]) for n in names]
    print(f"{'program':18} stock s      predicted s  real s  saving  outputs cure")
    print("\n".join(line for line, _ in rows))
    return 0 if all(held for _, held in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
