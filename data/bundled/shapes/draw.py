"""Draw the scenes and write their questions.

The committed files are the benchmark: another Pillow may encode other bytes, which the cached
replies would not match.
"""

import json
import random
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageDraw

SCENES = 100
COLOURS = {
    "red": "#d62728",
    "green": "#2ca02c",
    "blue": "#1f4fd8",
    "yellow": "#f2d000",
    "purple": "#8e30b8",
}
CORNERS = {"circle": 60, "square": 4, "triangle": 3}
NUMBERS = {2: "two", 3: "three", 4: "four", 5: "five"}
Thing = tuple[str, str]  # colour, shape


def draw(things: list[Thing], chance: random.Random) -> Image.Image:
    image = Image.new("RGB", (256, 256), "white")
    for (colour, shape), cell in zip(things, chance.sample(range(9), len(things)), strict=True):
        x, y = (48 + 80 * place + chance.randint(-6, 6) for place in divmod(cell, 3))
        circle = (x, y, chance.randint(24, 33))
        ImageDraw.Draw(image).regular_polygon(circle, CORNERS[shape], fill=COLOURS[colour])
    return image


def ask(things: list[Thing], chance: random.Random) -> Iterator[tuple[str, str, bool]]:
    """A question of each category, as likely to be answered yes as no."""
    colours, shapes = ({thing[part] for thing in things} for part in (0, 1))
    present = chance.random() < 0.5 or colours == set(COLOURS)
    colour = chance.choice(sorted(colours if present else set(COLOURS) - colours))
    yield "colour", f"Is there anything {colour} in the image?", present

    # A wrong pair is made of a colour and a shape that are both there, where one can be.
    absent = sorted({(c, s) for c in colours for s in shapes} - set(things))
    absent = absent or sorted({(c, s) for c in colours for s in CORNERS} - set(things))
    thing = chance.choice(things if chance.random() < 0.5 or not absent else absent)
    yield "pair", f"Is there a {' '.join(thing)} in the image?", thing in things

    others = [number for number in NUMBERS if number != len(things)]
    number = len(things) if chance.random() < 0.5 else chance.choice(others)
    yield (
        "count",
        f"Are there exactly {NUMBERS[number]} shapes in the image?",
        number == len(things),
    )


def main() -> None:
    folder, chance, lines = Path(__file__).parent, random.Random(0), []
    for scene in (f"{number:03d}" for number in range(SCENES)):
        count = chance.choice(list(NUMBERS))
        things = [
            (chance.choice(list(COLOURS)), chance.choice(list(CORNERS))) for _ in range(count)
        ]
        draw(things, chance).save(folder / "scenes" / f"{scene}.png", optimize=True)
        for category, question, truth in ask(things, chance):
            row = {
                "id": f"{scene}-{category}",
                "group": scene,
                "image": f"scenes/{scene}.png",
                "category": category,
                "question": question,
                "choices": ["yes", "no"],
                "answer": "yes" if truth else "no",
                "scene": [" ".join(thing) for thing in things],
            }
            lines.append(json.dumps(row) + "\n")
    (folder / "questions.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
