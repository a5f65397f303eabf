"""The body of a stand-in for a program that takes no turns. `builders` prepends its SETTINGS."""

import json
import re
import sys
from pathlib import Path

settings = globals()["SETTINGS"]
name = Path(sys.argv[0]).name
flags = dict(flag.partition("=")[::2] for flag in sys.argv[1:])

if "--benchmark_list_tests" in flags:
    print(*(row["name"] for row in settings["runs"][0]), sep="\n")
    sys.exit(0)

log = Path("calls.log")
log.touch()
earlier = sum(json.loads(line)[0] == name for line in log.read_text().splitlines())
with log.open("a") as file:
    print(json.dumps([name, *sys.argv[1:]]), file=file)
if "--trace" in flags:
    Path("trace.seen").write_bytes(Path(flags["--trace"]).read_bytes())

print("a table that nobody asked for")
print("a notice from the program", file=sys.stderr)
entries = settings["runs"][min(earlier, len(settings["runs"]) - 1)]
entries = [row for row in entries if re.search(flags.get("--benchmark_filter", ""), row["name"])]
if entries:
    Path(flags["--benchmark_out"]).write_text(json.dumps({"context": {}, "benchmarks": entries}))
failed = any(row.get("error_occurred") for row in entries)
sys.exit(settings["status"] or (int(failed) if entries else 2))
