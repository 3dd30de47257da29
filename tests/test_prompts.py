"""Rewritten prompts, written rows and the client, against scripted servers and tiny random models."""

import html
import itertools
import json
import os
import re
import ssl
import subprocess
from pathlib import Path

import rlsmith
from scripted import Server, kill_after, repeats, serving
from test_language_tasks import TINY, roomier, write_task
from test_rewards import TASK

RULES = {"red": "Shout <b>red words.", "blue": "Reverse blue words."}


def obedient(body):
    """As the task's model it follows the rules that it has been given. As the rewriter it gives one for the first
    failure, but only every other time."""
    first, last = body["messages"][0], body["messages"][-1]["content"]
    if "wrong replies" in last:
        return "Be good." if len(last) % 2 else f'"{RULES[re.search(r"Request: .(red|blue)", last)[1]]}"'
    colour, word = last.split()
    if first["role"] != "system" or RULES[colour] not in first["content"]:
        return word
    return word.upper() if colour == "red" else word[::-1]


def served_task(server, rows=None):
    words = [f"w{number}x" for number in range(300)]
    rows = rows or [
        {"prompt": f"red {word}", "answer": word.upper()}
        if at % 2
        else {"prompt": f"blue {word}", "answer": word[::-1]}
        for at, word in enumerate(words)
    ]
    task = Path(write_task(rows))
    model = f'model = {{ url = "{server.url}", name = "mock" }}'
    task.write_text(re.sub("model = .*", model, task.read_text()))
    return task


def test_instructions_are_rewritten_from_failures_and_deployed(command):
    with serving(obedient) as server:
        result = command.json("fit", served_task(server), "--trials", 1, "--trial-steps", 60, "--out", "run")
        assert (result["baseline"]["mean"], result["test"]["mean"], result["verdict"]) == (0, 1, "better")
        assert {*RULES.values()} <= {*result["prompt"][0]["content"].split("\n\n")}
        assert result["llm_tokens"] == server.billed and repeats(server) == 0
        assert rlsmith.load("run").generate("blue abc") == "cba"
    page = Path("run/report.html").read_text()
    assert "<b>red" not in page and RULES["red"] in html.unescape(page)
    assert "no weights" in command.refusal("export", "run", "--format", "gguf", "--out", "x")


def test_rows_with_their_own_system_message_get_additions_from_another_model():
    def row(number):
        messages = [{"role": "system", "content": "Hello."}, {"role": "user", "content": f"red w{number}"}]
        return {"prompt": messages, "answer": f"W{number}"}

    with serving(obedient) as server, serving(lambda _: RULES["red"]) as rewriter:
        task = rlsmith.LanguageTask({"url": server.url, "name": "mock"}, map(row, range(100)))
        options = {"llm_url": rewriter.url, "llm_model": "other", "settings": {"examples": 0}}
        result = rlsmith.fit(task, trials=1, progress=False, **options)
    assert result.test.mean == 1 and server.seen[-1]["messages"][0]["content"] == f"Hello.\n\n{RULES['red']}"
    assert [body["model"] for body in rewriter.seen] == ["other"] and "The right reply" in json.dumps(rewriter.seen)


def test_a_killed_search_pays_for_no_reply_twice_and_keeps_within_its_tokens(command):
    def stubborn(body):
        return f"Rule {len(json.dumps(body))}." if "wrong replies" in body["messages"][-1]["content"] else "no"

    with serving(stubborn) as server:
        task = served_task(server)
        assert "give at least" in command.refusal("fit", task, "--llm-tokens", "3k")
        server.seen.clear()
        server.billed = 0
        kill_after(command.spawn("fit", task, "--llm-tokens", "40k", "--trials", 999, "--out", "run"), server, 150)
        done = command("resume", "run", "--json")
    result = json.loads(done.stdout)
    assert 15_000 < server.billed <= result["llm_tokens"] <= 40_000 and "tokens spent" in done.stderr
    assert repeats(server) <= 8 and any("--llm-tokens" in warning for warning in result["warnings"])


def test_a_local_rewriter_that_is_being_trained_improves_a_served_model(command):
    def by_vowels(body):
        system = body["messages"][0]["content"] if body["messages"][0]["role"] == "system" else ""
        return "a " * sum(map(system.count, "aeiou")) + "."

    with serving(by_vowels) as server:
        task = served_task(server, [{"prompt": f"say {number}"} for number in range(20)])
        task.write_text(task.read_text() + 'check = "count.py:words"\n')
        Path("count.py").write_text("def words(completions): return [text.count('a') / 1000 for text in completions]")
        flags = "--llm-model", roomier(TINY / "llama"), "--set", "rewriting=grpo", "--set", "examples=0"
        result = command.json("fit", task, *flags, "--trials", 1, "--trial-steps", 6, "--out", "run")
    assert result["test"]["mean"] > result["baseline"]["mean"] == 0


