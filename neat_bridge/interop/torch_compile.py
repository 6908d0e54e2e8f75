"""Keep `torch.compile` out of this package: a call into it is one graph break."""

from __future__ import annotations

from contextlib import ExitStack

from neat_bridge._lazy import private, when_imported


def register() -> None:
    """Tell torch's compiler now, or when it is imported.

    The public `torch.compiler.disable` would need torch at import, and a wrapper on every method.
    """
    watching = ExitStack()

    def skip_package(_: object) -> None:
        if skip := private("torch._dynamo.trace_rules:add"):
            skip("neat_bridge")
        watching.close()

    when_imported(watching, {"torch._dynamo": skip_package})
