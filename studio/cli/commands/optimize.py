from pydantic import Field

from studio.cli.printing import exit_status, print_table, required_out
from studio.core.compare.options import MaxDropOptions
from studio.core.data import SampleOptions
from studio.core.formats.loading import load
from studio.core.jobs import StudioError
from studio.core.project.document import Document
from studio.core.workflows.apply import typed_step
from studio.core.workflows.model_stats import STATS_HEADINGS, stats_rows
from studio.core.workflows.optimize import optimize, rewrites_for
from studio.core.workflows.options import OnnxOut, SourceOptions


class Arguments(SampleOptions, MaxDropOptions, SourceOptions):
    out: OnnxOut = Field(
        None, title="Save as", description="The ONNX file to write. Without it, the rewrites that apply are listed."
    )
    step: list[str] = Field(
        [], title="Rewrites", description='A rewrite, as in "change-opset opset=11". If none is named, simplify.'
    )


def run(arguments: Arguments) -> int:
    document = Document(load(arguments.source, arguments))
    if not arguments.out and not arguments.step:
        found = rewrites_for(document.model).items()
        print_table(
            ("Step", "Matches", ""), [(kind.id, f"{len(places):,}", kind.title) for kind, places in found if places]
        )
        return 0
    out = required_out(arguments.out)
    result = optimize(
        document,
        [*map(typed_step, arguments.step or ["simplify"])],
        SampleOptions.from_options(arguments),
        arguments.max_drop,
    )
    if not result.comparison or not result.figures:
        raise StudioError("\n".join(result.dropped), "\nNothing was written.")
    print(*(version.change.summary for version in result.versions if version.change), *result.dropped, sep="\n")
    print_table(STATS_HEADINGS, stats_rows(result.figures))
    verdict = result.comparison.verdict
    print(f"{verdict.kind}: {verdict}")
    if verdict.kind != "different":
        result.commit(document)
        document.save(out)
        print(f"Wrote {out}")
    return exit_status(verdict)
