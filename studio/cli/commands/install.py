import sys
from typing import Annotated, Literal

from pydantic import Field

from studio.core.jobs.extras import EXTRAS, InstallOptions
from studio.core.jobs.options import Positional


class Arguments(InstallOptions):
    extra: Annotated[Literal["tensorflow", "transformers", "ultralytics"], Positional()] = Field(
        title="Extra", description="The optional part to install, into your own folder."
    )


def run(arguments: Arguments) -> int:
    extra = EXTRAS[arguments.extra]
    if not extra.is_installed():
        if extra.licence_notice:
            print(f"{extra.title} is needed to {extra.purpose}. {extra.licence_notice}", flush=True)
            if sys.stdin and sys.stdin.isatty() and input("Install it? [y/N] ").strip().lower() not in ("y", "yes"):
                print("Nothing was installed.")
                return 1
        print(f"Installing {extra.title}: {extra.size_text}.", flush=True)
        extra.install(arguments.wheels, arguments.proxy)
    print(f"{extra.title} is installed.")
    return 0
