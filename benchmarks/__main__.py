"""`make bench`: medstage beside each peer, in one run, as a Markdown table."""

import sys
from collections.abc import Iterator
from importlib.util import find_spec

from benchmarks import (
    conversation,
    docker_command,
    report_scale,
    segmentation_scoring,
    startup,
    turns,
)
from sandboxes.docker import DockerSandbox

Row = tuple[str, str, str, str, bool]
SAME_WITHIN = 1.15
"""Two of our own timings count as the same up to this ratio; repeats differ by about as much."""


class Missing(Exception):
    """What a comparison needs is not here."""


def scoring_rows() -> Iterator[Row]:
    if find_spec("monai") is None:
        raise Missing("needs MONAI: .venv/bin/pip install -r requirements/oracles.txt")
    if not segmentation_scoring.KITS_MASK.is_file():
        raise Missing(f"needs a KiTS19 mask at {segmentation_scoring.KITS_MASK}")
    for kind, row in segmentation_scoring.measure().items():
        ours, peer = (
            f"{row[side]['cpu_seconds']:.2f} s, {row[side]['peak_mib']:,.0f} MiB"
            for side in ("ours", "monai")
        )
        target = f"{row['speedup']:.0f}× (target {segmentation_scoring.TARGET_SPEEDUP[kind]}×)"
        yield f"Score a CT pair, {kind}", ours, f"MONAI {peer}", target, row["met"]


def label_rows() -> Iterator[Row]:
    if not segmentation_scoring.KITS_MASK.is_file():
        raise Missing(f"needs a KiTS19 mask at {segmentation_scoring.KITS_MASK}")
    (work, many), *others = segmentation_scoring.measure_labels().items()
    for against, one in others:
        ratio = f"{many / one:.1f} times it (target: 5 at most)"
        yield f"Score {work}", f"{many:.2f} s", f"{against}, {one:.2f} s", ratio, many <= 5 * one


def turn_rows() -> Iterator[Row]:
    ms = turns.measure()
    ratio = ms["peer_ms"] / ms["ours_ms"]
    ours, peer = f"{ms['ours_ms']:.2f} ms", f"mini-swe-agent {ms['peer_ms']:.2f} ms"
    yield "Harness CPU per turn", ours, peer, f"{ratio:.1f}× (target 5×)", ratio >= 5
    early = ms["at_turn_10_ms"]
    for work, key in (
        ("at turn 1,000", "at_turn_1000_ms"),
        ("on 2,000 cases", "with_2000_cases_ms"),
    ):
        against = f"medstage at turn 10 on 10 cases, {early:.2f} ms"
        ratio = ms[key] / early
        same = f"{ratio:.2f} of it (target: the same)"
        yield f"The same, {work}", f"{ms[key]:.2f} ms", against, same, ratio <= SAME_WITHIN


def conversation_rows() -> Iterator[Row]:
    peers = conversation.measure()
    ours, work = peers.pop("medstage"), f"A real turn after {conversation.FIRST} others"
    for name, ms in peers.items():
        ratio = f"{ms / ours:.1f}× (target: ahead)"
        yield work, f"{ours:.1f} ms", f"{name} {ms:.1f} ms", ratio, ours < ms


def report_rows() -> Iterator[Row]:
    small, large = report_scale.SIZES
    before, after = report_scale.measure().values()
    growth = after["seconds"] / before["seconds"]
    ours = f"{after['seconds']:.0f} s, {after['peak_mib']:,} MiB"
    against = f"{small:,} runs, {before['seconds']:.0f} s"
    met = growth <= large / small * SAME_WITHIN and after["peak_mib"] < 2048
    target = f"{growth:.1f} times it (target: linear, under 2 GiB)"
    yield f"A report on {large:,} runs", ours, against, target, met
    if opens := after.get("index_opens_seconds"):
        yield "Its first page opens", f"{opens:.2f} s", "", "(target 2 s)", opens <= 2
    again = after["again"]["seconds"]
    share = again / after["seconds"]
    work, target = f"Again, after {report_scale.ADDED} more", f"{share:.2f} of it (target 0.1)"
    yield work, f"{again:.0f} s", "the first time", target, share <= 0.1


def docker_rows() -> Iterator[Row]:
    if why := DockerSandbox.unavailable():
        raise Missing(why)
    ms = docker_command.measure()
    ours, peer = f"{ms['channel_ms']:.1f} ms", f"`docker exec` {ms['docker_exec_ms']:.0f} ms"
    ratio = ms["speedup"]
    yield "A command in Docker", ours, peer, f"{ratio:.0f}× (target 10×)", ratio >= 10


def startup_rows() -> Iterator[Row]:
    s = startup.measure()
    ratio = s["peer_s"] / s["ours_s"]
    ours, peer = f"{s['ours_s']:.3f} s", f"mini-swe-agent {s['peer_s']:.3f} s"
    yield "`--help`", ours, peer, f"{ratio:.1f}× (target 2×)", ratio >= 2


def main() -> None:
    print("| Work | medstage | Peer | Ratio | Met |\n|---|---|---|---|---|")
    for rows in (
        *(scoring_rows, label_rows, turn_rows, conversation_rows),
        *(docker_rows, startup_rows, report_rows),
    ):
        try:
            for *cells, met in rows():
                print(f"| {' | '.join(cells)} | {'yes' if met else 'no'} |", flush=True)
        except Missing as why:
            print(f"Skipped {rows.__name__.removesuffix('_rows')}: {why}", file=sys.stderr)


if __name__ == "__main__":
    main()
