"""`lanewise info`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

import lanewise as lw


def info(as_json: Annotated[bool, typer.Option("--json", help="Print the facts as data.")] = False) -> None:
    """Show the instruction sets, threads and caches that Lanewise finds here."""
    facts = lw.info()
    print(json.dumps(asdict(facts) | {"cache_sizes": facts.cache_sizes._asdict()}) if as_json else facts)
