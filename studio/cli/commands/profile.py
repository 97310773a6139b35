from studio.cli.printing import print_table, printable
from studio.core.workflows.profile import ProfileOptions, profile

Arguments = ProfileOptions


def run(arguments: ProfileOptions) -> int:
    found = profile(arguments)

    def figures(seconds: float) -> list[str]:
        return [f"{seconds * 1000:.3f}", f"{seconds / (found.seconds or 1):.1%}"]

    slowest = sorted(found.nodes, key=lambda node: -node.seconds)
    nodes = [[printable(node.name, 70), printable(node.operator), *figures(node.seconds)] for node in slowest]
    print_table([*(["Nodes", "Kernel"] if arguments.device else ["Node", "Operator"]), "ms", "Share"], nodes)
    print()
    operators = [[printable(name), str(count), *figures(seconds)] for name, count, seconds in found.by_operator()]
    print_table(["Operator", "Count", "ms", "Share"], operators)
    print(f"\n{printable(found.sentence())}")
    return 0
