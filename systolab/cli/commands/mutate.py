"""`systolab mutate`."""

from argparse import Namespace
from collections import Counter
from pathlib import Path

from systolab.cli import console
from systolab.testbench.regression.mutation import TABLE, Fate, Mutation, mutate


def main(options: Namespace) -> int:
    out = options.out or Path("build/mutate")
    mutation = Mutation(out, options.count, options.seed, options.only, options.rtl, options.jobs)
    fates = mutate(mutation, _report)
    totals = Counter(fate.status for fate in fates)
    console.say()
    console.facts([("Mutants", out / TABLE)])
    summary = (
        f"{totals['caught']} of {len(fates)} mutants caught "
        f"({totals['caught'] / len(fates):.1%}); {totals['equivalent']} equivalent, "
        f"{totals['survived']} unexplained"
    )
    if totals["survived"]:
        console.say(f"FAIL: {summary}", "bold red")
        return 1
    console.say(f"PASS: {summary}", "bold green")
    return 0


def _report(fate: Fate) -> None:
    mutant = fate.mutant
    if fate.caught_by:
        console.say(f"{mutant.place}: caught by {fate.caught_by}")
        return
    console.say(f"{mutant.place}: {fate.status}", "" if fate.equivalent else "red")
    console.facts([("  Was", mutant.before), ("  Became", mutant.after)])
    console.facts([("  Because", fate.equivalent)] * bool(fate.equivalent))
