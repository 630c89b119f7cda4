"""How reports write numbers, sizes and lists."""

from collections.abc import Iterable

from systolab.compiler.target import KIB, Target
from systolab.sim.results.result import Accuracy, Compared, NoisyLayer, Result

_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def count(number: int, noun: str) -> str:
    """`two column tiles`, `1,024 cycles`."""
    spelled = _NUMBERS[number] if 0 <= number < len(_NUMBERS) else f"{number:,}"
    return f"{spelled} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    """Whole percents, but never 0% for something or 100% for less than all."""
    if 0 < share < 0.01:
        return "<0.1%" if share < 0.001 else f"{share:.1%}"
    return f"{min(share, 0.999):.1%}" if 0.995 <= share < 1 else f"{share:.0%}"


def given_up(slowdown: float) -> str:
    """`+12%` for 1.12."""
    if slowdown - 1 < 1e-9:
        return "best"
    if slowdown < 1.001:
        return "<0.1%"
    return f"+{slowdown - 1:,.0%}" if slowdown >= 1.095 else f"+{slowdown - 1:.1%}"


def figures(number: float) -> str:
    """Three significant figures, or all that stand before the point."""
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def duration(microseconds: float) -> str:
    if microseconds < 1e3:
        return f"{figures(microseconds)} µs"
    return f"{figures(microseconds / 1e3)} ms"


def size(number_of_bytes: float) -> str:
    if number_of_bytes < KIB:
        return f"{number_of_bytes:,.0f} B"
    if number_of_bytes < KIB * KIB:
        return f"{figures(number_of_bytes / KIB)} KiB"
    return f"{figures(number_of_bytes / KIB / KIB)} MiB"


def listing(items: Iterable[str], last: str = "and") -> str:
    """`a, b and c`."""
    words = list(items)
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def dimension(target: Target) -> str:
    return f"{target.rows}×{target.cols}"


def setting(value: object) -> str:
    """A target field's value as `--set` takes it."""
    if value is None:
        return "unset"
    if isinstance(value, tuple | list):
        return "+".join(map(str, value))
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def accuracy(it: Accuracy) -> str:
    def tops(top1: float, top5: float | None) -> str:
        return f"top-1 {top1:.2%}" + ("" if top5 is None else f", top-5 {top5:.2%}")

    text = f"{tops(it.top1, it.top5)} of {count(it.labels, 'label')}"
    if it.golden_top1 is not None:
        text += f"; the golden model has top-1 {it.golden_top1:.2%}"
    if it.float_top1 is None:
        return text
    return (
        f"{text}; the float model has {tops(it.float_top1, it.float_top5)}, "
        f"and names the same class in {it.agreement:.2%}"
    )


def measured_values(it: Compared) -> str:
    """Of a run whose values were let differ."""
    return (
        f"Values were measured, not checked: {it.mismatches or 0:,} of {it.values or 0:,} differ "
        "from the golden model's"
    )


def noise(it: NoisyLayer) -> str:
    before = "" if it.input_snr_db is None else f", from {it.input_snr_db:.1f} at its input"
    return f"{it.snr_db:.1f} dB{before}; {it.remedy}"


def import_verdict(result: Result) -> str:
    """Whether a run checked its import, against what, and what it found."""
    reference, left_out = result.reference, result.no_reference
    if reference is None:
        return "The import was not checked" + (f": {left_out}" if left_out else "")
    found = f"{reference.layers:,} compared, {reference.differing or 'none'} differing"
    text = f"The import was checked against {reference.name}, layer by layer: {found}"
    return text + (f"; not compared: {left_out}" if left_out else "")
