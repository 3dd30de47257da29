import json
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """Runs land in the test's own folder, where the environments of `faulty.py` also leave their marks."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MARKS", str(tmp_path))


class Command:
    @staticmethod
    def words(*arguments):
        """`lamps.py:X` and the like are found beside the tests."""
        return [sys.executable, "-m", "rlsmith", *(str(TESTS / a) if is_ours(a) else str(a) for a in arguments)]

    def __call__(self, *arguments, **options):
        return subprocess.run(self.words(*arguments), capture_output=True, text=True, timeout=120, **options)

    def json(self, *arguments):
        done = self(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def refusal(self, *arguments):
        done = self(*arguments)
        assert (done.returncode, done.stdout) == (2, ""), done.stderr
        return done.stderr

    def spawn(self, *arguments):
        return subprocess.Popen(self.words(*arguments), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def is_ours(argument):
    return isinstance(argument, str) and ".py:" in argument and (TESTS / argument.split(":")[0]).is_file()


@pytest.fixture
def command():
    return Command()
