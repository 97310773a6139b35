"""Records in a model what its Hugging Face folder says: its task, class names, preprocessing and sound features."""

import re
from pathlib import Path
from typing import Any

import onnx_ir as ir

from studio.core.data import class_names_of, preprocessing_of, set_class_names, set_preprocessing
from studio.core.data.audio.record import set_sound_features, sound_features_in
from studio.core.data.task_spec import TaskKind, TaskSpec, set_task, stored_task
from studio.core.formats.pytorch import hub
from studio.core.formats.pytorch.hints import read_json
from studio.core.formats.pytorch.hub_processors import processor_settings, sound_record
from studio.core.jobs import StudioError

_EVIDENCE = "its config.json"
_MAX_CLASSES = 1_000_000
# By how the name of transformers' class ends.
_HEADS: dict[str, TaskKind] = {
    r"For(Image|Sequence|Audio|Video)Classification(WithTeacher)?": "classification",
    r"ForObjectDetection": "detection",
    r"ForSemanticSegmentation": "semantic-segmentation",
    r"For(Causal|Masked)LM|LMHeadModel": "next-token",
    r"ForCTC": "transcription",
    r"ForImageSuperResolution": "image-to-image",
    r"For(Token|AudioFrame)Classification|ForQuestionAnswering|ForMultipleChoice": "numbers",
}
_SOFTMAX_DETECTORS = [f"{family}ForObjectDetection" for family in ("Detr", "Yolos", "TableTransformer")]
_POOLINGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "first"}


def record_folder(model: ir.Model, folder: Path, answer: str | None) -> list[str]:
    """Add what the model does not yet record, and return notes. `answer` is the output of its head, if it has that."""
    config = read_json(folder / hub.CONFIG)
    try:
        if stored_task(model) is None:
            _record_task(model, folder, config, answer)
        return [*_record_preprocessing(model, folder), *_record_sound(model, folder, config)]
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise StudioError(
            f"The settings in {folder.name} hold a value of the wrong kind ({error}).", "Download them again."
        ) from error


def _record_task(model: ir.Model, folder: Path, config: dict[str, Any], answer: str | None) -> None:
    name = hub.class_name(folder)
    kind = next((kind for ending, kind in _HEADS.items() if re.search(f"({ending})$", name)), None)
    output = next((value for value in model.graph.outputs if value.name == answer), None)
    if kind is None or output is None:
        set_task(model, _sentence_embedding(model, folder))
        return
    problem = config.get("problem_type")
    is_prompted = kind == "detection" and any(value.name == "input_ids" for value in model.graph.inputs)
    spec = TaskSpec(
        kind="numbers" if problem == "regression" or is_prompted else kind,
        evidence=_EVIDENCE,
        output=answer,
        activation="softmax" if name in _SOFTMAX_DETECTORS else None,
        multi_label=kind == "classification" and problem == "multi_label_classification",
        masked=name.endswith("MaskedLM"),
        blank=config.get("pad_token_id") if kind == "transcription" else None,
        channels_last=False if kind == "semantic-segmentation" else None,
        output_range=(0, 1) if kind == "image-to-image" else None,
    )
    set_task(model, spec)
    count = output.shape[1 if kind == "semantic-segmentation" else -1] if output.shape else None
    if kind == "transcription":
        set_class_names(model, _numbered(_alphabet(folder), count) or class_names_of(model))
    elif kind not in ("next-token", "image-to-image") and not class_names_of(model):
        set_class_names(model, _numbered(config.get("id2label"), count, may_lack_last=kind == "detection"))


def _sentence_embedding(model: ir.Model, folder: Path) -> TaskSpec | None:
    names = [value.name for value in model.graph.outputs]
    if "sentence_embedding" in names:
        return TaskSpec(kind="embedding", evidence="its modules.json", output="sentence_embedding")
    modes = [key for key, is_on in read_json(folder / "1_Pooling" / hub.CONFIG).items() if "_mode_" in key and is_on]
    if len(modes) == 1 and modes[0] in _POOLINGS:
        return TaskSpec(kind="embedding", evidence="its modules.json", output=names[0], pooling=_POOLINGS[modes[0]])
    return None


def _alphabet(folder: Path) -> dict[Any, str]:
    tokens = read_json(folder / "vocab.json") | read_json(folder / "added_tokens.json")
    return {number: token for token, number in tokens.items() if isinstance(number, int)}


def _numbered(by_number: Any, count: object, may_lack_last: bool = False) -> list[str]:
    """A name for each of `count` classes. Numbers may have gaps, and a detector's last class may be "nothing"."""
    names = {int(number): str(name) for number, name in by_number.items()} if isinstance(by_number, dict) else {}
    if not names or not isinstance(count, int) or count > _MAX_CLASSES:
        return []
    length = count - 1 if may_lack_last and max(names) < count - 1 else count
    return [names.get(number, f"class {number}") for number in range(length)]


def _record_preprocessing(model: ir.Model, folder: Path) -> list[str]:
    record, reason = hub.image_preprocessing(folder)
    if record and preprocessing_of(model) is None:
        set_preprocessing(model, record)
    used = preprocessing_of(model)
    if not (reason and used and (used.is_guess or used.resizing_is_nearest)):
        return []
    if not used.is_guess:
        return [f"Its pictures are not resized exactly as in training, as {reason}."]
    return [
        f"How its pictures are prepared cannot be recorded exactly, as {reason}. The nearest is kept as a guess: "
        f"{used.sentence()}. Set the Pixel scaling (--scaling) to confirm or correct it."
    ]


def _record_sound(model: ir.Model, folder: Path, config: dict[str, Any]) -> list[str]:
    saved = processor_settings(folder, "feature_extractor")
    if "sampling_rate" not in saved or sound_features_in(model.metadata_props):
        return []
    if features := sound_record(saved, str(config.get("model_type"))):
        set_sound_features(model, features)
        return [f"Sounds are prepared as: {features.sentence()}."]
    return [
        f"The steps of {saved.get('feature_extractor_type', 'its feature extractor')} are not known here, so the "
        "model does not record how a sound is prepared. Give its features as a .npy file."
    ]
