"""Estimates each layer's error on SlimAI by our own quantization, where the vendor's emulator is missing."""

from pathlib import Path

from studio.core.backends.library.backend import quantize
from studio.core.backends.library.build_input import BuildInput
from studio.core.backends.library.options import LibraryOptions
from studio.core.compare import Comparison, Verdict, check
from studio.core.model import copy_model
from studio.core.runtime import OnnxEngine
from studio.core.runtime.ort.layers import STAND_IN_KEY

ESTIMATE = "This is an estimate by Model Studio's own quantization. SlimAI's, which only sdnn_build has, may lose more."


def estimate(source: BuildInput, options: LibraryOptions, listing: Path, max_drop: float) -> tuple[Verdict, Comparison]:
    model = copy_model(source.model)
    quantize(model, options, "qualcomm")  # the rules of another NPU that computes everything in integers
    del model.metadata_props[STAND_IN_KEY]
    comparison = check(
        lambda: OnnxEngine(source.model, source.title),
        lambda: OnnxEngine(model, "the quantized model"),
        "loses precision",
        options.sample_options(),
        every_layer=True,
        max_drop=max_drop,
    )
    rows = [(row.stats.cosine, row.relative, row.operator, row.label) for row in comparison.layers if row.stats]
    lines = [f"# {ESTIMATE}", "# cosine\trelative error\toperator\tlayer"]
    lines += [f"{cosine:.6f}\t{error:.4%}\t{operator}\t{layer!r}" for cosine, error, operator, layer in rows]
    listing.write_text("\n".join(lines) + "\n", encoding="utf-8")
    worst = [f"The least similar layer is {layer} (cosine {cosine:.4f})." for cosine, *_, layer in sorted(rows)[:1]]
    return Verdict(comparison.verdict.kind, " ".join([str(comparison.verdict), *worst, ESTIMATE])), comparison
