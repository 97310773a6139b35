"""Untrained models for the guides. It runs in the PyTorch worker."""

import torch
import transformers


class Encoder(torch.nn.Module):
    def __init__(self, layers):
        super().__init__()
        config = transformers.BertConfig(num_hidden_layers=layers, attn_implementation="eager")
        self.bert = transformers.BertModel(config, add_pooling_layer=False)

    def forward(self, ids, mask):
        return self.bert(input_ids=ids, attention_mask=mask)[0]


def bert(path, layers):
    example = torch.ones(1, 128, dtype=torch.int64), torch.arange(128)[None].lt(100).long()
    names = {"input_names": ["input_ids", "attention_mask"], "output_names": ["hidden"]}
    torch.onnx.export(Encoder(layers).eval(), example, path, opset_version=17, dynamo=False, **names)
