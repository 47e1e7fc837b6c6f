"""Draw washers and nuts on a belt, with their boxes as YOLO labels, to try a detector on."""

import argparse
import random
from pathlib import Path

from PIL import Image, ImageDraw

WIDTH, HEIGHT, PLACE = 320, 240, 80
NAMES = ("washer", "nut")


def draw(rng: random.Random) -> tuple[Image.Image, list[str]]:
    """A picture, and a line of YOLO's for each part in it."""
    image = Image.new("RGB", (WIDTH, HEIGHT), belt := (30, rng.randint(50, 90), 60))
    pen, lines = ImageDraw.Draw(image), []
    for x in range(rng.randrange(40), WIDTH, 40):
        pen.line((x, 0, x, HEIGHT), (20, 40, 40), 3)
    places = [(x, y) for x in range(0, WIDTH, PLACE) for y in range(0, HEIGHT, PLACE)]
    for left, top in rng.sample(places, rng.randint(0, 7)):
        label, radius, shine = rng.randrange(2), rng.randint(18, 28), rng.randint(170, 240)
        x, y = (corner + rng.randint(radius, PLACE - radius) for corner in (left, top))
        colour = (shine, shine, shine) if label == 0 else (shine, shine - 40, 60)
        pen.regular_polygon((x, y, radius), (48, 6)[label], rng.randrange(60), colour)
        pen.circle((x, y), radius // 2, belt)
        lines.append(
            f"{label} {x / WIDTH} {y / HEIGHT} {2 * radius / WIDTH} {2 * radius / HEIGHT}\n"
        )
    return image, lines


def write(folder: Path, counts: tuple[int, int, int] = (120, 30, 30)) -> None:
    rng = random.Random(0)
    for part, count in zip(("train", "valid", "test"), counts, strict=True):
        for kind in ("images", "labels"):
            (folder / part / kind).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            image, lines = draw(rng)
            image.save(folder / part / f"images/{number}.png")
            (folder / part / f"labels/{number}.txt").write_text("".join(lines))
    (folder / "data.yaml").write_text(f"names: [{', '.join(NAMES)}]\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    write(parser.parse_args().folder)
