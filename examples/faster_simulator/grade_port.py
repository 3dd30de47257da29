"""Scores port.c by the share of `check --against`'s comparisons that agree, and says where it differs."""

import json
import subprocess
import sys

COMPARISONS = 4


def share_that_agrees(original: str, seed: str) -> float:
    if subprocess.run(["cc", "-O2", "-shared", "-fPIC", "port.c", "-o", "port.so", "-lm"], check=False).returncode:
        return 0.0
    flags = ["--against", original, "--seed", seed, "--budget", "1s", "--jobs", "1", "--json"]
    words = [sys.executable, "-m", "rlsmith", "check", "./port.so", *flags]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if not done.stdout:
        print(done.stderr, file=sys.stderr)
        return 0.0
    comparisons = json.loads(done.stdout)["comparisons"]
    for own in comparisons:
        if not own["agrees"]:
            print(f"{own['aspect']}: {own['detail']}", file=sys.stderr)
    return sum(bool(own["agrees"]) for own in comparisons) / COMPARISONS


if __name__ == "__main__":
    print(f"rlsmith score={share_that_agrees(*sys.argv[1:])}")
