"""What a Hugging Face folder says is recorded as transformers itself acts on it, or not as a fact."""

import json

import numpy as np
import onnx_ir as ir
import pytest
import soundfile
from PIL import Image

from studio.core.data import PreprocessingOptions, class_names_of, find_image_input, preprocessing_of
from studio.core.data.audio.inputs import sound_input
from studio.core.data.audio.record import SoundFeatures, sound_features_in
from studio.core.data.candidates import is_unknown_in
from studio.core.data.task_spec import stored_task
from studio.core.formats.companions import record_companions
from studio.core.formats.pytorch import hub
from studio.core.jobs import call_in_worker
from studio.core.model import TensorSpec
from tests.core.formats.pytorch.test_conversion import needs_transformers

MAKERS = "tests.core.formats.pytorch.processor_makers"
_NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8))
IMAGES = [np.asarray(_NOISE.resize(size, Image.Resampling.BICUBIC)) for size in ((403, 300), (190, 333))]
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
SOUND = (np.sin(np.arange(12000) ** 2 / 9000) / 3 + np.random.default_rng(0).normal(0.02, 0.02, 12000)).astype("f4")

AS_BY_DEFAULT = (
    *(
        "ViT",
        "DeiT",
        "Beit",
        "Bit",
        "Blip",
        "CLIP",
        "ChineseCLIP",
        "ConvNext",
        "DPT",
        "EfficientNet",
        "Levit",
        "OwlViT",
    ),
    *("MobileNetV1", "MobileNetV2", "PoolFormer", "Pvt", "RTDetr", "Segformer", "Siglip"),
)
AS_SAVED_TODAY = [
    *((name, {}) for name in AS_BY_DEFAULT),
    ("ConvNext", {"size": {"shortest_edge": 224}}),
    ("MobileViT", {"size": {"shortest_edge": 288}}),
    ("Bit", {"size": {"shortest_edge": 256}, "resample": 1}),
    ("Beit", {"size": {"height": 256, "width": 256}, "do_center_crop": True}),
    ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, "include_top": False, "resample": 0}),
    ("EfficientNet", {"do_center_crop": True, "do_normalize": False, "image_std": [0.4, 0.5, 0.6]}),
    ("PoolFormer", {"size": {"height": 224, "width": 224}}),
    ("ViT", {"size": {"height": 96, "width": 160}, "do_rescale": False, "do_normalize": False}),
    ("Detr", {"size": {"height": 320, "width": 480}}),
    ("Yolos", {"size": {"height": 320, "width": 480}}),
]
AS_SAVED_ONCE = [
    ("vit", "ViT", {"size": 224, **HALVES}),
    ("swin", "ViT", {"size": 224, "resample": 3, **HALVES}),
    ("resnet", "ConvNext", {"size": 224, "feature_extractor_type": "ConvNextFeatureExtractor", **HALVES}),
    ("clip", "CLIP", {"size": 224, "crop_size": 224, "feature_extractor_type": "CLIPFeatureExtractor", **HALVES}),
    ("deit", "DeiT", {"size": 256, "crop_size": 224, **HALVES}),
    ("levit", "Levit", {"size": 224, **HALVES}),
    ("poolformer", "PoolFormer", {"size": 224, **HALVES}),
    ("mobilevit", "MobileViT", {"size": 288, "crop_size": 256, "resample": 2}),
    ("dinov2", "Bit", {"size": {"shortest_edge": 256}, **HALVES}),
]


def export(folder, config, inputs, outputs, **files):
    """A model with those inputs and outputs, with what the files in its folder say, and the notes on that."""
    for name, content in {"config": {"model_type": "any", **config}, **files}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    ends = [
        [ir.val(name, ir.DataType.INT64 if "ids" in name else ir.DataType.FLOAT, shape) for name, shape in side.items()]
        for side in (inputs, outputs)
    ]
    model = ir.Model(ir.Graph(*ends, nodes=[]), ir_version=9)
    return model, record_companions(model, folder / "onnx" / "model.onnx")


