"""Teach torch's `default_collate` about tensors and their metadata."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from neat_bridge._lazy import private, torch, when_imported
from neat_bridge.metadata.meta import PreprocessRuntimeMeta
from neat_bridge.metadata.parsing import as_instance
from neat_bridge.ops.stacking import stack
from neat_bridge.tensor import Tensor


def _collate_tensors(batch: Sequence[Tensor], *, collate_fn_map: Any = None) -> Any:
    items = [as_instance(item, Tensor, "An item of the batch")._placed for item in batch]
    # A worker's batch goes to the main process, so it is built in shared memory, as torch's is.
    in_worker = torch.utils.data.get_worker_info() is not None
    return stack(items, "default_collate", shared=in_worker).tensor(write=True)


def _collate_metas(batch: Sequence[Any], *, collate_fn_map: Any = None) -> list[Any]:
    return list(batch)


def register() -> None:
    """Register now, or when torch is imported: a torch tensor for Tensors, a list for metas."""
    watching = ExitStack()

    def add_handlers(_: object) -> None:
        handlers = private("torch.utils.data._utils.collate:default_collate_fn_map")
        if handlers is not None:
            handlers |= {Tensor: _collate_tensors, PreprocessRuntimeMeta: _collate_metas}
        watching.close()

    when_imported(watching, {"torch.utils.data._utils.collate": add_handlers})
