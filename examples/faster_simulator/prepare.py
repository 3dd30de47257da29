"""Writes a study in which a language model translates a Python environment to rlsmith's C interface."""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

import rlsmith

HERE = Path(__file__).parent
GOAL = """\
Rewrite port.c so that it behaves exactly like the Python class {name} below. It begins as an example of the interface.
Honour `start->observation` if the observation shows the whole state. The score is 1 once every comparison agrees.

```python
{source}
```

rlsmith_env.h
```c
{header}
```"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", help="such as plant.py:Plant")
    parser.add_argument("folder", type=Path, help="a new folder for the study")
    args = parser.parse_args()
    file, _, name = args.env.rpartition(":")
    if not Path(file).is_file():
        parser.error(f"{args.env} names no file; write it as FILE.py:CLASS")
    if args.folder.exists():
        parser.error(f"{args.folder} exists already; name a new folder")

    header = subprocess.check_output([sys.executable, "-m", "rlsmith", "header"], text=True)
    args.folder.mkdir(parents=True)
    (args.folder / "rlsmith_env.h").write_text(header, encoding="utf-8")
    shutil.copy(file, args.folder / "python_original.py")
    shutil.copy(HERE / "grade_port.py", args.folder)
    shutil.copy(HERE.parent / "native/cartpole.c", args.folder / "port.c")
    study = {
        "command": [sys.executable, "grade_port.py", f"python_original.py:{name}", "{seed}"],
        "edit": ["port.c"],
        "goal": GOAL.format(name=name, source=Path(file).read_text(encoding="utf-8"), header=header),
        "readable": [str(Path(rlsmith.__file__).parents[1])],
        "memory_mb": 2048,
        "trial_timeout": "2m",
        "test_seeds": 3,
        "budget": "20m",
    }
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in study.items())
    (args.folder / "study.toml").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
