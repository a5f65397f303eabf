"""The subcommands and flags of the released `allocbench` command."""

import re

import pytest
from released import run

FLAGS = {
    "compare": """--threshold --memory-threshold --drift --alpha --benchmark_filter --allow-missing
        --fail-inconclusive --force --runs --rounds --timeout --save --format --markdown --json
        --all""",
    "report": "-o --output --title --charts --chart-format",
    "summary": "--tables",
    "convert": "-o --output --snapshot-device --recorded-only",
    "replay": "--bench --save --snapshot-device --recorded-only",
}


@pytest.mark.parametrize("command", FLAGS)
def test_a_subcommand_keeps_its_flags(command):
    # argparse starts a line with each option that it accepts.
    options = re.findall(r"^  (-\S+(?: \S+)*)", run("allocbench", command, "--help"), re.MULTILINE)
    assert set(re.split("[ ,]+", " ".join(options))) >= set(FLAGS[command].split())


def test_the_version_is_printed():
    assert re.fullmatch(r"allocbench \d+\.\d+\.\d+\n", run("allocbench", "--version"))
