"""Draws architectures from the index at random, saves each with random weights, recognises it and converts it.

python -m tests.benchmarks.bench_pytorch_architectures [COUNT [SEED]]
"""

import random
import sys
import time
from collections import Counter

from studio.core import ConvertOptions, StudioError, convert
from studio.core.formats.pytorch.architecture_index import architectures
from studio.core.formats.pytorch.checkpoint import open_checkpoint
from studio.core.formats.pytorch.hints import Hints
from studio.core.formats.pytorch.options import argument_texts
from studio.core.formats.pytorch.select_architecture import recognise_architecture
from studio.core.jobs import call_in_worker, scratch_folder


def save(path, name, arguments):
    """Runs in the PyTorch worker. Weights that start at zero are filled, so that every layer counts."""
    import torch

    from studio.core.formats.pytorch.worker.libraries import create
    from studio.core.formats.pytorch.worker.scripts import literal

    torch.manual_seed(0)
    network = create(name, {key: literal(text) for key, text in arguments.items()})
    for weight in network.parameters():
        if weight.abs().max() < 1e-4:
            weight.data.normal_(0, 0.05)
    norms = [layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for layer in norms:
        layer.weight.data.uniform_(0.3, 0.6)
        layer.bias.data.uniform_(0.3, 0.9)
        layer.momentum = 1.0
    if norms:
        size = next(entry.preprocessing.size for entry in architectures() if entry.name == name)
        with torch.no_grad():
            network.train()(torch.randn(4, 3, *size) * 0.5 + torch.randn(4, 3, 1, 1))
    torch.save({"state_dict": {f"module.{key}": value for key, value in network.state_dict().items()}}, path)


def outcome_of(entry):
    with scratch_folder() as folder:
        path = folder / "model.pth"
        call_in_worker(
            "PyTorch", "tests.benchmarks.bench_pytorch_architectures:save", path, entry.name, entry.arguments
        )
        start = time.perf_counter()
        found = recognise_architecture(open_checkpoint(path).sets[0], Hints()).candidates
        took = f"recognised in {time.perf_counter() - start:.2f} s, among {len(found)}"
        if not any(entry in (one.architecture, *one.aliases) for one in found):
            return "not recognised", took
        chosen = {"arch": entry.name, "arch_arguments": argument_texts(entry.arguments)} if len(found) > 1 else {}
        try:
            verdict = convert(ConvertOptions(source=path, **chosen)).verdict
        except StudioError as error:
            return "refused", f"{took}; {error}"
        return verdict.kind, f"{took}; {verdict}"


def main(count=30, seed=0):
    counts = Counter()
    for entry in random.Random(int(seed)).sample(sorted(architectures(), key=lambda entry: entry.label), int(count)):
        kind, detail = outcome_of(entry)
        counts[kind] += 1
        print(f"{kind:10} {entry.label}: {detail}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
