"""Made-up photos."""

import io
import random

from PIL import Image, ImageDraw


def scene(seed=1, size=(1200, 900)):
    dice, image = random.Random(seed), Image.new("RGB", size, "beige")
    for _ in range(25):
        x, y, reach = dice.random() * size[0], dice.random() * size[1], dice.random() * size[0] / 5
        colour = tuple(dice.randrange(256) for _ in range(3))
        ImageDraw.Draw(image).ellipse((x - reach, y - reach, x + reach, y + reach), fill=colour)
    return image


def saved(image, kind="JPEG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def photo(seed=1, size=(1200, 900), kind="JPEG", **options):
    return saved(scene(seed, size), kind, **options)
