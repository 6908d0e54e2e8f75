"""Drop-ins for the preprocessing of torchvision, timm, Hugging Face and YOLO.

Each function returns a `DropIn`: a callable that gives the original's values in fewer passes.
"""

from neat_bridge.transforms.dropin import (
    DropIn,
    from_huggingface,
    from_timm,
    from_torchvision,
    yolo,
)

__all__ = ["DropIn", "from_huggingface", "from_timm", "from_torchvision", "yolo"]
