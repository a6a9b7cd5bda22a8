"""Stage published models from their publishers, and say which could be had.

    python benchmarks/known_models.py [--sandbox docker] [--image full] [NAME ...]

Without names it stages all, which takes about 100 GB.
"""

import argparse

from harness.base.errors import InfraError, UserError
from harness.machine.downloading import ensure_staged
from sandboxes.base import SandboxError
from sandboxes.registry import choose
from sandboxes.wheelhouse import stage_requirements
from tracks.catalog.definitions import known_models
from tracks.catalog.finding import cache_dir
from tracks.core.task import Candidate


def quiet(message):
    pass


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--sandbox", default="auto")
    parser.add_argument("--image", default="full")
    options = parser.parse_args()
    backend = choose(options.sandbox, allow_local=True)
    image, failed = backend.ensure_image(options.image, quiet), False
    for name in options.names or known_models():
        model = Candidate(name=name, **known_models()[name])
        try:
            if model.requirements:
                stage_requirements(
                    backend, image, model.requirements, cache_dir() / "wheels", quiet
                )
            revisions = [ensure_staged(one, None, quiet).revision for one in model.downloads]
            print(f"{name}: staged", *revisions)
        except (InfraError, SandboxError, UserError) as error:
            print(f"{name}: FAILED: {error}")
            failed = True
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
