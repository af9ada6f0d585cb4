"""fruitjet demo"""

from typing import Any

import click

from fruitjet.cli.serve import serve, source_and_options

_DEFAULTS = {"source": ["simulated:0"], "classes": ["ripe", "unripe"]}  # the model also finds stalks


@click.command("demo", context_settings={"default_map": _DEFAULTS})
@source_and_options("[SOURCE]...")
def command(**keywords: Any) -> None:
    """Serve the bundled strawberry model, with nothing to supply.

    SOURCE is any that serve takes. Without one, the demo drives along a simulated row.

    \b
    Example: fruitjet demo usb:0
    """
    from fruitjet.runtime.bundled import STRAWBERRY

    serve(STRAWBERRY, **keywords)
