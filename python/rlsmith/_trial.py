"""One trial of a function that is being tuned, in a process of its own."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Trial:
    """What `tune` gives your function."""

    settings: dict[str, Any]
    """Those that apply; one whose condition does not hold is left out."""
    seed: int
    length: int | None
    """How long to train, as given to `tune`."""
    folder: Path
    """For what this trial saves."""

    def report(self, score: float, step: int | None = None) -> None:
        """Records a score, at `step` of `length`. The last one is the trial's, unless the function returns one."""
        line = f"\nrlsmith score={float(score)!r}{'' if step is None else f' step={int(step)}'}\n"
        sys.stdout.flush()
        # Straight to the descriptor, since training libraries like to replace `sys.stdout`.
        os.write(1, line.encode())


def run(payload: bytes) -> None:
    import cloudpickle

    trial = Trial(
        settings=json.loads(Path(os.environ["RLSMITH_SETTINGS"]).read_bytes()),
        seed=int(os.environ["RLSMITH_SEED"]),
        length=int(os.environ["RLSMITH_LENGTH"]) if os.environ["RLSMITH_LENGTH"] else None,
        folder=Path(os.environ["RLSMITH_FOLDER"]),
    )
    score = cloudpickle.loads(payload).factory(trial)
    if score is not None:
        trial.report(score)
