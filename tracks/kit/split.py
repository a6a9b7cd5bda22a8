"""Choose, from a seed, which samples are scored and which are set aside to fit candidates."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

from tracks.core.dataset import Dataset, Sample
from tracks.core.errors import TaskError
from tracks.kit.downloads import split_name


def folder_split(path: Path, root: Path) -> str | None:
    """The split that the nearest folder of `path` under `root` is named for."""
    folders = reversed(path.relative_to(root).parts[:-1])
    return next(filter(None, map(split_name, folders)), None)


def split_by_folder(dataset: Dataset, root: Path) -> Dataset:
    """Where a download has a `test/` folder beside `train/` or `val/`, only that is scored."""
    splits = [folder_split(sample.origin, root) for sample in dataset.samples]
    stated = any(sample.test is not None for sample in dataset.samples)
    if stated or "test" not in splits or not {"train", "val"} & set(splits):
        return dataset
    pairs = zip(dataset.samples, splits, strict=True)
    samples = [replace(sample, test=split == "test") for sample, split in pairs]
    note = f"Only the {splits.count('test')} cases in a test folder are scored."
    return replace(dataset, samples=samples, notes=[*dataset.notes, note])


def split(
    samples: Sequence[Sample], cases: int | None, aside: float, seed: int
) -> tuple[list[Sample], list[Sample]]:
    """The scored samples, in shuffled order, and those set aside. No patient is in both."""
    rng = Random(seed)
    ordered = sorted(samples, key=lambda sample: sample.name)
    wanted = int(aside) if aside >= 1 else round(aside * len(ordered))
    wanted = max(wanted, 1) if aside else 0
    set_aside = _set_aside(ordered, wanted, rng)
    used = {sample.patient for sample in set_aside}
    scored = [s for s in ordered if s.test is not False and s.patient not in used]
    if all(sample.test is False for sample in ordered):
        raise TaskError(
            f"None of the {len(ordered)} cases is of the split to score. Give a source that holds "
            "the test split, or choose another with --set split= where the layout has it."
        )
    if not scored:
        raise TaskError(
            f"None of the {len(ordered)} cases is left to score after {len(set_aside)} were set "
            "aside. Give more patients, or a lower --aside."
        )
    rng.shuffle(scored)
    return scored[:cases], set_aside


def _set_aside(samples: Sequence[Sample], wanted: int, rng: Random) -> list[Sample]:
    """Whole patients, first those who have no case that could be scored."""
    by_patient: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        by_patient[sample.patient].append(sample)
    patients = list(by_patient.values())
    rng.shuffle(patients)
    spare = [group for group in patients if all(sample.test is False for sample in group)]
    chosen: list[Sample] = []
    for group in spare or patients:
        if len(chosen) >= wanted:
            break
        chosen += group
    return chosen