@needs_transformers
@pytest.mark.parametrize(
    ("model_type", "name", "saved"), [*(("", *case) for case in AS_SAVED_TODAY), *AS_SAVED_ONCE], ids=str
)
def test_pictures_are_prepared_as_by_the_processor(tmp_path, model_type, name, saved):
    wanted = call_in_worker("Transformers", f"{MAKERS}:process_images", tmp_path, name, saved, not model_type, IMAGES)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type, "num_channels": 3}))
    record = hub.preprocessing(tmp_path)
    form = find_image_input(hub.default_inputs(tmp_path), record)
    assert not record.is_guess
    for image, expected in zip(IMAGES, wanted, strict=True):
        got = form.feed_of(Image.fromarray(image), *form.fixed_sizes)[0]
        levels = np.abs(got - expected) * np.reshape(record.std, (-1, 1, 1))
        assert levels.max() < 0.01


@needs_transformers
@pytest.mark.parametrize(
    ("name", "saved", "words"),
    [
        ("Detr", {"size": {"shortest_edge": 64, "longest_edge": 99}}, "a size of its own"),
        ("Yolos", {"size": {"shortest_edge": 64, "longest_edge": 99}}, "a size of its own"),
        ("DPT", {"keep_aspect_ratio": True}, "a size of its own"),
        ("DPT", {"ensure_multiple_of": 14}, "pads pictures"),
        ("MobileViT", {}, "pads pictures"),
        ("ViT", {"do_resize": False}, "to one size"),
        ("ViT", {"resample": 5}, "interpolates"),
        ("Swin2SR", {}, "are not known"),
        ("Donut", {"size": {"height": 64, "width": 48}}, "are not known"),
    ],
)
def test_what_the_record_cannot_express_is_said_and_is_no_fact(tmp_path, name, saved, words):
    call_in_worker("Transformers", f"{MAKERS}:process_images", tmp_path, name, saved, True, [])
    model, notes = export(tmp_path, {}, {"pixel_values": [1, 3, 64, 64]}, {"logits": [1, 3]})
    record = preprocessing_of(model)
    assert words in notes[0] and record.is_guess == (words == "are not known")
    assert record.is_guess or "the nearest to its own resizing" in record.sentence()


def test_a_known_scaling_is_not_asked_for_where_only_the_resizing_is_approximated(tmp_path):
    processor = {"image_processor_type": "DetrImageProcessor", "size": {"shortest_edge": 64}, **HALVES}
    model, _ = export(tmp_path, {}, {"pixel_values": [1, 3, 64, 64]}, {"logits": [1, 3]}, preprocessor_config=processor)
    assert not is_unknown_in(model) and preprocessing_of(model).mean == (127.5,) * 3
    assert "nearest" not in PreprocessingOptions(letterbox="centre").merged_over(preprocessing_of(model)).sentence()


def test_a_processor_of_several_parts_and_none_at_all(tmp_path):
    ends = {"pixel_values": [1, 3, 64, 64]}, {"logits": [1, 3]}
    model, notes = export(tmp_path, {"image_size": 64}, *ends)
    assert preprocessing_of(model).is_guess and "no preprocessor_config.json" in notes[0]
    part = {"image_processor_type": "SiglipImageProcessorFast", "size": {"height": 64, "width": 64}, **HALVES}
    model, notes = export(tmp_path, {}, *ends, processor_config={"image_processor": part})
    assert preprocessing_of(model).std == (127.5,) * 3 and not notes
    model, notes = export(tmp_path, {}, *ends, processor_config={"image_processor": part | {"rescale_factor": "x"}})
    assert preprocessing_of(model) is None and "passed over" in notes[0]


@needs_transformers
@pytest.mark.parametrize(
    ("name", "settings", "shape"),
    [
        ("Wav2Vec2", {}, [1, "samples"]),
        ("Wav2Vec2", {"do_normalize": False, "sampling_rate": 8000}, ["batch", "samples"]),
        ("Whisper", {}, [1, 80, 3000]),
        ("Whisper", {"feature_size": 128, "chunk_length": 2}, ["batch", "bands", "frames"]),
        ("AST", {"num_mel_bins": 64}, [1, 1024, 64]),
        ("AST", {"num_mel_bins": 40, "max_length": 40, "do_normalize": False}, [1, 40, 40]),
    ],
)
def test_sounds_are_prepared_as_by_the_feature_extractor(tmp_path, name, settings, shape):
    expected = call_in_worker("Transformers", f"{MAKERS}:extract_features", tmp_path, name, settings, SOUND)
    model, _ = export(tmp_path, {}, {"input_values": shape}, {"logits": [1, 3]})
    record = sound_features_in(model.metadata_props)
    soundfile.write(tmp_path / "a.wav", SOUND, record.rate, "FLOAT")
    got = sound_input([TensorSpec("x", tuple(shape))], record).feeds(tmp_path / "a.wav")["x"]
    np.testing.assert_allclose(got, expected, atol=2e-4)


