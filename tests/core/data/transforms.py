"""torchvision's and timm's own transforms. Runs in a worker."""

import numpy as np
import timm.data
from PIL import Image
from torchvision import transforms


def centre_crops(library, images, crop, method):
    if library == "timm":
        steps = timm.data.create_transform(224, crop_pct=crop, interpolation=method).transforms[:2]
    else:
        steps = [transforms.Resize(round(224 / crop), transforms.InterpolationMode(method)), transforms.CenterCrop(224)]
    return [np.asarray(transforms.Compose(steps)(Image.fromarray(image))) for image in images]
