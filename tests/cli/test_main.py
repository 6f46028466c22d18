import json
import subprocess
import sys
from pathlib import Path

import pytest

import hf_progress
from hf_progress.cli.main import COMMANDS, main

ANSWER = """
import json, sys
from hf_progress.cli.main import main

statuses = []
for words in json.loads(sys.argv[1]):
    try:
        statuses.append(main(words))
    except SystemExit as stop:
        statuses.append(stop.code)
print(json.dumps([statuses, sorted(sys.modules.keys() & {"torch", "transformers", "datasets", "pyarrow"})]))
"""


def test_help_and_mistyped_flags_are_answered_without_importing_the_large_libraries():
    lines = [[*command, flag] for flag in ("--help", "--lerning_rate") for command in ([], *zip(COMMANDS))]
    done = subprocess.run([sys.executable, "-c", ANSWER, json.dumps(lines)], capture_output=True, text=True)
    statuses, imported = json.loads(done.stdout.splitlines()[-1])
    assert statuses == [0 if line[-1] == "--help" else 2 for line in lines]
    assert "Did you mean --learning_rate?" in done.stderr
    assert imported == []


def test_every_public_name_can_be_imported():
    assert [getattr(hf_progress, name).__name__ for name in hf_progress.__all__] == hf_progress.__all__


def test_the_version_is_that_of_the_changelog(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    name, number = capsys.readouterr().out.split()
    assert name == "hf-progress"
    assert f"## {number}\n" in (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
