"""Saves transformers' processors, and gives what they make of pictures and sounds. Runs in a worker."""

import json

import numpy as np
import transformers
from PIL import Image
from transformers import audio_utils


def process_images(folder, name, saved, is_complete, images):
    """`saved` is written as transformers completes it, or as it is, like the settings in an old folder."""
    processor = getattr(transformers, f"{name}ImageProcessorPil").from_dict(dict(saved))
    processor.save_pretrained(folder)
    if not is_complete:
        (folder / "preprocessor_config.json").write_text(json.dumps(saved))
    return [np.asarray(processor(images=Image.fromarray(image))["pixel_values"][0]) for image in images]


def extract_features(folder, name, settings, samples):
    extractor = getattr(transformers, f"{name}FeatureExtractor")(**settings)
    extractor.save_pretrained(folder)
    features = extractor(samples, sampling_rate=extractor.sampling_rate, return_tensors="np")
    return features[extractor.model_input_names[0]]


def librosa_log_mel(samples, rate, window, hop, bands):
    filters = audio_utils.mel_filter_bank(window // 2 + 1, bands, 0, rate / 2, rate, "slaney", "slaney")
    taper = audio_utils.window_function(window, "hann")
    return audio_utils.spectrogram(
        samples, taper, window, hop, power=2, pad_mode="constant", mel_filters=filters, log_mel="dB", db_range=80
    )
