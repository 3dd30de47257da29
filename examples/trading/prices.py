"""Reads a CSV of dated prices, or says why it cannot. To see what is read: prices.py FILE [COLUMN]"""

import csv
import io
import re
import sys
from pathlib import Path
from typing import Any

# Headings, in order of preference. yfinance heads its dates with "Price".
DATES = "date datetime timestamp tradedate opentime time day datum fecha data price"
PRICES = "adjclose adjustedclose close closelast closingprice closeprice last price schlusskurs schluss kurs"
# Spelled out, because pandas otherwise swaps day and month wherever that makes a date.
FORMS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%d %m %Y", "%d %m %y", "%m %d %Y", "%m %d %y")
SPELLINGS = {r"^(\d{4})(\d\d)(\d\d)$": r"\1 \2 \3", r"(?<=[A-Za-z]{3})[A-Za-z]*\W+|\W+": " "}
NUMBER = r"(?=[^e]*[1-9])(?:\d*|[1-9]\d?\d?(?:(?![{0}])[,.\s'\u2019]\d\d\d)+)(?:[{0}]\d+)?(?:e[+-]?\d\d?)?"
AS_WRITTEN: Any = {"dtype": object, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}


def plain(text: str) -> str:
    return re.sub(r"\(.*?\)|[^\w,;\t|]|_", "", text).casefold()


def refuse(cells: Any, why: str) -> None:
    if len(cells):
        raise ValueError(f"row {cells.index[0]} of the price file: `{cells.iloc[0]}` {why}")


def settle(cells: Any, readings: Any, example: str, argument: str) -> Any:
    best = readings[readings.count().idxmax()]
    refuse(cells[best.isna()], f"is not {example}, or is unlike the other rows; correct or delete it")
    refuse(cells[readings.dropna(axis=1).ne(best, axis=0).any(axis=1)], f"is ambiguous; give --env-arg {argument}")
    return best


def read(path: str, column: str | None = None, day_first: bool | None = None, decimal: str | None = None) -> Any:
    """Pairs of a date and a price, oldest first. Rows without a price are left out."""
    if decimal not in (None, ".", ",") or day_first not in (None, True, False):
        raise ValueError("decimal must be . or , and day_first true or false")
    try:
        import pandas as pd  # Only here, so that synthetic prices do not need it.

        lines = Path(path).read_text(encoding="utf-8-sig").split("\n")
        for top, header in enumerate(lines):
            names = re.split("[,;\t|]", plain(header))
            price = next((name for name in (plain(column) if column else PRICES).split() if name in names), None)
            date = next((name for name in DATES.split() if name in names and name != price), None)
            if date and price:
                sep = csv.Sniffer().sniff(header, ",;\t|").delimiter
                text = io.StringIO("\n" * top + "\n".join(lines[top:]))
                cells = pd.read_csv(text, sep=sep, header=None, skiprows=top, **AS_WRITTEN).map(str.strip)
                break
        else:
            raise ValueError(f"no row of {path} names a date and a price; add a header, or give --env-arg column=NAME")
    except ImportError:
        raise ImportError("a price file needs pandas; run `pip install pandas`") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except pd.errors.ParserError as error:
        raise ValueError(f"{path}: {str(error).strip()}; head every column, and quote numbers with commas") from None
    cells.index += top + 1
    table = cells.iloc[1:].set_axis(cells.iloc[0].map(plain), axis=1).astype(object)
    if list(table).count(date) != 1 or list(table).count(price) != 1:
        raise ValueError(f"row {top + 1} of {path} needs just one {date} and one {price} column; keep one instrument")
    is_note = table[date].str.fullmatch("(?i)ticker|total") | ~(table[date] + table[price]).str.contains(r"\d")
    refuse(table[date][table[date].str.fullmatch(r"[\d./-]{8,}[\s,;|]+[\d.,$]+")], f"lacks the separator; add `{sep}`")
    table = table[~is_note & ~table[price].str.fullmatch(r"(?i)null|none|nan|#?n/?a|-*|\.")]
    if table.empty:
        raise ValueError(f"{path} has no prices under {price}; fill them in, or give --env-arg column=NAME")
    unheaded = table.iloc[:, header.rstrip(sep + ' "').count(sep) + 1 :]
    refuse(table[date][unheaded.any(axis=1)], "has a cell without a heading; add one, or quote numbers with commas")
    parts = table[date].str.extract(r"(.*?)(?:[T ,]+(\d\d?:.*))?$").fillna("")
    days = parts[0].replace(SPELLINGS, regex=True).str.strip().where(parts[0].str.contains(r"\d"))
    clock = pd.to_datetime("1970-01-01 " + parts[1], format="mixed", utc=True, errors="coerce").dt.tz_localize(None)
    forms = [form for form in FORMS if form[:5] != {True: "%m %d", False: "%d %m", None: ""}[day_first]]
    dates = {form: pd.to_datetime(days, format=form, errors="coerce") + (clock - pd.Timestamp(0)) for form in forms}
    when = settle(table[date], pd.DataFrame(dates), "a date such as 2024-01-31", "day_first=true or false")
    if when.name == "%d %m %y" and day_first is None:
        refuse(table[date], "may start with the year; give --env-arg day_first=true, or write it as 2024-01-31")
    if "%y" in when.name:
        refuse(table[date][when.dt.year > pd.Timestamp.now().year + 1], "may be last century's; write the year in full")
    bare = table[price].str.lower().str.replace(r"[$€£¥]|^[a-z]{3}|[a-z]{3}$", "", regex=True).str.strip()
    numbers = pd.DataFrame(index=table.index)
    for mark in decimal or ".,":
        digits = bare[bare.str.fullmatch(NUMBER.format(mark))].str.replace(rf"[^\de+\-{mark}]", "", regex=True)
        numbers[mark] = digits.str.replace(",", ".").astype(float)
    close = settle(table[price], numbers, "a positive price", "decimal=. or decimal=,")
    by_date = close.groupby(when)
    refuse(table[date][close != by_date.transform("first")], "has two prices; keep one, or add times to the dates")
    growth = close[when.sort_values().index].pct_change() + 1
    refuse(table[price][(growth > 500) | (growth < 1 / 500)], "is far from the price before it; check their commas")
    return list(by_date.first().items())


if __name__ == "__main__":
    sys.tracebacklimit = 0
    print(*(f"{date},{price}" for date, price in read(sys.argv[1], "".join(sys.argv[2:3]))), sep="\n")
