"""Reads a CSV of dated prices, or says why it cannot. To see what is read: prices.py FILE [COLUMN]"""

import csv
import io
import re
import sys
from pathlib import Path
from typing import Any

try:
    import pandas as pd
except ImportError:
    raise ImportError("a price file needs pandas; run `pip install pandas`") from None

MAX_BYTES = 200_000_000
# Headings, in order of preference. yfinance heads its dates with "Price".
DATES = "date datetime timestamp tradedate opentime time day datum fecha data price"
PRICES = "adjclose adjustedclose close closelast closingprice closeprice last price schlusskurs schluss kurs"
# Spelled out, because pandas otherwise swaps day and month wherever that makes a date.
FORMS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%d %m %Y", "%d %m %y", "%m %d %Y", "%m %d %y")
SPELLINGS = {r"^(\d{4})(\d\d)(\d\d)$": r"\1 \2 \3", r"(?<=[A-Za-z]{3})[A-Za-z]*\W+|\W+": " "}
# A positive number with the decimal mark {0}, and perhaps another mark between thousands.
NUMBER = r"(?=[^e]*[1-9])(?:\d*|[1-9]\d?\d?(?:(?![{0}])[,.\s'\u2019]\d\d\d)+)(?:[{0}]\d+)?(?:e[+-]?\d\d?)?"
AS_WRITTEN: Any = {"dtype": object, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}


def plain(text: str) -> str:
    return re.sub(r"\(.*?\)|[^\w,;\t|]|_", "", text).casefold()


def refuse(cells: Any, why: str) -> None:
    """Names the first of these cells, if there are any."""
    if len(cells):
        raise ValueError(f"row {cells.index[0]} of the price file: `{cells.iloc[0]}` {why}")


def only_reading(cells: Any, readings: Any, example: str, argument: str) -> Any:
    """Of several ways to read a column, the one that fits every row. Two that fit and disagree are refused."""
    best = readings[readings.count().idxmax()]
    refuse(cells[best.isna()], f"is not {example}, or is unlike the other rows; correct or delete it")
    refuse(cells[readings.dropna(axis=1).ne(best, axis=0).any(axis=1)], f"is ambiguous; give --env-arg {argument}")
    return best


def find_header(lines: list[str], column: str | None) -> tuple[int, str, str]:
    """The first line that names a date and a price, and those two headings."""
    for index, line in enumerate(lines):
        names = re.split("[,;\t|]", plain(line))
        price = next((name for name in (plain(column) if column else PRICES).split() if name in names), None)
        date = next((name for name in DATES.split() if name in names and name != price), None)
        if date and price:
            return index, date, price
    raise ValueError("no row of the price file names a date and a price; add a header, or give --env-arg column=NAME")


def read_cells(path: str, column: str | None) -> tuple[Any, Any]:
    """The dates and prices as text, by their row's number."""
    lines = Path(path).read_text(encoding="utf-8-sig").split("\n")
    top, date, price = find_header(lines, column)
    sep = csv.Sniffer().sniff(lines[top], ",;\t|").delimiter
    text = io.StringIO("\n" * top + "\n".join(lines[top:]))
    cells = pd.read_csv(text, sep=sep, header=None, skiprows=top, **AS_WRITTEN).map(str.strip)
    cells.index += top + 1
    table = cells.iloc[1:].set_axis(cells.iloc[0].map(plain), axis=1).astype(object)
    if list(table).count(date) != 1 or list(table).count(price) != 1:
        raise ValueError(f"row {top + 1} of {path} needs just one {date} and one {price} column; keep one instrument")
    refuse(table[date][table[date].str.fullmatch(r"[\d./-]{8,}[\s,;|]+[\d.,$]+")], f"lacks the separator; add `{sep}`")

    is_note = table[date].str.fullmatch("(?i)ticker|total") | ~(table[date] + table[price]).str.contains(r"\d")
    is_missing = table[price].str.fullmatch(r"(?i)null|none|nan|#?n/?a|-*|\.")
    table = table[~is_note & ~is_missing]
    if table.empty:
        raise ValueError(f"{path} has no prices under {price}; fill them in, or give --env-arg column=NAME")
    headings = lines[top].rstrip(sep + ' "').count(sep) + 1
    has_extra = table.iloc[:, headings:].any(axis=1)
    refuse(table[date][has_extra], "has a cell without a heading; add one, or quote numbers with commas")
    return table[date], table[price]


def to_dates(cells: Any, day_first: bool | None) -> Any:
    parts = cells.str.extract(r"(.*?)(?:[T ,]+(\d\d?:.*))?$").fillna("")
    days = parts[0].replace(SPELLINGS, regex=True).str.strip().where(parts[0].str.contains(r"\d"))
    clock = pd.to_datetime("1970-01-01 " + parts[1], format="mixed", utc=True, errors="coerce").dt.tz_localize(None)
    ruled_out = {True: "%m %d", False: "%d %m", None: ""}[day_first]
    readings = pd.DataFrame(index=cells.index)
    for form in FORMS:
        if form[:5] != ruled_out:
            readings[form] = pd.to_datetime(days, format=form, errors="coerce") + (clock - pd.Timestamp(0))
    dates = only_reading(cells, readings, "a date such as 2024-01-31", "day_first=true or false")
    if dates.name == "%d %m %y" and day_first is None:
        refuse(cells, "may start with the year; give --env-arg day_first=true, or write it as 2024-01-31")
    if "%y" in dates.name:
        refuse(cells[dates.dt.year > pd.Timestamp.now().year + 1], "may be last century's; write the year in full")
    return dates


def to_prices(cells: Any, decimal: str | None) -> Any:
    bare = cells.str.lower().str.replace(r"[$€£¥]|^[a-z]{3}|[a-z]{3}$", "", regex=True).str.strip()
    readings = pd.DataFrame(index=cells.index)
    for mark in decimal or ".,":
        digits = bare[bare.str.fullmatch(NUMBER.format(mark))].str.replace(rf"[^\de+\-{mark}]", "", regex=True)
        readings[mark] = digits.str.replace(",", ".").astype(float)
    return only_reading(cells, readings, "a positive price", "decimal=. or decimal=,")


def read(path: str, column: str | None = None, day_first: bool | None = None, decimal: str | None = None) -> Any:
    """Pairs of a date and a price, oldest first. Rows without a price are left out."""
    if decimal not in (None, ".", ",") or day_first not in (None, True, False):
        raise ValueError("decimal must be . or , and day_first true or false")
    if Path(path).stat().st_size > MAX_BYTES:
        raise ValueError(
            f"{path} is over {MAX_BYTES // 1_000_000} MB; keep only the dates and prices of one instrument"
        )
    try:
        date_cells, price_cells = read_cells(path, column)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except pd.errors.ParserError as error:
        raise ValueError(f"{path}: {str(error).strip()}; head every column, and quote numbers with commas") from None
    dates = to_dates(date_cells, day_first)
    prices = to_prices(price_cells, decimal)
    by_date = prices.groupby(dates)
    refuse(date_cells[prices != by_date.transform("first")], "has two prices; keep one, or add times to the dates")
    growth = prices[dates.sort_values().index].pct_change() + 1
    refuse(price_cells[(growth > 500) | (growth < 1 / 500)], "is far from the price before it; check their commas")
    return list(by_date.first().items())


if __name__ == "__main__":
    sys.tracebacklimit = 0
    print(*(f"{date},{price}" for date, price in read(sys.argv[1], "".join(sys.argv[2:3]))), sep="\n")
