"""Installs a wheel or an sdist into a fresh environment, and runs a simulator and a language task there.

python scripts/try_wheel.py dist/rlsmith-*.whl
"""

import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from typing import Any

TINY_MODEL = Path(__file__).parents[1] / "tests/tiny-models/qwen3"


def main(package: Path) -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        venv.create(folder / "venv", with_pip=True)
        programs = folder / "venv" / ("Scripts" if sys.platform == "win32" else "bin")
        # A wheel must need no compiler, nor anything else on the PATH.
        variables = {**os.environ, "PATH": str(programs)} if package.suffix == ".whl" else dict(os.environ)
        subprocess.run([programs / "python", "-m", "pip", "install", "--quiet", package], env=variables, check=True)

        def rlsmith(*words: str) -> Any:
            command = [str(programs / "rlsmith"), *words, "--json"]
            return json.loads(subprocess.check_output(command, cwd=folder, env=variables))

        rows = (json.dumps({"prompt": f"say {number}", "answer": "ok"}) for number in range(120))
        (folder / "rows.jsonl").write_text("\n".join(rows))
        (folder / "task.toml").write_text(f'model = {json.dumps(str(TINY_MODEL))}\ndata = "rows.jsonl"')
        results = {
            "a Python simulator": rlsmith("fit", "CartPole-v1", "--no-native", "--trials", "2", "--trial-steps", "20k"),
            "a language task": rlsmith("train", "task.toml", "--algo", "sft", "--set", "learning_rate=0.02"),
        }
        for name, result in results.items():
            if not result["learned"]:
                sys.exit(f"Nothing was learned on {name}.")
            print(f"{name}: {result['test']['mean']:.3g}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
