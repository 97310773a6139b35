"""Saves Hugging Face folders with transformers itself. Runs in a worker."""

import torch
import transformers


def save_bert(folder, feeds):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.BertConfig(vocab_size=50, id2label={0: "sad", 1: "glad"}, initializer_range=0.5, **sizes)
    made = transformers.BertForSequenceClassification(config).eval()
    made.save_pretrained(folder)
    return made(**{name: torch.from_numpy(x) for name, x in feeds.items()}).logits.detach().numpy()


def save_encoder(folder):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    transformers.BertModel(transformers.BertConfig(vocab_size=50, **sizes)).save_pretrained(folder)


def save_listener(folder, feeds, left_out):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    front = {"conv_dim": [4, 4], "conv_stride": [20, 20], "conv_kernel": [20, 20]}
    made = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**sizes, **front)).eval()
    made.save_pretrained(folder, state_dict={key: each for key, each in made.state_dict().items() if key != left_out})
    return made(torch.from_numpy(feeds["input_values"])).logits.detach().numpy()


def save_detector(folder):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.YolosConfig(
        **sizes, image_size=[32, 32], num_detection_tokens=5, id2label={0: "cat", 1: "dog"}
    )
    transformers.YolosForObjectDetection(config).save_pretrained(folder)
