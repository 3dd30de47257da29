"""Full-text search of a stock list, with SQLite's FTS5."""

import re
import sqlite3
from pathlib import Path

INDEX = sqlite3.connect(":memory:")
INDEX.execute("CREATE VIRTUAL TABLE stock USING fts5(line)")
with Path(__file__).with_name("stock.txt").open() as lines:
    INDEX.executemany("INSERT INTO stock VALUES (?)", ([line.strip()] for line in lines))


def search(query: str) -> str:
    """Finds the line of the stock list that best matches some words."""
    # In quotes, the model's words cannot act as the search's own operators.
    words = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query)) or '""'
    best = INDEX.execute("SELECT line FROM stock WHERE stock MATCH ? ORDER BY rank LIMIT 1", [words]).fetchone()
    return str(best[0]) if best else "Nothing was found."
