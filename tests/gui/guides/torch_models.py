"""Text models for the guides. It runs in the PyTorch worker."""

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


def sentiment(folder):
    """A Hugging Face folder of a small BERT that has learnt a few words."""
    torch.manual_seed(0)
    good, bad, other = ["good", "fine", "great"], ["bad", "dull", "poor"], ["a", "film", "the", "was", "what", "very"]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *bad, *good, *other]
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=100, id2label={0: "negative", 1: "positive"}, **sizes)
    network = transformers.BertForSequenceClassification(config)
    optimizer = torch.optim.Adam(network.parameters(), 0.003)
    with torch.enable_grad():
        for _ in range(150):
            labels, ids = torch.randint(2, (32,)), torch.randint(11, len(words), (32, 7))
            ids[:, 0], ids[:, -1] = 2, 3
            ids[torch.arange(32), torch.randint(1, 6, (32,))] = 5 + 3 * labels + torch.randint(3, (32,))
            optimizer.zero_grad()
            network(input_ids=ids, labels=labels).loss.backward()
            optimizer.step()
    network.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(words))
