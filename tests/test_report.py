"""The report in a real browser, and the other forms that a run's results take."""

import csv
import math
import os
import shutil
from pathlib import Path

import faulty
import gymnasium as gym
import imageio_ffmpeg
import lamps
import numpy as np
import plants
import pytest
import rlsmith
from playwright.sync_api import sync_playwright
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_language_tasks import write_task

HOSTILE = "</script><b>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def open_page():
    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, "these tests need Chromium or Chrome on PATH, or its path in CHROMIUM"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)

        def open_page(path, width=1200):
            page, trouble, address = browser.new_page(viewport={"width": width, "height": 800}), [], path.as_uri()
            page.on("console", lambda message: trouble.append(message.text))
            page.on("pageerror", lambda error: trouble.append(str(error)))
            page.on("request", lambda request: request.url == address or trouble.append(request.url))
            page.goto(address, wait_until="networkidle")
            assert trouble == []
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            return page

        yield open_page
        browser.close()


def test_limits_stress_tests_and_calibrations_are_drawn_and_names_stay_text(open_page):
    def spring(**arguments):
        return plants.Spring(arguments.get(HOSTILE, 1), arguments.get("damping", 0.1))

    options = {"baseline": lambda _: [0], "limits": "max(abs(obs[0])) <= 9", "progress": False}
    result = rlsmith.fit(spring, trials=2, trial_steps=600, **options)
    assert open_page(result.report.resolve()).locator("#limit-1 .scatterlayer .point").count() == 4

    vary = {HOSTILE: (0.5, 4), "damping": (0, 1)}
    np.savez("logs.npz", **plants.logged(plants.Spring(), lambda _, random: random.uniform(-1, 1, 1), 4))
    stressed = rlsmith.stress(result.run, "5s", env=spring, vary=vary, **options)
    calibrated = rlsmith.calibrate(spring, logs="logs.npz", vary=vary)
    for found, drawn in [(stressed, ".heatmaplayer image"), (calibrated, ".legend")]:
        page = open_page(found.report.resolve(), width=400)
        assert page.locator(drawn).count() == 2 and HOSTILE in page.inner_text("#verdict")
        assert page.locator("b").count() == 0


def test_the_page_works_offline_and_users_text_stays_text(open_page):
    def hostile():
        return lamps.Lamps()

    hostile.__name__ = f"x{HOSTILE}x"
    result = rlsmith.fit(hostile, trials=20, trial_steps=600, about={"owner": HOSTILE}, progress=False)
    assert HOSTILE not in result._repr_html_() and f"{result.test.mean:.5g}" in result._repr_html_()
    open_page(result.report.absolute(), width=360)
    page = open_page(result.report.absolute())
    assert page.inner_text("h1") == f"x{HOSTILE}x" and HOSTILE in page.inner_text("#reward-report")
    assert "beats random play" in page.inner_text("#verdict h2") and page.locator("h1 b, dd b").count() == 0
    assert page.locator("#progress .point").count() == 20 and page.locator("#curves .scatterlayer .trace").count() == 6

    page.click("#more")
    page.click("#trials th:has-text('trial')")
    assert page.locator("#trials tbody td:first-child").all_inner_texts() == [str(19 - at) for at in range(20)]


def test_a_language_models_replies_stay_text(open_page, command):
    rows = [{"prompt": f"{HOSTILE} {number}", "answer": "<b>yes"} for number in range(100)]
    command.json("fit", write_task(rows), "--trials", 2, "--set", "learning_rate=0.02", "--out", "run")
    open_page(Path("run/report.html").absolute(), width=360)
    page = open_page(Path("run/report.html").absolute())
    assert "better than before" in page.inner_text("#verdict h2") and page.locator("#replies b").count() == 0
    assert HOSTILE in page.inner_text("#replies") and "<b>yes" in page.inner_text("#replies")


def test_failures_are_shown_with_their_causes_even_if_the_run_fails(open_page):
    with pytest.raises(rlsmith.EnvError):
        rlsmith.fit(faulty.Brittle, trials=3, trial_steps="100k", algo="ppo", out="run", progress=False)
    page = open_page(Path("run/report.html").absolute())
    assert page.inner_text("#verdict h2") == "Every trial failed"
    assert "</script><img src=//localhost/x> the solver diverged" in page.inner_text("#failures")


