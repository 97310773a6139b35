"""What transformers' image processors and feature extractors do, told from the settings that they save."""

from pathlib import Path
from typing import Any

from studio.core.data import Preprocessing
from studio.core.data.audio.record import SoundFeatures
from studio.core.formats.pytorch.hints import finite_numbers, image_size, read_json

Settings = dict[str, Any]

_RESAMPLING = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}  # Pillow's numbers
_CONVNEXT_STRETCHES_FROM = 384
_LEVIT_CROP = 224 / 256

# The processors whose steps are known, with their defaults for what older folders do not save.
# `by_shorter_side` is ours: a size that is one number is that of the shorter side, and not of a square.
_CROPPING = {"by_shorter_side": True, "do_center_crop": True, "crop_size": 224, "resample": 3}
_DETECTING = {"by_shorter_side": True}
_FAMILIES: dict[str, Settings] = {
    **{name: {} for name in ("ViT", "Segformer", "Tipsv2")},
    **{name: {"resample": 3} for name in ("Beit", "Blip", "DPT", "OwlViT", "Pvt", "Siglip")},
    **dict.fromkeys(("Bit", "CLIP", "ChineseCLIP", "Levit"), _CROPPING),
    **dict.fromkeys(("MobileNetV1", "MobileNetV2"), _CROPPING | {"resample": 2}),
    **dict.fromkeys(("Detr", "ConditionalDetr", "DeformableDetr", "Yolos"), _DETECTING),
    "RTDetr": {"do_normalize": False},
    "DeiT": _CROPPING | {"by_shorter_side": False},
    "ConvNext": {"by_shorter_side": True, "resample": 3, "crop_pct": 0.875},
    "PoolFormer": _CROPPING | {"crop_pct": 0.9},
    "MobileViT": _CROPPING | {"crop_size": 256, "do_flip_channel_order": True},
    "EfficientNet": {"resample": 3, "include_top": True},
}
# For a folder that does not name its processor.
_FAMILY_OF_MODEL = {
    **{name.lower(): name for name in _FAMILIES},
    **dict.fromkeys(("swin", "swinv2", "vitmae", "vitmsn"), "ViT"),
    **dict.fromkeys(("resnet", "regnet", "cvt", "convnextv2"), "ConvNext"),
    "dinov2": "Bit",
}


def processor_settings(folder: Path, part: str) -> Settings:
    """Those of the "image_processor" or the "feature_extractor", which a processor of several parts saves together."""
    nested = read_json(folder / "processor_config.json").get(part)
    return nested if isinstance(nested, dict) else read_json(folder / "preprocessor_config.json")


def image_record(saved: Settings, model_type: str) -> tuple[Preprocessing, str]:
    """The record, and what it cannot express of the processor. It is a guess only if the scaling is in doubt."""
    if not saved:
        return Preprocessing(is_guess=True), "its folder has no preprocessor_config.json"
    named = str(saved.get("image_processor_type") or saved.get("feature_extractor_type") or "")
    family = named.partition("ImageProcessor")[0].removesuffix("FeatureExtractor")
    family = family or _FAMILY_OF_MODEL.get(model_type.replace("_", ""), "")
    settings = _FAMILIES.get(family, {}) | saved
    (resizing, unlike_resizing), (scaling, unlike_scaling) = _resizing(family, settings), _scaling(family, settings)
    unknown = "" if family in _FAMILIES else f"the steps of {named or 'its processor'} are not known here"
    doubt = unknown or unlike_scaling
    record = Preprocessing(**resizing, **scaling, is_guess=bool(doubt), resizing_is_nearest=bool(unlike_resizing))
    return record, doubt or unlike_resizing


