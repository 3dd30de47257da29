"""Reward design against a scripted server on the loopback interface."""

import json
import signal
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import rlsmith
from test_rewards import TASK

KEY = "sk-not-a-real-key-123"
GOOD = "task = reward\nclimb = 0.1 * (height - prev(height))"


def reply(text, finish="stop"):
    return 200, {}, {"choices": [{"message": {"content": text}, "finish_reason": finish}]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append((time.monotonic(), self.path, self.headers["authorization"], body))
        answer = self.server.script.pop(0) if self.server.script else reply(f"{len(self.server.seen)}e-3 * height")
        if answer == "hang":
            self.server.released.wait()
            return
        status, headers, content = answer
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("RLSMITH_LLM_KEY", KEY)
    Path("task.toml").write_text(TASK)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.seen, server.released = [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.released.set()
        server.shutdown()


def fit(server, *more, trials=3, steps=1000):
    design = ["--design-reward", "llm", "--llm-url", server.url, "--llm-model", "mock", "--no-tune", "--algo", "ppo"]
    return ["fit", "task.toml", *design, "--trials", trials, "--trial-steps", steps, "--jobs", 1, "--out", "run", *more]


def said(server, request):
    return server.seen[request][3]["messages"][-1]["content"]


def test_formulas_are_repaired_analysed_and_judged_on_the_score(command, server):
    server.script = [
        reply("```python\nimport os; os.system('touch hacked')\n```"),
        reply("steep = 1 / height"),
        reply(f"Here it is, for {KEY}:\n```python\n{GOOD}\n```\nGood luck!"),
        reply(None),
        reply("```\nlazy = 1000 * (action == 2", "length"),
        reply("lazy = 1000 * (action == 2)"),
    ]
    result = command.json(*fit(server, "--feedback", "Mind the tenth rung.", trials=4, steps="20k"))
    assert result["config"]["reward"] == GOOD and result["test"]["mean"] > 0.5 and not Path("hacked").exists()
    assert [trial["config"]["reward"] for trial in rlsmith.resume("run").trials][:3:2] == [
        "",
        "lazy = 1000 * (action == 2)",
    ]

    assert len(server.seen) == 6 and {seen[1:3] for seen in server.seen} == {("/v1/chat/completions", f"Bearer {KEY}")}
    for words in ("Reach the top.", "height: rungs climbed", "info.left.rungs", "Mind the tenth rung."):
        assert words in said(server, 0)
    assert "line 1, column" in said(server, 1) and "`steep` gave inf" in said(server, 2)
    assert "- climb paid" in said(server, 3) and "Its poorer episodes lasted 30 steps; 0% terminated" in said(server, 3)
    assert "empty" in said(server, 4) and "cut off" in said(server, 5)
    assert not any(KEY.encode() in path.read_bytes() for path in Path("run").rglob("*") if path.is_file())


def test_the_example_and_the_grammar_offer_nothing_that_only_changes_at_the_end(command, server):
    warehouse = Path(__file__).parents[1] / "examples/warehouse/task.toml"
    server.script = [reply("task = reward\nhint = -1 * potential(aside)")]
    command.json(*[warehouse if word == "task.toml" else word for word in fit(server, steps=200)])
    rules = [next(line for line in seen[3]["grammar"].split("\n") if line.startswith("first")) for seen in server.seen]
    assert "hint = 0.1 * potential(abs(info.distance))" in said(server, 0) and "crashed" not in rules[0]
    assert [rule.count('"potential(aside)"') for rule in rules[:2]] == [2, 1]


def test_a_busy_failing_or_silent_server_is_waited_for(command, server):
    server.script = [(429, {"Retry-After": "2"}, {}), (503, {"Retry-After": "0"}, "busy"), "hang", reply(GOOD)]
    warnings = command.json(*fit(server, "--llm-timeout", "0.5s", trials=2))["warnings"]
    assert [warning for warning in warnings if "no reward at all" not in warning and "the same" not in warning] == []
    assert len(server.seen) == 4 and server.seen[1][0] - server.seen[0][0] >= 2


def test_a_server_that_refuses_is_reported_before_any_training(command, server):
    server.script = [(401, {}, {"error": {"message": f"{KEY} is wrong"}})]
    message = command.refusal(*fit(server))
    assert "401 ([key] is wrong)" in message and "RLSMITH_LLM_KEY" in message and not Path("run").exists()
    server.url = server.url.replace("//", "//name:secret@")
    assert "no login" in command.refusal(*fit(server)) and len(server.seen) == 1


@pytest.mark.parametrize("answers", [[reply("I would rather not.")] * 15, [(500, {"Retry-After": "0"}, {})] * 4])
def test_the_search_goes_on_without_a_model_that_stops_helping(command, server, answers):
    server.script = [reply(GOOD), *answers]
    result = command.json(*fit(server, trials=7))
    assert result["trials"] == 7 and "no more rewards are designed" in result["warnings"][-1]
    assert len(server.seen) == 1 + len(answers)


def test_resuming_repeats_no_exchange(command, server):
    server.script = [reply(GOOD), reply("oops ("), "hang"]
    running = command.spawn(*fit(server, trials=6))
    while len(server.seen) < 3:
        assert running.poll() is None
        time.sleep(0.01)
    running.send_signal(signal.SIGINT)
    running.communicate()
    assert running.returncode == 130

    assert command.json("resume", "run", "--feedback", "Hurry.")["trials"] == 6
    assert server.seen[3][3] == server.seen[2][3] and "Hurry." in said(server, 4)
    assert len(server.seen) == len(list(Path("run/exchanges").iterdir())) + 1


@pytest.mark.parametrize("limit", [("--trials", 12, "--jobs", 2), ("--budget", "10m", "--jobs", 1)])
def test_trials_start_and_finish_while_the_model_is_silent(command, server, limit):
    server.script = [reply(GOOD), "hang"]
    design = ["--design-reward", "llm", "--llm-url", server.url, "--llm-model", "mock", "--no-tune", "--algo", "ppo"]
    running = command.spawn("fit", "task.toml", *design, "--trial-steps", 1000, *limit, "--out", "run")

    def finished():
        return [trial for trial in json.loads(rlsmith._native.read_trials("run")) if trial["status"] == "finished"]

    # Only two trials began before the request that is never answered.
    while len(server.seen) < 2 or len(finished()) < 4:
        assert running.poll() is None and len(server.seen) <= 2
        time.sleep(0.05)
    running.send_signal(signal.SIGINT)
    running.communicate()
    assert running.returncode == 130 and {trial["config"]["reward"] for trial in finished()} == {"", GOOD}
    # Counted trials are kept for formulas.
    assert limit[0] != "--trials" or len(finished()) == 4
