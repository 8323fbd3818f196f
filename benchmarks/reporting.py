"""Measurements, and their Markdown tables."""

from typing import NamedTuple

COMPARISON_COLUMNS = ("Workload", "stream-nb", "MB", "Best peer", "MB", "Ratio", "Also")
PEER_TITLES = {
    "sklearn": "scikit-learn",
    "river": "river",
    "streams": "Kafka Streams with MOA",
    "quix": "Quix",
}


class Measurement(NamedTuple):
    rate: float  # Events per second.
    megabytes: float
    configuration: str = ""  # The batch size and reader that a peer selected.


def get_fastest(measurements):
    return max(measurements, key=lambda measurement: measurement.rate)


def measure_medians(measure, names, round_count):
    """Interleaves the contenders, so that a change in the machine's speed affects them equally."""
    rounds = [[measure(name) for name in names] for _ in range(round_count)]
    medians = [sorted(results)[round_count // 2] for results in zip(*rounds, strict=True)]
    return dict(zip(names, medians, strict=True))


def format_number(value):
    unit, suffix = (1e6, "M") if value >= 1e6 else (1e3, "k") if value >= 1e3 else (1, "")
    return f"{float(f'{value / unit:.3g}'):g}{suffix}"


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(title, *cells):
    print(f"\n### {title}\n")
    print_row(*cells)
    print("|---" * len(cells) + "|")


def print_comparison(title, workload, measurement, references):
    """`references` are by contender. Those that are not peers appear only in the last column."""
    peer_names = ["river", "quix"] if workload.is_adaptive else PEER_TITLES
    peers = {name: references[name] for name in peer_names if name in references}
    best_name = max(peers, key=lambda name: peers[name].rate, default=None)

    def format_reference(name):
        rate, _, configuration = references[name]
        label = PEER_TITLES.get(name, name)
        if workload.is_adaptive and name in PEER_TITLES:
            label = f"{label}'s forest" if name in peers else f"plain {label}"
        return f"{label} {format_number(rate)}" + (f" ({configuration})" if configuration else "")

    def format_ratio(name):
        return f"{format_number(measurement.rate / references[name].rate)}x"

    peer_cells = ["", "", ""]
    if best_name:
        megabytes = round(peers[best_name].megabytes)
        peer_cells = [format_reference(best_name), megabytes, f"**{format_ratio(best_name)}**"]
    other_names = [name for name in references if name != best_name]
    print_row(
        title,
        format_number(measurement.rate),
        round(measurement.megabytes),
        *peer_cells,
        "; ".join(f"{format_ratio(name)} {format_reference(name)}" for name in other_names),
    )
