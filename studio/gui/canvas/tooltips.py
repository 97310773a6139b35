"""What the canvas says about the thing under the pointer."""

from html import escape

from studio.core.layout.tag_text import tag_facts
from studio.core.model.formatting import plural
from studio.core.model.operators import input_name, operator_summary
from studio.gui.canvas.analysis import Analysis
from studio.gui.canvas.hit_testing import Hit


def tooltip_for(hit: Hit, analysis: Analysis) -> str:
    node, value, tag = hit.node, hit.value, hit.tag if hit.kind == "tag" else None
    if hit.group is not None:
        title, lines = hit.group.title, [f"{plural(len(hit.group), 'node')}. Double-click to open or close."]
    elif tag is not None:
        title, lines = f"Quantized to {tag.label}", [f"{name}: {text}" for name, text in tag_facts(tag).items()]
        lines += ["The channels are rescaled, to share one range."] if tag.rescales else []
    elif value is not None:
        title, lines = value.name or "", [str(analysis.type_of(value))]
        if use := hit.use:
            lines.append(f"Input {use.idx + 1} ({input_name(*use)}) of {use.node.op_type}")
    elif hit.use:
        title, lines = input_name(*hit.use), ["Not connected"]
    elif node is not None:
        title, lines = node.name or node.op_type, [operator_summary(node.domain, node.op_type)]
    else:
        return ""
    subjects = tag.nodes if tag else [node if value is None else value]
    lines += [
        problem.message for problem in analysis.problems if problem.subject is not None and problem.subject in subjects
    ]
    return f"<b>{escape(title[:300])}</b>" + "".join(f"<br>{escape(line[:500])}" for line in lines[:6])
