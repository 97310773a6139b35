from studio.core.workflows.render import RenderOptions

Arguments = RenderOptions


def run(arguments: RenderOptions) -> int:
    from studio.gui.canvas.export import render

    render(arguments)
    print(f"Wrote {arguments.out}")
    return 0
