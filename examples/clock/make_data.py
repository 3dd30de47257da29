"""Writes times.csv: times of day as people say them, each with its 24-hour form."""

import csv
import random
from pathlib import Path

HOURS = ["twelve", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven"]
PAST = {5: "five", 10: "ten", 15: "quarter", 20: "twenty", 25: "twenty-five", 30: "half"}
MINUTES = {**PAST, 5: "oh five", 15: "fifteen", 30: "thirty", 35: "thirty-five", 40: "forty", 45: "forty-five"}
MINUTES |= {50: "fifty", 55: "fifty-five"}


def ways_to_say(hour: int, minute: int) -> list[str]:
    part = "in the morning" if hour < 12 else "in the afternoon" if hour < 18 else "in the evening"
    half = "am" if hour < 12 else "pm"
    name = HOURS[hour % 12]
    if minute == 0:
        return [f"{name} o'clock {part}", f"{name} {half}"]
    relative = f"{PAST[minute]} past {name}" if minute <= 30 else f"{PAST[60 - minute]} to {HOURS[(hour + 1) % 12]}"
    return [f"{name} {MINUTES[minute]} {part}", f"{name} {MINUTES[minute]} {half}", f"{relative} {part}"]


def main() -> None:
    times = [(hour, minute) for hour in range(1, 23) for minute in range(0, 60, 5)]
    rows = [(words, f"{hour:02}:{minute:02}") for hour, minute in times for words in ways_to_say(hour, minute)]
    random.Random(0).shuffle(rows)
    with Path(__file__).with_name("times.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("prompt", "answer"), *rows])


if __name__ == "__main__":
    main()
