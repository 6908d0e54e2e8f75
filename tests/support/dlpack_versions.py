"""What the installed NumPy and torch can do with DLPack."""

import inspect

import numpy as np
import torch

# Version 1.0 brought the read-only flag, `copy=` and `device=`, and in torch float8 too.
NUMPY_1_0 = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
TORCH_1_0 = "max_version" in inspect.signature(torch.Tensor.__dlpack__).parameters
