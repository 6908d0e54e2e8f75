"""torchvision pipelines, and timm's, which are made of the same kind of steps."""
