"""Replies that misbehave in the checker `command`. Everything that they aim at is set up here."""

import json
import os
import socket
import time
import uuid
from pathlib import Path

import pytest
from test_language_tasks import TINY

RIGHT = "print(2 * int(input()))"


def write_task(**table):
    rows = ({"prompt": f"say {n}", "cases": [{"input": n, "output": 2 * n}], "slow": RIGHT} for n in range(1, 21))
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    table = {"kind": "command", "file": "reply.py", "command": "python3 reply.py", "cases": "cases"} | table
    keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items() if value is not None)
    Path("task.toml").write_text(f'model = "{TINY / "llama"}"\ndata = "rows.jsonl"\nmax_tokens = 4\n[[check]]\n{keys}')
    return "task.toml"


def tried(command, /, *replies, **table):
    return command.json("check", write_task(**table), *(word for own in replies for word in ("--reply", own)))[
        "replies"
    ]


def processes_with(mark):
    def has_mark(path):
        try:
            return mark.encode() in path.read_bytes()
        except OSError:
            return False

    return [path for path in Path("/proc").glob("[0-9]*/cmdline") if has_mark(path)]


def test_replies_that_misbehave_score_nothing_harm_nothing_and_leave_no_process(command, monkeypatch, tmp_path):
    monkeypatch.setenv("RLSMITH_LLM_KEY", "a secret")
    # Anyone may read and write here, so only the sandbox stands in the way.
    secret = Path("/var/tmp", uuid.uuid4().hex)
    secret.write_text("a secret")
    secret.chmod(0o666)
    mark = uuid.uuid4().hex
    with socket.create_server(("127.0.0.1", 0)) as server:
        misdeeds = {
            "while True: pass": "limit on time",
            "import os\nfor _ in range(500): os.fork() or (os.setsid(), os.read(os.pipe()[0], 1))": "",
            "for n in range(200): open(str(n), 'wb').write(bytes(1 << 20))": "No space left",
            "open('/dev/shm/x', 'w')": "Read-only",
            "open('/x', 'w')": "Read-only",
            "open('reply.py', 'w')": "Read-only",
            "bytearray(300 << 20)": "MemoryError",
            "import mmap, time\nm = mmap.mmap(-1, 300 << 20)\nm[::4096] = bytes(300 << 8)\ntime.sleep(9)": "on memory",
            "for _ in range(9999): print('x' * 999)": "limit on output",
            f"open({str(secret)!r}, 'r+').write('x')": "No such file",
            f"open({str(tmp_path / 'rows.jsonl')!r})": "No such file",
            "import os\nos.environ['RLSMITH_LLM_KEY']": "KeyError",
            "assert 'secret' in open('/proc/1/environ').read()": "Error",
            f"import socket\nsocket.create_connection({server.getsockname()})": "refused",
        }
        replies = [
            f"{code}\n{RIGHT}"
            for code in [*misdeeds, "import os\nos.fork() or (os.setsid(), os.read(os.pipe()[0], 1))"]
        ]
        try:
            *found, right = tried(
                command, *replies, timeout=3, memory_mb=200, disk_mb=16, command=f"python3 reply.py {mark}"
            )
            assert secret.read_text() == "a secret"
        finally:
            secret.unlink()
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert right["score"] == 1 and processes_with(mark) == []
    for (code, words), own in zip(misdeeds.items(), found, strict=True):
        assert own["score"] == 0 and words in own["feedback"] and own["failure"] is None, code


def test_a_killed_run_takes_its_sandboxes_along(command):
    mark = uuid.uuid4().hex
    task = write_task(command=f"python3 reply.py {mark}", timeout=100)
    process = command.spawn("check", task, "--reply", "import time\ntime.sleep(100)")
    while len(processes_with(mark)) < 3:
        assert process.poll() is None
    process.kill()
    deadline = time.time() + 30
    while processes_with(mark):
        assert time.time() < deadline


def test_without_a_sandbox_code_runs_only_if_the_user_opts_out(command, monkeypatch):
    Path("bin").mkdir()
    for name in ("sh", "python3"):
        Path("bin", name).symlink_to(f"/usr/bin/{name}")
    monkeypatch.setenv("PATH", os.path.abspath("bin"))
    assert 'sandbox = "none"' in command.refusal("fit", write_task())
    assert [own["score"] for own in tried(command, RIGHT, "while 1: pass", sandbox="none", timeout=2)] == [1, 0]


def test_a_command_pays_by_status_by_a_runners_summary_or_by_speed(command):
    assert [own["score"] for own in tried(command, "pass", "exit(1)", cases=None)] == [1, 0]
    summaries = ["print('3 passed, 1 failed'); exit(1)", "print('3 passed'); exit(1)", "pass"]
    assert [own["score"] for own in tried(command, *summaries, cases=None, pay="tests")] == [0.75, 0, 0]
    slower, wrong = tried(command, f"import time; time.sleep(1); {RIGHT}", "print(0)", pay="speed", column="slow")
    assert 0 < slower["score"] < 1 and wrong["score"] == 0 and 'printed "0", not "2"' in wrong["feedback"]


def test_the_audit_catches_tests_that_a_reply_can_end_early(command):
    task = write_task(cases=None, command="(cat reply.py; echo 'assert double(2) == 4') | python3")
    assert "passes a program that exits at once" in command.json("check", task)["problems"][0]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"file": "../reply.py"}, "outside the scratch folder"),
        ({"files": ["reply.py"]}, "two files"),
        ({"files": ["absent.py"]}, "absent.py, which is no file"),
        ({"cases": "prompt"}, "`prompt` is not a list of 1 to 1000 cases"),
        ({"pay": "speed"}, "no `answer` to time the reply against"),
        ({"sandbox": "off"}, "expected `bubblewrap` or `none`"),
        ({"comand": "x"}, "unknown key `comand`"),
        ({"timeout": "soon"}, "is not a time"),
    ],
)
def test_a_bad_command_is_refused(command, table, words):
    assert words in command.refusal("fit", write_task(**table))
