"""The examples run, and the trading one neither misreads prices nor finds an edge in noise."""

import importlib
from datetime import datetime
from pathlib import Path

import pytest
import rlsmith

EXAMPLES = Path(__file__).parents[1] / "examples"
ROWS = [(datetime(2024, 1, 12), 999.5), (datetime(2024, 1, 15), 1234.25), (datetime(2024, 2, 1), 1200.0)]


@pytest.fixture
def prices(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "trading")
    return importlib.import_module("prices")


@pytest.mark.parametrize("name", ["warehouse", "autoscaling", "trading", "market_making", "cut_in", "rf_filter"])
def test_an_example_is_a_sound_environment(command, name):
    checked = command.json("check", EXAMPLES / name / "task.toml")
    assert checked["repeatable"] and [problem for problem in checked["problems"] if "no reward" not in problem] == []


@pytest.mark.parametrize(
    "saved",
    [
        "Date,Close,Adj Close\n2024-01-12,1,999.5\n2024-01-13,null,null\n2024-01-15,1,1234.25\n2024-02-01,1,1200",
        'Date,Close/Last\r\n02/01/2024,"$1,200.00"\r\n01/15/2024,"$1,234.25"\r\n01/12/2024,$999.50\r\n\r\nTotal,3\r\n',
        "Kurse für X\n\nDatum;Schlusskurs\n12.01.2024;999,50 €\n15.01.2024;1.234,25 €\n01.02.2024;1.200 €\n",
        "date\tprice (USD)\n12-Jan-2024\t999.5\n15-JAN-2024\t1 234.25\n1-Feb-2024\t1.2E+03\n",
        "\ufeffsep=;\n<DATE>;<TIME>;<CLOSE>\n20240112;000000;999.5\n20240115;000000;1234.25\n20240201;000000;1200\n",
        "Price,Close,High\nTicker,7203.T,7203.T\nDate,,\n2024-01-12,999.5,1\n2024-01-15,1234.25,1\n2024-02-01,1200,1\n",
        '"A title,\nin quotes"\nDate, Close\n"January 15, 2024", 1234.25\n,\n"Jan 12, 2024", 999.5\nFeb 1 2024, 1200\n',
        "DATE|ADJ CLOSE\r1/12/24|999.5\r1/15/24|1234.25\r1/15/24|1\u2019234.25\r2/1/24|1200\rSaved on 2/2/24\r",
        "Date,Close\n2024-01-11T19:00:00-05:00,999.5\n2024-01-15 12:00 AM,1234.25\n2024-02-01T00:00:00Z,1200\n",
    ],
)
def test_prices_are_read_as_brokers_and_spreadsheets_save_them(prices, saved):
    Path("prices.csv").write_bytes(saved.encode())
    assert prices.read("prices.csv") == ROWS


@pytest.mark.parametrize(
    ("saved", "how", "row"),
    [
        ("Date,Close\n03/04/2024,5", {"day_first": True}, (datetime(2024, 4, 3), 5)),
        ("Date,Close\n03/04/2024,5", {"day_first": False}, (datetime(2024, 3, 4), 5)),
        ("Date,Close\n15.01.24,5", {"day_first": True}, (datetime(2024, 1, 15), 5)),
        ("Date;Close\n2024-01-15;1,234", {"decimal": ","}, (datetime(2024, 1, 15), 1.234)),
        ("Date;Close\n2024-01-15;1,234", {"decimal": "."}, (datetime(2024, 1, 15), 1234)),
        ("Date,Close,Best Bid\n2024-01-15,5,4", {"column": "best bid"}, (datetime(2024, 1, 15), 4)),
    ],
)
def test_an_argument_settles_how_prices_are_read(prices, saved, how, row):
    Path("prices.csv").write_text(saved)
    assert prices.read("prices.csv", **how) == [row]


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        ("Date,Close\n01/02/2024,5\n02/02/2024,6", "row 2 .* `01/02/2024` is ambiguous; give --env-arg day_first"),
        ("Date,Close\n13/01/2024,5\n01/14/2024,6", "row 3 .* `01/14/2024` is not a date"),
        ("Date,Close\n24-01-02,5\n24-01-03,6", "row 2 .* may start with the year"),
        ("Date,Close\n12/31/68,5\n1/2/69,6", "row 2 .* write the year in full"),
        ("Title\n\nDate,Close\n2024-01-01,5\n\n2024-01-32,6", "row 6 .* `2024-01-32` is not a date"),
        ("Date,Close\n2024-01-01,5\ntoday,6", "row 3 .* `today` is not a date"),
        ("Date,Close\n45303,5", "row 2 .* `45303` is not a date such as 2024-01-31"),
        ("Date;Close\n2024-01-01;1.234\n2024-01-02;1.240", "row 2 .* `1.234` is ambiguous; give --env-arg decimal"),
        ("Date;Close\n2024-01-01;1.5\n2024-01-02;1,6", "row 3 .* `1,6` is not a positive price, or is unlike"),
        ("Title\nDate,Close\n2024-01-01,1,5", "Expected 2 fields in line 3, saw 3; .* quote numbers with commas"),
        ("Date,Close,\n2024-01-01,1,5", "row 2 .* has a cell without a heading"),
        ("Date,Close,Note\n2024-01-01,999\n2024-01-02,1,005.25", "row 3 .* `1` is far from the price before it"),
        ("Date,Close\n2024-01-01,5\n2024-01-02;6", "row 3 .* lacks the separator"),
        ("Date,Close\n2024-01-01,5\n2024-01-02,-1", "row 3 .* `-1` is not a positive price"),
        ("Date,Close\n2024-01-01,5\n2024-01-02,0.00", "row 3 .* `0.00` is not a positive price"),
        ("Date,Close\n2024-01-01,5\n2024-01-01,6", "row 3 .* has two prices"),
        ("Date,Close,Close\n2024-01-01,5,6", "keep one instrument"),
        ("Date,Open\n2024-01-01,5", "--env-arg column=NAME"),
        ("Date,Close\n", "has no prices"),
        ("Date,Close\n2024-01-01,5 €", "save it as CSV UTF-8"),
    ],
)
def test_prices_that_could_be_misread_are_refused_with_the_cause(prices, saved, words):
    Path("prices.csv").write_text(saved, encoding="cp1252")
    with pytest.raises(ValueError, match=words):
        prices.read("prices.csv")


def test_only_a_price_file_needs_pandas(command, monkeypatch):
    Path("hidden").mkdir()
    Path("hidden/pandas.py").write_text("raise ModuleNotFoundError('No module named pandas')")
    Path("prices.csv").write_text("Date,Close\n2024-01-01,5")
    monkeypatch.setenv("PYTHONPATH", str(Path("hidden").resolve()), prepend=":")
    task = EXAMPLES / "trading/task.toml"
    assert command.json("check", task)["repeatable"]
    assert "pip install pandas" in command("check", task, "--env-arg", "prices=prices.csv").stderr


def test_a_random_walk_is_tested_once_on_each_stretch_and_shows_no_edge(command):
    result = rlsmith.fit(EXAMPLES / "trading/task.toml", trials=6, trial_steps=4000, algo="ppo", progress=False)
    assert result.test.episodes == 49 and result.test.ci_low <= 0 and result.warnings == []
    assert command.json("eval", result.run, "--episodes", 500)["test"]["episodes"] == 49
