"""Which elements ONNX's Resize reads, for the formats that must spell it out."""

import numpy as np

COORDINATE_MODES = ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn")


def source_coordinates(placement: str, old: int, new: int, scale: float) -> np.ndarray:
    """Where in the input each element of the output lies, along one axis."""
    places = np.arange(new)
    if placement == "align_corners" or (placement == "pytorch_half_pixel" and new == 1):
        found = places * (old - 1) / max(new - 1, 1)
    elif placement == "asymmetric":
        found = places / scale
    else:
        found = (places + 0.5) / scale - 0.5 * (placement != "tf_half_pixel_for_nn")
    return np.asarray(found.clip(0, old - 1))


def nearest_indices(places: np.ndarray, rounding: str) -> np.ndarray:
    places = places.round(6)  # so that one meant to lie between two elements does
    rounded = {
        "floor": np.floor(places),
        "ceil": np.ceil(places),
        "round_prefer_ceil": np.floor(places + 0.5),
        "round_prefer_floor": np.ceil(places - 0.5),
    }
    return np.asarray(rounded[rounding], int)