def test_written_rows_are_filtered_marked_and_kept_out_of_the_test(command):
    numbers = itertools.count(1000)

    def answer(body):
        last = body["messages"][-1]["content"]
        if "data set" not in last:
            # The learner can double numbers only once it has seen an example.
            return str(2 * int(last.split()[-1])) if len(body["messages"]) > 1 else "?"
        number = next(numbers)
        drafts = [
            {"prompt": f"double {number}", "answer": str(2 * number)},
            {"prompt": f"double {number}", "answer": "1"},
            {"prompt": f"double {number}", "answer": "no number"},
            {"prompt": f"Double: {500 + number % 20}", "answer": str(2 * (500 + number % 20))},
            {"prompt": "double 777", "answer": "1554"},
            {"question": "?"},
        ]
        return f"```json\n{json.dumps(drafts[number % 6])}\n```"

    def rows(numbers):
        return [{"prompt": f"double {number}", "answer": str(2 * number)} for number in numbers]

    with serving(answer) as server:
        task = served_task(server, rows(range(20)))
        Path("test.jsonl").write_text(json.dumps(rows(range(500, 520))))
        task.write_text(task.read_text() + 'test_data = "test.jsonl"\ncheck = "number"\nwrite = { rows = 12 }\n')
        kill_after(command.spawn("fit", task, "--trials", 1, "--llm-tokens", "200k", "--out", "run"), server, 60)
        result = command.json("resume", "run")
    written = [json.loads(line) for line in Path("run/written.jsonl").read_text().splitlines()]
    assert result["written"].pop("kept") == len({row["prompt"] for row in written}) == 12
    assert (
        all(result["written"].values()) and result["test"]["episodes"] == 20 and server.billed <= result["llm_tokens"]
    )
    for row in written:
        assert row["written_by"] == "mock" and int(row["answer"]) == 2 * int(row["prompt"].split()[1]) > 1500
    # Given as data, they are still only trained on.
    found = command.json("check", write_task([*rows(range(20)), *written]))
    assert found["rows"] == {"training": 13 + 12, "validation": 3, "test": 4}


def test_pairs_are_written_from_a_document(command):
    Path("notes.txt").write_text("The code word is heron.", encoding="utf-16")
    numbers = itertools.count()

    def answer(body):
        if "heron" in body["messages"][-1]["content"]:
            return json.dumps({"prompt": f"ask {next(numbers)} times", "answer": "a"})

    rows = [{"prompt": f"say {number}", "answer": "a"} for number in range(20)]
    with serving(answer) as server:
        task = Path(write_task(rows, check="checks.py:has_a_vowel", model=roomier(TINY / "qwen3")))
        task.write_text(task.read_text() + 'write = { rows = 30, kind = "pairs", documents = ["notes.txt"] }')
        result = command.json("fit", task, *server.flags, "--algo", "dpo", "--trials", 1, "--out", "run")
    pairs = [row for row in map(json.loads, Path("run/written.jsonl").read_text().splitlines()) if "rejected" in row]
    assert pairs and not any(set(row["rejected"]) & set("aeiou") for row in pairs) and result["failed_trials"] == 0


def design(command, *flags, **options):
    Path("task.toml").write_text(TASK)
    words = ["--design-reward", "llm", "--no-tune", "--algo", "ppo", "--trial-steps", 300, "--jobs", 1, "--out", "run"]
    done = command("fit", "task.toml", *words, *flags, "--json", **options)
    assert done.returncode == 0, done.stderr
    return [trial["config"]["reward"] for trial in json.loads(rlsmith._native.read_trials("run"))]


def test_every_formula_of_a_local_model_parses(command):
    formulas = design(command, "--llm-model", roomier(TINY / "llama"), "--trials", 5)
    exchanges = "".join(path.read_text() for path in Path("run/exchanges").iterdir())
    assert (
        sum(formula.startswith("task = reward\nhint = ") for formula in formulas) >= 2
        and "line 1, col" not in exchanges
    )


def test_a_server_that_loads_renames_refuses_a_grammar_and_reasons_at_length_is_served(command):
    loading = iter(range(7))

    def answer(body):
        if next(loading, None) is not None:
            return 503, {"error": {"message": "Loading model"}}
        if "max_tokens" in body:
            return 400, {"error": {"message": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'."}}
        if "grammar" in body:
            return 400, {"error": {"message": "Unrecognized request argument supplied: grammar"}}
        if body["max_completion_tokens"] < 9000:
            return 200, {"message": {"content": "<think>Perhaps\n```\ndraft = height\n```"}, "finish_reason": "length"}
        parts = [
            {"type": "thinking", "text": "no"},
            {"type": "text", "text": "hint = "},
            {"type": "text", "text": "height"},
        ]
        return 200, {"message": {"content": parts}}

    with serving(answer) as server:
        assert "hint = height" in design(command, *server.flags, "--trials", 2)
    assert "root ::=" in server.seen[0]["grammar"]


def test_a_plain_server_is_not_sent_through_the_proxy_for_https(command):
    with serving(lambda _: "hint = height") as server, serving(lambda _: "hint = 2 * height") as proxy:
        # Another way to write the loopback address, which is not exempt from proxies as the usual one is.
        flags = [server.url.replace("127.0.0.1", "127.1") if word == server.url else word for word in server.flags]
        others = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        assert "hint = height" in design(command, *flags, "--trials", 2, env=others | {"HTTPS_PROXY": proxy.url})


def test_a_server_is_trusted_by_the_certificate_file(command, monkeypatch):
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out cert -subj /CN=x"
    )
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run([*request.split(), *extensions], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert", "key")
    accept = Server.get_request
    monkeypatch.setattr(
        Server, "get_request", lambda self: (context.wrap_socket(accept(self)[0], server_side=True), ("", 0))
    )
    monkeypatch.setenv("SSL_CERT_FILE", os.path.abspath("cert"))
    with serving(lambda _: "hint = height") as server:
        flags = [word.replace("http:", "https:") for word in server.flags]
        assert "hint = height" in design(command, *flags, "--trials", 2)
