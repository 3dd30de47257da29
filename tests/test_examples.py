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


@pytest.mark.parametrize("name", ["warehouse", "autoscaling", "trading"])
def test_an_example_is_a_sound_environment(command, name):
    checked = command.json("check", EXAMPLES / name / "task.toml")
    assert checked["repeatable"] and [problem for problem in checked["problems"] if "no reward" not in problem] == []


@pytest.mark.parametrize(
    "saved",
    [
        b"Date,Close,Adj Close\n2024-01-12,1,999.5\n2024-01-13,null,null\n2024-01-15,1,1234.25\n2024-02-01,1,1200",
        b'Date,Close/Last\r\n02/01/2024,"$1,200.00"\r\n01/15/2024,"$1,234.25"\r\n01/12/2024,$999.50\r\n\r\nTotal,3\r\n',
        "Kurse für X\n\nDatum;Schlusskurs\n12.01.24;999,50 €\n15.01.24;1.234,25 €\n01.02.24;1.200 €\n".encode("cp1252"),
        "date\tprice (USD)\n12-Jan-2024\t999.5\n15-Jan-2024\t1 234.25\n1-Feb-2024\t1.2E+03\n".encode("utf-16"),
        b"\xef\xbb\xbfsep=;\n<DATE>;<TIME>;<CLOSE>\n20240112;00:00;999.5\n20240115;00:00;1234.25\n20240201;0:00;1200\n",
        b"Price,Close,High\nTicker,X,X\nDate,,\n24-01-12,999.5,1\n24-01-15,1234.25,1\n24-02-01,1200,1\n",
        b"timestamp,close\n1705017600000,999.5\n1705276800000,1234.25\n1706745600000,1200\n",
        b"Date,Close\n45303,999.5\n45306,1234.25\n45306,1234.25\n45323,1200\n",
        b"Date,Close\n2024-01-11T19:00:00-05:00,999.5\n2024-01-15 12:00 AM,1234.25\n2024-02-01T00:00:00Z,1200\n",
    ],
)
def test_prices_are_read_as_brokers_and_spreadsheets_save_them(prices, saved):
    Path("prices.csv").write_bytes(saved)
    assert prices.read("prices.csv") == ROWS


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        ("Date,Close\n01/02/2024,5\n02/02/2024,6", "line 2: `01/02/2024` may have the day, the month or the year"),
        ("Date,Close\n24-01-02,5\n24-01-03,6", "or the year first"),
        ("Date,Close,Volume\n2024-01-01,5,\n2024-01-02,6,\n2024-01-03,1,005.25,", "line 4 has more cells"),
        ("Date;Close\n2024-01-01;1.234\n2024-01-02;1.240", "may have decimals or thousands"),
        ("Date,Close\n2024-01-01,1,5", "line 2 has more cells"),
        ("Date,Close\n2024-01-01,5\n2024-01-02,-1", "line 3: `-1` is not a positive price"),
        ("Date,Close\n2024-01-01,5\n2024-01-32,6", "line 3: `2024-01-32` is not a date"),
        ("Date,Close\n2024-01-01,5\n2024-01-01,6", "2 different prices"),
        ("Date,Open\n2024-01-01,5", "--env-arg column=NAME"),
        ("PK\x03\x04", "save the sheet as CSV"),
    ],
)
def test_prices_that_could_be_misread_are_refused_with_the_cause(prices, saved, words):
    Path("prices.csv").write_text(saved)
    with pytest.raises(prices.PricesError, match=words):
        prices.read("prices.csv")


def test_a_random_walk_is_tested_once_on_each_stretch_and_shows_no_edge(command):
    result = rlsmith.fit(EXAMPLES / "trading/task.toml", trials=6, trial_steps=4000, algo="ppo", progress=False)
    assert result.test.episodes == 49 and result.test.ci_low <= 0 and result.warnings == []
    assert command.json("eval", result.run, "--episodes", 500)["test"]["episodes"] == 49