def test_a_run_in_progress_has_a_report_that_says_so(command):
    running = command.spawn("fit", "CartPole-v1", "--budget", "100s", "--trial-steps", 2000, "--out", "run")
    try:
        while "leads" not in running.stderr.readline():
            assert running.poll() is None
        reported = command.json("report", "run")
    finally:
        running.kill()
        running.communicate()
    assert not reported["finished"] and "has not finished" in Path(reported["report"]).read_text()


def test_tensorboard_csv_and_records_agree(command):
    result = rlsmith.fit("CartPole-v1", trials=3, trial_steps=3000, tensorboard=True, progress=False)
    with (result.run / "trials.csv").open() as file:
        rows = list(csv.DictReader(file))
    for row, record in zip(rows, result.records(), strict=True):
        assert (float(row["score"]), float(row["config.gamma"])) == (record["score"], record["config.gamma"])
        assert not any(isinstance(value, dict | list) for value in record.values())
        logs = EventAccumulator(str(result.run / "tensorboard" / f"trial-{row['trial']}-{row['algorithm']}")).Reload()
        points = logs.Scalars("eval/score")
        assert points[-1].step == record["train_steps"] and all(8 <= point.value <= 500 for point in points)

    live = {path: path.read_bytes() for path in result.run.glob("tensorboard/*/*")}
    shutil.rmtree(result.run / "tensorboard")
    command.json("report", result.run, "--tensorboard")
    assert live == {path: path.read_bytes() for path in result.run.glob("tensorboard/*/*")}


def test_eval_shows_records_and_disturbs(command):
    run = command.json("train", "lamps.py:Drawn", "--steps", "5k")["run"]
    command.json("eval", run, "--render")
    lit = [int(lamp) for lamp in Path("window").read_text()]
    command.json("eval", run, "--video", "lamps.mp4")
    frames = imageio_ffmpeg.read_frames("lamps.mp4")
    assert next(frames)["size"] == (32, 24)
    colours = [int(np.argmax(list(frame[:3]))) for frame in frames]
    assert len(lit) == 15 and [colour for at, colour in enumerate(colours) if at % 6 < 5] == lit
    assert "render_mode" in command.refusal("eval", run, "--env", "lamps.py:Lamps", "--render")
    assert ".mp4" in command.refusal("eval", run, "--video", "lamps.txt")
    Path("pygame.py").write_text("raise ImportError")
    pole = command.json("train", "CartPole-v1", "--steps", 100)["run"]
    assert "cannot render: pygame is not installed" in command.refusal("eval", pole, "--video", "pole.mp4")

    # A late answer is right only in the first round, and by chance.
    late = command.json("eval", run, "--action-delay", 1, "--episodes", 2000)
    assert late["undisturbed"]["mean"] == 5 and late["test"]["mean"] == pytest.approx(1 + 4 / 3, abs=0.1)
    slight, heavy = (command.json("eval", run, "--observation-noise", share)["test"]["mean"] for share in (0.1, 5))
    assert slight == 5 and heavy < 3


class Valley(gym.Env):
    """The best action is the distance from 100, which no single linear rule can give."""

    observation_space, action_space = gym.spaces.Box(99, 101, (1,)), gym.spaces.Box(-0.5, 1.5, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(99, 101, 1).astype(np.float32)
        return self.place, {}

    def step(self, action):
        return self.place, -abs(float(action[0]) - abs(float(self.place[0]) - 100)), True, False, {}


def test_experts_learn_what_one_rule_cannot_and_their_printed_rules_are_the_policy():
    result = rlsmith.fit(Valley, trials=1, trial_steps=6000, no_tune=True, settings={"policy": "experts"})
    assert result.algorithm == "sac" and result.test.mean > -0.1 and result.rules in str(result)
    printed = {"tanh": math.tanh}
    exec(result.rules, printed)
    places = np.linspace(99, 101, 201)
    gaps = [abs(printed["act"](place)[0] - result.policy.act([place])[0]) for place in places]
    assert np.quantile(gaps, 0.98) < 0.005
