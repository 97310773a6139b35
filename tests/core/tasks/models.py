"""Tiny models whose answers are known, and labelled pictures for them."""

import numpy as np
from PIL import Image

from studio.core.data import Preprocessing, set_class_names, set_preprocessing
from studio.core.model import save_model
from tests.support import parse_model

COLOURS = {"red": (200, 60, 60), "green": (60, 200, 60), "blue": (60, 60, 200)}
GREYS = {"dark": (40,) * 3, "grey": (128,) * 3, "light": (215,) * 3}


def nearest_colour(colours=COLOURS, record=Preprocessing(), names=True, trained_with=Preprocessing()):  # noqa: B008
    """Classifies a picture by the colour that its mean is nearest to."""
    centres = (np.array(list(colours.values())) - trained_with.mean) / trained_with.std
    centres = centres[:, ::-1] if trained_with.channel_order == "BGR" else centres
    sharpness = 20 / centres.var(0).sum()
    model = parse_model(
        f"""g (float[1,3,8,8] x) => (float[1,{len(colours)}] logits) {{
            pooled = GlobalAveragePool(x)
            flat = Flatten(pooled)
            logits = Gemm<transB=1>(flat, w, b)
        }}""",
        w=np.float32(2 * sharpness * centres),
        b=np.float32(-sharpness * np.square(centres).sum(1)),
    )
    set_preprocessing(model, record)
    set_class_names(model, list(colours) if names else [])
    return model


def saved(model, path):
    return save_model(model, path)[0]


def picture(path, colour, size=(12, 10)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, tuple(map(int, colour))).save(path)
    return path


def class_folders(folder, colours=COLOURS, each=4):
    noise = np.random.default_rng(0)
    for name, colour in colours.items():
        for number in range(each):
            picture(folder / name / f"{number}.png", colour + noise.integers(-8, 9, 3))
    return folder
