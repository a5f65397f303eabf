"""The body of a stand-in for a program that takes turns, as in compare/conversation.py.

`builders` prepends its SETTINGS. It states times and does no work.
"""

import json
import os
import re
import signal
import sys
import time
from pathlib import Path

settings = globals()["SETTINGS"]
program = Path(sys.argv[0]).name
flags = dict(flag.partition("=")[::2] for flag in sys.argv[1:])
channel = int(os.environ.get("ALLOCBENCH_TURNS", -1))


def log(*event):
    with Path("events.log").open("a") as file:
        print(json.dumps([program, os.getpid(), *event]), file=file)


def ask(line):
    os.write(channel, f"{line}\n".encode())
    return os.read(channel, 100).decode().split() or sys.exit(2)


def misbehave(fault):
    if Path("events.log").read_text().count('"go"') > 2:
        fault = {"crashes in round 2": "crash", "hangs in round 2": "hang"}.get(fault, fault)
    if fault == "crash" or (fault == "crashes in a crowd" and partners > 1):
        print("its last words", file=sys.stderr, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "hang":
        log("hanging")
        time.sleep(60)
    if fault == "babble":
        ask("what?")


def measure(name, row):
    """The fields of the row's entry."""
    fault, clock, nanoseconds = row.get("fault"), row.get("clock", "total"), row["ns"]
    failed = {"error_occurred": True, "error_message": "out of memory"}
    if fault == "fails" or (fault == "needs the whole GPU" and channel > 0):
        return failed
    if fault == "fails in a crowd" and partners > 1:
        return failed
    if channel < 0:
        log("alone", name)
        misbehave(fault)
    turns = calls = 0
    command = ask(f"ready {clock} 100 {nanoseconds}") if channel > 0 else ["next"]
    while command != ["next"]:
        turns += 1
        log("turn", name, *command[1:])
        misbehave(fault)
        if fault == "fails in a turn":
            return failed
        stall = 4 if fault == "stalls" and turns % 3 == 0 else 1
        if period := row.get("period"):  # one call in so many takes as long as all of them
            count, warm = map(int, command[1:3])
            if row.get("one call a sample"):
                count, warm = 1, min(warm, 1)
            calls += warm + count
            stall = 1 + period * (calls // period - (calls - count) // period) / count
        else:
            time.sleep(0.001)
        command = ask(f"took {nanoseconds * stall} {clock}")
    facts = {"clock": clock, "cache": "hot", "notes": row.get("notes", [])}
    return {"real_time": nanoseconds, "allocbench": facts, **row.get("counters", {})}


if channel > 0:
    os.write(channel, b"turns 1\n")
pattern = flags.get("--benchmark_filter", "")
rows = {name: row for name, row in settings.items() if re.search(pattern, name)}
if "--benchmark_list_tests" in flags:
    print(*rows, sep="\n")
    sys.exit(0)
if not rows:
    sys.exit(2)

status = partners = 0
with Path(flags["--benchmark_out"]).open("w") as output:
    output.write('{"context": {"allocbench_format": "2"}, "benchmarks": [\n')
    output.flush()
    if channel > 0:
        log("started")
        log(*(leave := ask("start")))
        partners = int(leave[1])
    for index, (name, row) in enumerate(rows.items()):
        fields = measure(name, row)
        status |= "error_occurred" in fields
        entry = {"name": name, "run_type": "iteration", "real_time": 0, "time_unit": "ns"} | fields
        output.write(",\n" * bool(index) + json.dumps(entry))
        output.flush()
    output.write("\n]}\n")
sys.exit(status)
