"""`corgail experiment` and `corgail report`."""

import argparse
import gc
import itertools
import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from corgail_lightning import runs
from corgail_lightning.cli.presets import find_config, presets
from corgail_lightning.core.errors import UserError, did_you_mean
from corgail_lightning.core.options import check_number

if TYPE_CHECKING:
    from corgail_lightning.experiments.plan import Trial


def _run(trial: "Trial", threads: int) -> None:
    import torch

    from corgail_lightning.cli.training import train

    torch.set_num_threads(threads)
    started = time.perf_counter()
    train(trial.arguments())
    gc.collect()  # A module and its Trainer refer to each other, and hold the demonstrations.
    labels = ", ".join(trial.labels.values())
    print(f"{labels}, seed {trial.seed}: {time.perf_counter() - started:.0f} s\n", flush=True)


def _run_in_workers(trials: list["Trial"], jobs: int, threads: int) -> None:
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as workers:
        try:
            list(workers.map(_run, trials, itertools.repeat(threads)))
        except BaseException:
            # Workers would go on to the runs that they have queued. Stopped runs can be resumed.
            for worker in multiprocessing.active_children():
                worker.kill()
            raise
        finally:
            signal.signal(signal.SIGTERM, previous)


def experiment(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="corgail experiment")
    parser.add_argument("config", help="a file, or a preset such as experiments/control")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--threads", type=int, help="for each run; default: the cores, shared out")
    parser.add_argument("--runs", type=Path, default="runs/experiments", help="where runs are kept")
    parser.add_argument("--out", type=Path, default="runs/results", help="where the tables go")
    options = parser.parse_args(arguments)
    check_number("--jobs", options.jobs, 1)
    threads = options.threads or max(1, (os.cpu_count() or 1) // options.jobs)
    check_number("--threads", threads, 1)
    from corgail_lightning.experiments.measures import MEASURES
    from corgail_lightning.experiments.plan import read_experiment
    from corgail_lightning.experiments.scores import overview, summaries
    from corgail_lightning.experiments.tables import table_paths, write_tables

    plan = read_experiment(find_config(options.config), options.runs, presets())
    for name in set(plan.measures) - MEASURES.keys():
        raise UserError(f"There is no measure {name!r}.{did_you_mean(name, MEASURES)}")
    table_paths(plan, options.out)  # Refuse a folder that will not do before training.
    pending = {trial.run_dir: trial for trial in plan.trials if not trial.finished}
    print(f"{len(pending)} of {len(plan.trials)} runs are still to do.", flush=True)
    if options.jobs == 1:
        for trial in pending.values():
            _run(trial, threads)
    else:
        _run_in_workers(list(pending.values()), options.jobs, threads)
    rows = summaries(plan)
    print(overview(plan, rows))
    for path in write_tables(plan, options.out, rows):
        print(f"Wrote {path}")


def report(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="corgail report")
    parser.add_argument("runs", nargs="+", type=Path, help="run directories, or folders of them")
    parser.add_argument("--out", type=Path, help="a .png, .pdf or .svg; default: a new report.png")
    options = parser.parse_args(arguments)
    from corgail_lightning.experiments import grouping
    from corgail_lightning.experiments import report as reporting

    names = itertools.chain(["report.png"], (f"report-{n}.png" for n in itertools.count(2)))
    out = options.out or next(Path(name) for name in names if not Path(name).exists())
    if out.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise UserError(f"The figure's name must end in .png, .pdf or .svg: {out}")
    runs.refuse_existing(out)
    groups = grouping.group_runs(grouping.read_runs(options.runs))
    reporting.draw_report(groups, out)
    print(reporting.comparison_table(groups))
    print(f"\nLast checkpoints; ± is a 95% interval across seeds. The curves are in {out}")
    for folder in grouping.without_summary(options.runs):
        print(f"Left out, because it is still going or was killed: {folder}")
