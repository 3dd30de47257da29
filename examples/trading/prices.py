"""Reads a CSV of dated prices as spreadsheets and brokers save it, or says why it cannot.

Run it on a file to see what is read: prices.py FILE [COLUMN]
"""

import codecs
import csv
import io
import itertools
import re
import sys
from collections import Counter
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from pathlib import Path

MAX_BYTES = 200 << 20
MAX_LINES_ABOVE_HEADER = 50
# In order of preference, without case, spaces and signs.
PRICE_HEADINGS = (
    "adjclose",
    "adjustedclose",
    "close",
    "closelast",
    "closingprice",
    "closeprice",
    "last",
    "price",
    "schlusskurs",
    "schluss",
    "kurs",
    "clôture",
    "dernier",
    "cierre",
    "último",
)
DATE_HEADINGS = ("date", "datetime", "timestamp", "tradedate", "opentime", "time", "day", "datum", "fecha", "data")
NO_VALUE = {"", "null", "nan", "na", "n/a", "#n/a", "none", "-", "--", "."}
DATE_FORMS = {
    "year first": ("%Y %m %d", "%Y%m%d"),
    "short year first": ("%y %m %d",),
    "with the month's name": ("%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y", "%d %b %y"),
    "day first": ("%d %m %Y", "%d %m %y"),
    "month first": ("%m %d %Y", "%m %d %y"),
}
CLOCK = re.compile(r"[T ,]+(\d{1,2}):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([AP]M)? ?(?:Z|UTC|([+-]\d\d):?(\d\d))?$", re.I)

Column = list[tuple[int, str]]


class PricesError(ValueError):
    pass


def decode(data: bytes) -> str:
    if data.startswith((b"PK", b"\xd0\xcf")):
        raise PricesError("it is a workbook or an archive; save the sheet as CSV")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def plain(heading: str) -> str:
    return "".join(filter(str.isalnum, re.sub(r"\(.*\)", "", heading))).casefold()


def columns(text: str, wanted: str | None) -> tuple[Column, Column]:
    """The dates and prices, each cell with its line. The header is the first row, by any separator, that has both."""
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        for header in itertools.islice(reader, MAX_LINES_ABOVE_HEADER):
            headings = [plain(heading) for heading in header]
            date_heading = next((heading for heading in DATE_HEADINGS if heading in headings), None)
            price_heading = next(
                (heading for heading in ([plain(wanted)] if wanted else PRICE_HEADINGS) if heading in headings), None
            )
            if date_heading is None and headings[:1] == ["price"] and price_heading not in (None, "price"):
                # yfinance puts three rows above its columns, and names the dates only in the last.
                date_heading = "price"
            if date_heading is None or price_heading is None:
                continue
            if headings.count(price_heading) > 1:
                raise PricesError(
                    f"line {reader.line_num} has several columns named {price_heading}; keep one instrument"
                )
            date_at, price_at = headings.index(date_heading), headings.index(price_heading)
            time_at = headings.index("time") if date_heading != "time" and "time" in headings else None
            rows = [(reader.line_num, row) for row in reader]
            usual_width = max(Counter(len(row) for _, row in rows if any(row)).most_common(1) or [(0, 0)])[0]
            named_width = max(at for at, heading in enumerate(header) if heading.strip()) + 1
            dates, prices = [], []
            for line, row in rows:
                cells = [cell.strip().lstrip("='").strip('"') for cell in row] + [""] * len(header)
                if any(cells[named_width:]) or (any(cells) and len(row) > max(usual_width, len(header))):
                    raise PricesError(f"line {line} has more cells than the header; put numbers with commas in quotes")
                # Notes, totals and repeated headers have no digit where the date should be.
                if re.search(r"\d", cells[date_at]) and cells[price_at].casefold() not in NO_VALUE:
                    dates.append((line, cells[date_at] + ("" if time_at is None else f" {cells[time_at]}")))
                    prices.append((line, cells[price_at]))
            return dates, prices
    price = f"`{wanted}`" if wanted else "a price such as Close"
    raise PricesError(f"no header names both a date and {price}; add one, or name the price with --env-arg column=NAME")


