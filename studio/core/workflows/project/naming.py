"""Class names that the user gave in one variant hold for its relatives that were made without any."""

from studio.core.data import read_class_names
from studio.core.project.variants import STEPS, Variant
from studio.core.steps.edit.task import SetTask
from studio.core.workflows.project.making import Maker


def names_given_elsewhere(maker: Maker, variant: Variant) -> list[str]:
    """The newest of its source's tree; none if its own steps name the classes.

    While a new checkpoint's tree is being made, they are those of the tree that it replaces.
    """
    contents = maker.project.contents
    lineage = contents.lineage(variant)
    if any(_names_set_by(maker, each) for each in lineage):
        return []
    for root in filter(None, (lineage[0], contents.get(lineage[0].replaces))):
        tree = {each.id for each, _ in contents.walk(root)}
        for relative in (each for each in reversed(contents.variants) if each.id in tree and not each.error):
            if names := _names_set_by(maker, relative):
                return names
    return []


def _names_set_by(maker: Maker, variant: Variant) -> list[str]:
    entries = variant.options.get("steps", ()) if variant.workflow == STEPS else ()
    if not any(isinstance(entry, dict) and entry.get("step") == SetTask.id for entry in entries):
        return []
    for step in reversed(maker.steps_of(variant)):
        if isinstance(step, SetTask) and (step.labels or step.class_names):
            return read_class_names(step.labels) if step.labels else list(step.class_names or ())
    return []
