"""Draws pictures of red and blue discs, and writes the rows that ask how many are red."""

import argparse
import json
import random
from pathlib import Path

from PIL import Image, ImageDraw

SIDE, CELLS = 256, 4
PROMPT = "How many red circles are there? Reply with only the number."


def picture(red: int, blue: int, rng: random.Random) -> Image.Image:
    image, cell = Image.new("RGB", (SIDE, SIDE), "white"), SIDE // CELLS
    for place, colour in zip(rng.sample(range(CELLS**2), red + blue), ["red"] * red + ["blue"] * blue, strict=True):
        size = rng.randint(cell // 2, cell - 8)
        left, top = (cell * index + rng.randint(2, cell - size - 2) for index in divmod(place, CELLS))
        ImageDraw.Draw(image).ellipse((left, top, left + size, top + size), fill=colour)
    return image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=300)
    count, folder, rng = parser.parse_args().rows, Path(__file__).parent, random.Random(0)
    (folder / "images").mkdir(exist_ok=True)
    with open(folder / "rows.jsonl", "w", encoding="utf-8") as rows:
        for index in range(count):
            red, name = rng.randint(1, 7), f"images/{index}.png"
            picture(red, rng.randint(1, 7), rng).save(folder / name)
            print(json.dumps({"prompt": PROMPT, "image": name, "answer": str(red)}), file=rows)


if __name__ == "__main__":
    main()
