"""`hf-progress COMMAND`: finds the command's module, which is imported only when it runs."""

import argparse
import logging
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
lazy from importlib.metadata import version

from ..annotation.answers import AnswersPending
from ..runtime.errors import InputError, Preempted

TRY_AGAIN = 75  # EX_TEMPFAIL

COMMANDS = {
    "curriculum": "train a vision-language model on the answers that pay",
    "self-filter": "train a CLIP model that cleans its own pairs",
    "check": "read a pool and list its faults",
    "cluster": "add skill clusters to a pool",
    "score": "score image-text pairs with a dual encoder",
    "labels": "show, import or export the answers in a ledger",
    "export": "write or publish a run's subset or model",
    "report": "rebuild the report of a run, or compare several",
}


def run(job: Callable[[], object]) -> int:
    """Run a job and return its exit status: 2 for bad input, and 75 when running it again continues it."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("hf_progress").setLevel(logging.INFO)
    try:
        status = job()
    except (AnswersPending, Preempted) as pause:
        print(pause, file=sys.stderr)
        return TRY_AGAIN
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return status if isinstance(status, int) else 0


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="hf-progress", description="A model picks its own training data.")
    installed = version("hf-progress") if words[:1] == ["--version"] else ""  # a bare copy of the source has none
    parser.add_argument("--version", action="version", version=f"%(prog)s {installed}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(words[:1]).command
    module = import_module(f".{command.replace('-', '_')}", __package__)
    return run(lambda: module.main(words[1:]))
