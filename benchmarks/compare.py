"""Races our default runs against other libraries, and prints each ratio: make benchmark."""

import argparse
import tempfile
from pathlib import Path

import races
import workloads

BENCHMARKS = {
    "hopper": (races.race, races.show),
    "walker2d": (races.race, races.show),
    "updates": (workloads.updates, workloads.show_updates),
    "vector": (workloads.speed, workloads.show_speeds),
    "pixels": (workloads.speed, workloads.show_speeds),
    "contention": (workloads.contention, workloads.show_contention),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("peers", type=Path, help="the folder with the environments `peer` and `sbx`")
    add("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    add("--seeds", nargs="+", type=int, default=[0])
    add("--demos", type=Path, default=Path("cs285"), help="holds Hopper-v4.npz and Walker2d-v4.npz")
    add("--patience", type=float, default=20, help="stop a race at this many times our time")
    add("--length", type=int, default=1, help="of `vector` and `pixels`; 10 suits a GPU")
    options = parser.parse_args()
    for name in options.only:
        measure, show = BENCHMARKS[name]
        if name in races.TASKS and not options.demos.is_dir():
            print(
                f"\n{name}: not run, as {options.demos} is missing. docs/robots.md has its source."
            )
            continue
        trials = []
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as scratch:
                trials.append(measure(name, options, Path(scratch), seed))
        print(f"\n{name}: medians over seeds {options.seeds}")
        print(show(trials), flush=True)


if __name__ == "__main__":
    main()