def _resizing(family: str, settings: Settings) -> tuple[Settings, str]:
    size, is_by_shorter_side = _size(settings.get("size"), settings.get("by_shorter_side", False))
    cropped = _size(settings.get("crop_size"))[0] if settings.get("do_center_crop") else None
    method = _RESAMPLING.get(settings.get("resample", 2))
    fields: Settings = {"size": cropped or size, "interpolation": method or "bilinear"}
    if size is None or not settings.get("do_resize", True):
        return fields, "its processor does not bring pictures to one size"
    if family == "ConvNext" and size[0] >= _CONVNEXT_STRETCHES_FROM:
        is_by_shorter_side = False
    elif family == "ConvNext":
        cropped, size = size, _enlarged(size, settings["crop_pct"])
    elif family == "Levit" and is_by_shorter_side:
        size = _enlarged(size, _LEVIT_CROP)
    elif family == "PoolFormer" and settings["crop_pct"]:
        size, is_by_shorter_side = _enlarged(size, settings["crop_pct"]), size[0] == size[1]
    fields["size"] = cropped or fields["size"]
    if settings.get("keep_aspect_ratio") or (is_by_shorter_side and not cropped):
        return fields, "its processor gives each picture a size of its own, by its proportions"
    if _pads(settings, cropped or size) or (cropped and (cropped[0] > size[0] or cropped[1] > size[1])):
        return fields, "its processor pads pictures in a way of its own"
    if cropped and (is_by_shorter_side or cropped != size):
        fields |= {"crop": cropped[0] / size[0], "crop_after_stretch": not is_by_shorter_side, "crop_rounds_down": True}
        if cropped[0] * size[1] != cropped[1] * size[0]:
            return fields, "its processor crops the height and the width by different shares"
    return fields, "" if method else "its processor interpolates in a way of its own"


def _pads(settings: Settings, size: tuple[int, int]) -> bool:
    """Whether a picture of that size is padded, or rounded to another."""
    divisor = settings.get("size_divisor") if settings.get("do_pad") else None
    is_rounded = any(side % (step or 1) for side in size for step in (divisor, settings.get("ensure_multiple_of")))
    return is_rounded or bool(settings.get("do_pad") and _size(settings.get("pad_size"))[0] not in (None, size))


def _enlarged(size: tuple[int, int], share: float) -> tuple[int, int]:
    return int(size[0] / share), int(size[1] / share)


def _size(value: Any, is_by_shorter_side: bool = False) -> tuple[tuple[int, int] | None, bool]:
    """The height and width, and whether they only say how long the shorter side becomes."""
    if not isinstance(value, dict):
        return image_size(value), is_by_shorter_side and isinstance(value, int)
    if value.get("height"):
        return image_size([value["height"], value.get("width")]), False
    return image_size(value.get("shortest_edge") or [value.get("max_height"), value.get("max_width")]), True


def _scaling(family: str, settings: Settings) -> tuple[Settings, str]:
    is_rescaled = settings.get("do_rescale", True)
    scale = 1 / settings.get("rescale_factor", 1 / 255) if is_rescaled else 1
    is_normalized = settings.get("do_normalize", True) and family != "MobileViT"
    mean, std = (finite_numbers(settings.get(key)) for key in ("image_mean", "image_std"))
    is_missing = is_normalized and not (mean and std and min(std) > 0)
    second = std if family == "EfficientNet" and settings["include_top"] else ()  # which divides once more
    mean, std = (mean, std) if is_normalized and not is_missing else ((0,), (1,) * (len(second) or 1))
    offset = 1 if family == "EfficientNet" and is_rescaled and settings.get("rescale_offset") else 0
    fields = {
        "mean": tuple(round((value + offset) * scale, 4) for value in mean),
        "std": tuple(round(value * (second[at] if second else 1) * scale, 4) for at, value in enumerate(std)),
        "channel_order": "BGR" if settings.get("do_flip_channel_order") else "RGB",
    }
    return fields, "its processor's settings give no mean or deviation" if is_missing else ""


def sound_record(saved: Settings, model_type: str) -> SoundFeatures | None:
    """None for a feature extractor whose steps are not known."""
    named = saved.get("feature_extractor_type") or ("Wav2Vec2" if saved and model_type == "wav2vec2" else "")
    rate, is_normalized = saved.get("sampling_rate", 16000), saved.get("do_normalize", True)
    match str(named).removesuffix("FeatureExtractor"):
        case "Wav2Vec2":
            return SoundFeatures(kind="normalized-waveform" if is_normalized else "waveform", rate=rate)
        case "Whisper":
            return SoundFeatures(
                kind="whisper",
                rate=rate,
                length=saved.get("chunk_length", 30) * rate,
                window_length=saved.get("n_fft", 400),
                hop_length=saved.get("hop_length", 160),
                bands=saved.get("feature_size", 80),
                high_hz=8000,
            )
        case "AST" if "mean" in saved and "std" in saved:
            mean, std = (saved["mean"], 2 * saved["std"]) if is_normalized else (0, 1)
            return SoundFeatures(kind="fbank", rate=rate, bands=saved.get("num_mel_bins", 128), mean=mean, std=std)
    return None
