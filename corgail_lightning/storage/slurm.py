"""Finding a run again after SLURM has requeued its job."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from corgail_lightning import runs
from corgail_lightning.core.errors import UserError

MARK = "slurm.json"


def _job() -> str | None:
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        return "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format_map(os.environ)
    return os.environ.get("SLURM_JOB_ID")


def _restarts() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))


def mark(run_dir: Path, launch_key: str, requeued: bool = False) -> None:
    """Note which job and command the run belongs to. Outside SLURM, it does nothing."""
    if job := _job():
        note = {"job": job, "launch": launch_key, "restarts": _restarts(), "requeued": requeued}
        runs.write_whole(run_dir / MARK, json.dumps(note))


def requeued_checkpoint(run_dir: Any, root: str | Path, launch_key: str) -> Path | None:
    """Where this job, and this command in it, got to before the job was started again."""
    if not (job := _job()):
        return None
    marks = Path(run_dir).glob(MARK) if run_dir else Path(root, runs.PARENT).glob(f"*/{MARK}")
    for path in sorted(marks, key=lambda each: each.stat().st_mtime):
        note, last = json.loads(path.read_bytes()), path.parent / runs.LAST
        restarted = note["requeued"] or note["restarts"] < _restarts()
        if (note["job"], note["launch"]) == (job, launch_key) and restarted and last.exists():
            return last
    return None


def requeue(run_dir: Path, launch_key: str) -> None:
    mark(run_dir, launch_key, requeued=True)
    try:
        subprocess.run(["scontrol", "requeue", _job() or ""], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise UserError(
            f"The run is saved in {run_dir}, but its job could not be requeued: {error}"
        ) from error