def read_prices(cells: Column, decimal: str | None) -> list[float]:
    """The decimal mark is the one with which every cell is a well-formed number."""
    bare = [(line, re.sub(r"[\s'’$€£¥]|^[A-Z]{3}|[A-Z]{3}$", "", cell)) for line, cell in cells]  # noqa: RUF001
    readings, misfits = [], []
    for mark in decimal or ".,":
        group = "," if mark == "." else "."
        form = re.compile(
            rf"\+?(\d*|[1-9]\d{{0,2}}(\{group}\d{{2,3}})*\{group}\d{{3}})(\{mark}\d*)?(?<=[\d{mark}])([eE][+-]?\d{{1,2}})?"
        )
        bad = [(line, cell) for line, cell in bare if not (form.fullmatch(cell) and re.match(r"[+.,]*\d", cell))]
        misfits.append(bad)
        if not bad:
            readings.append([float(cell.replace(group, "").replace(mark, ".")) for _, cell in bare])
    if not readings:
        line, cell = min(misfits, key=len)[0]
        raise PricesError(f"line {line}: `{cell}` is not a positive price like the others; correct it")
    if readings[0] != readings[-1]:
        raise PricesError(
            f"line {cells[0][0]}: `{cells[0][1]}` may have decimals or thousands; give --env-arg decimal=. or decimal=,"
        )
    if 0 in readings[0]:
        raise PricesError(f"line {cells[readings[0].index(0)][0]}: the price is 0; correct it, or leave the cell empty")
    return readings[0]


def calendar_date(form: str) -> Callable[[str], datetime]:
    def read(cell: str) -> datetime:
        since_midnight = timedelta()
        if clock := CLOCK.search(cell):
            hour, minute, second, half, zone_hours, zone_minutes = clock.groups()
            hour = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
            since_midnight = timedelta(hours=hour, minutes=int(minute), seconds=float(second or 0))
            if zone_hours:
                since_midnight -= timedelta(hours=int(zone_hours), minutes=int(zone_hours[0] + zone_minutes))
            cell = cell[: clock.start()]
        day = re.sub(r"[-/., ]+", " ", cell).strip()
        if form == "%Y%m%d" and len(day) != 8:
            raise ValueError(cell)
        date = datetime.strptime(day, form) + since_midnight
        # Two digits mean the latest such year that is not still to come.
        return date.replace(year=date.year - 100) if "%y" in form and date.year > datetime.now().year + 1 else date

    return read


def counted_date(cell: str) -> datetime:
    """A spreadsheet's count of days, or Unix time in seconds or milliseconds."""
    count = float(cell)
    if 1e4 < count < 1e5:
        return datetime(1899, 12, 30) + timedelta(days=count)
    if not 1e8 < count < 1e13:
        raise ValueError(cell)
    return datetime.fromtimestamp(count / (1000 if count > 1e11 else 1), timezone.utc).replace(tzinfo=None)


def read_dates(cells: Column, day_first: bool | None) -> list[datetime]:
    """The one form that every cell has. Day and month must be told apart by some date, or by the caller."""
    forms = {kind: [calendar_date(form) for form in own] for kind, own in DATE_FORMS.items()} | {
        "counted": [counted_date]
    }
    if day_first is not None:
        del forms["month first" if day_first else "day first"], forms["short year first"]
    readings, furthest = {}, 0
    for kind, readers in forms.items():
        for read in readers:
            dates: list[datetime] = []
            try:
                for _, cell in cells:
                    dates.append(read(cell))
                readings[kind] = dates
            except (ValueError, OverflowError):
                furthest = max(furthest, len(dates))
    if not readings:
        raise PricesError(
            f"line {cells[furthest][0]}: `{cells[furthest][1]}` is not a date like the others; write it as 2024-01-31"
        )
    # Files run forwards or backwards in time, which rules out most wrong readings.
    in_order = [dates for dates in readings.values() if sorted(dates) in (dates, dates[::-1])]
    first, *others = in_order or readings.values()
    if any(other != first for other in others):
        line, cell = cells[0]
        raise PricesError(
            f"line {line}: `{cell}` may have the day, the month or the year first; give --env-arg day_first=true or "
            "false, or write it as 2024-01-31"
        )
    return first


def read(
    path: str, column: str | None = None, day_first: bool | None = None, decimal: str | None = None
) -> list[tuple[datetime, float]]:
    """Dates and prices, oldest first. Rows without a price are left out."""
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise PricesError("it is over the limit of 200 MB; keep fewer rows")
        if decimal not in (None, ".", ",") or day_first not in (None, True, False):
            raise PricesError("decimal must be . or , and day_first true or false")
        date_cells, price_cells = columns(decode(Path(path).read_bytes()), column)
        if not date_cells:
            raise PricesError("there are no prices below its header")
        rows = sorted(set(zip(read_dates(date_cells, day_first), read_prices(price_cells, decimal), strict=True)))
        date, count = Counter(date for date, _ in rows).most_common(1)[0]
        if count > 1:
            raise PricesError(f"{date} has {count} different prices; keep one instrument, with one row for each time")
    except (PricesError, OSError, csv.Error) as error:
        raise PricesError(f"{path}: {error}") from None
    return rows


if __name__ == "__main__":
    try:
        print(*(f"{date},{price}" for date, price in read(sys.argv[1], column=(sys.argv[2:] or [""])[0])), sep="\n")
    except PricesError as error:
        sys.exit(str(error))
