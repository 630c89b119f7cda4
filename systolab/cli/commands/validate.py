"""`systolab validate`."""

from argparse import Namespace

from systolab.cli import console
from systolab.cli.options import split_names
from systolab.compiler.importers.tosa import validate_file
from systolab.reports.wording import count


def main(options: Namespace) -> int:
    profiles, extensions = (
        None if names is None else tuple(split_names([names]))
        for names in (options.profiles, options.extensions)
    )
    verdict = validate_file(
        options.file,
        level=options.level,
        profiles=profiles,
        extensions=extensions,
        batch=options.batch,
    )
    for violation in verdict.violations:
        console.say(str(violation))
    checked = f"{count(verdict.operators, 'operator')}, against {verdict.environment}"
    if not verdict.violations:
        console.say(f"VALID: {checked}", "bold green")
        return 0
    console.say(f"INVALID: {count(len(verdict.violations), 'violation')} in {checked}", "bold red")
    if verdict.options:
        console.say(f"It is valid with {verdict.options}")
    return 1