@needs_transformers
def test_the_general_log_mel_spectrogram(tmp_path):
    expected = call_in_worker("Transformers", f"{MAKERS}:librosa_log_mel", SOUND, 22050, 1024, 256, 64)
    soundfile.write(tmp_path / "a.wav", SOUND, 22050, "FLOAT")
    record = SoundFeatures(kind="log-mel", rate=22050, window_length=1024, hop_length=256)
    got = sound_input([TensorSpec("x", (1, 1, 64, "time"))], record).feeds(tmp_path / "a.wav")["x"]
    np.testing.assert_allclose(got[0, 0], expected, atol=1e-3)


def test_an_unknown_feature_extractor_is_not_recorded(tmp_path):
    saved = {"feature_extractor_type": "ClapFeatureExtractor", "sampling_rate": 48000}
    model, notes = export(tmp_path, {}, {"input_features": [1, 9, 64]}, {"y": [1, 3]}, preprocessor_config=saved)
    assert sound_features_in(model.metadata_props) is None and "ClapFeatureExtractor are not known" in notes[0]


@pytest.mark.parametrize(
    ("head", "config", "expected"),
    [
        ("BertForSequenceClassification", {}, {"kind": "classification", "multi_label": False}),
        ("BertForSequenceClassification", {"problem_type": "multi_label_classification"}, {"multi_label": True}),
        ("BertForSequenceClassification", {"problem_type": "regression"}, {"kind": "numbers"}),
        ("BertForTokenClassification", {}, {"kind": "numbers"}),
        ("RobertaForMaskedLM", {}, {"kind": "next-token", "masked": True}),
        ("GPT2LMHeadModel", {}, {"kind": "next-token", "masked": False}),
        ("SegformerForSemanticSegmentation", {}, {"kind": "semantic-segmentation"}),
        ("OwlViTForObjectDetection", {}, {"kind": "numbers"}),
        ("HubertForCTC", {"pad_token_id": 2}, {"kind": "transcription", "blank": 2}),
    ],
)
def test_the_task_is_that_of_the_head(tmp_path, head, config, expected):
    model, _ = export(tmp_path, {"architectures": [head], **config}, {"input_ids": [1, 4]}, {"logits": [1, 3]})
    assert expected.items() <= dict(stored_task(model)).items()


def test_an_export_without_the_head_has_only_its_pooling(tmp_path):
    ends = {"architectures": ["BertForMaskedLM"]}, {"input_ids": [1, 4]}, {"last_hidden_state": [1, 4, 8]}
    assert stored_task(export(tmp_path, *ends)[0]) is None
    (tmp_path / "1_Pooling").mkdir()
    task = stored_task(export(tmp_path, *ends, **{"1_Pooling/config": {"pooling_mode_cls_token": True}})[0])
    assert (task.kind, task.pooling) == ("embedding", "first")


def test_class_names_keep_their_numbers(tmp_path):
    config = {"architectures": ["DetrForObjectDetection"], "id2label": {"3": "car", "1": "person"}}
    model, _ = export(tmp_path, config, {"pixel_values": [1, 3, 8, 8]}, {"logits": [1, 9, 5]})
    assert (
        class_names_of(model) == ["class 0", "person", "class 2", "car"] and stored_task(model).activation == "softmax"
    )
    ends = {"input_values": [1, 999]}, {"logits": [1, "frames", 3]}
    model, _ = export(tmp_path, {"architectures": ["Wav2Vec2ForCTC"]}, *ends, vocab={"A": 2, "<pad>": 0, "|": 1})
    assert class_names_of(model) == ["<pad>", "|", "A"]
