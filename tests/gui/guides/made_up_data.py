"""Pictures of shapes, and tones, for the guides' models to learn from."""

import wave

import numpy as np
from PIL import Image, ImageDraw

SHAPES = ["circle", "square", "triangle"]
SIDE, RATE = 160, 16000


def picture(random, kinds):
    """One shape of each kind, with their boxes as YOLO has them."""
    ground = Image.fromarray(random.integers(170, 256, (3, 3, 3), "u1")).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    draw, boxes = ImageDraw.Draw(ground), []
    for kind, quarter in zip(kinds, random.permutation(4), strict=False):
        radius, colour = int(random.integers(16, 32)), tuple(random.integers(0, 170, 3).tolist())
        x, y = (SIDE // 2 * half + int(random.integers(radius, SIDE // 2 - radius)) for half in divmod(quarter, 2))
        corners = [x - radius, y - radius, x + radius, y + radius]
        if SHAPES[kind] == "triangle":
            draw.polygon([(x, corners[1]), (corners[0], corners[3]), (corners[2], corners[3])], colour)
        else:
            (draw.ellipse if SHAPES[kind] == "circle" else draw.rectangle)(corners, colour)
        boxes.append([int(kind), x / SIDE, y / SIDE, 2 * radius / SIDE, 2 * radius / SIDE])
    return ground, boxes


def scene(random):
    return picture(random, random.integers(len(SHAPES), size=random.integers(1, 4)))


def class_folders(folder):
    random = np.random.default_rng(1)
    for kind, name in enumerate(SHAPES):
        (folder / name).mkdir(parents=True)
        for number in range(40):
            picture(random, [kind])[0].save(folder / name / f"{number}.png")


def yolo_folder(folder):
    random = np.random.default_rng(1)
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    for number in range(240):
        image, boxes = scene(random)
        image.save(folder / "images" / f"{number}.png")
        (folder / "labels" / f"{number}.txt").write_text("".join(f"{' '.join(map(str, box))}\n" for box in boxes))
    (folder / "data.yaml").write_text(f"val: images\nnames: {SHAPES}\n")


def tone(random, is_high):
    pitch = random.uniform(200, 500) * (5 if is_high else 1)
    return random.uniform(0.1, 0.6) * np.sin(2 * np.pi * pitch * np.arange(RATE) / RATE) + random.normal(0, 0.02, RATE)


def recordings(folder):
    random = np.random.default_rng(1)
    for name in ("high", "low"):
        (folder / name).mkdir(parents=True)
        for number in range(50):
            with wave.open(str(folder / name / f"{number}.wav"), "wb") as file:
                file.setparams((1, 2, RATE, 0, "NONE", ""))
                file.writeframes((tone(random, name == "high") * 32767).astype("<i2").tobytes())
