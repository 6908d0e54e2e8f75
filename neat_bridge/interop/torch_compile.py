"""Keep `torch.compile` out of this package: a call into it is one graph break."""

from __future__ import annotations

import pkgutil
import sys
from contextlib import ExitStack

from neat_bridge._lazy import private, when_imported


def register() -> None:
    """Tell torch's compiler now, or when it is imported.

    The public `torch.compiler.disable` would need torch at import, and a wrapper on every method.
    """
    watching = ExitStack()

    def skip_package(_: object) -> None:
        if skip := private("torch._dynamo.trace_rules:add"):
            # The audit's hooks sit inside the user's calls, which must still compile whole.
            for module in pkgutil.iter_modules(sys.modules["neat_bridge"].__path__):
                if module.name != "auditing":
                    skip(f"neat_bridge.{module.name}")
        watching.close()

    when_imported(watching, {"torch._dynamo": skip_package})
