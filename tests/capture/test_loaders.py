"""Tensors, metadata and drop-ins in real DataLoaders."""

import numpy as np
import pytest
import torch
from PIL import Image
from support.clips import number_in
from support.loader_items import Everything, pixels
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import neat_bridge as nb

TO_FLOAT = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
USUAL = v2.Compose([v2.Resize(24), v2.CenterCrop(24), *TO_FLOAT])
PRE = nb.Preprocess(nb.Letterbox(320), threads=2)


def everything():
    shared = nb.Tensor.from_numpy(np.zeros(4, np.int32)).share_memory()
    return Everything(PRE, nb.transforms.from_torchvision(USUAL), shared)


@pytest.mark.parametrize(("start", "count"), [(None, 0), ("fork", 2), ("spawn", 1)])
def test_workers_give_the_values_and_metadata_of_the_main_process(start, count):
    # Running it here first starts the kernels' thread pool, which a fork must survive.
    expected = [PRE(nb.Tensor.from_cv_mat(pixels(number))) for number in range(4)]
    dataset = everything()
    workers = {"multiprocessing_context": start, "timeout": 300} if start else {}
    batches = list(DataLoader(dataset, batch_size=2, num_workers=count, **workers))

    assert torch.equal(
        torch.cat([batch["x"] for batch in batches]), torch.stack([x.to_torch() for x in expected])
    )
    assert [meta for batch in batches for meta in batch["meta"]] == [x.meta for x in expected]
    images, metas = batches[1]["pair"]
    torch.testing.assert_close(images[1], USUAL(Image.fromarray(pixels(3))), check_dtype=True)
    assert [meta.original_height for meta in metas] == [42, 43]
    assert batches[0]["x"].is_shared() == bool(start)
    # Each worker wrote through its own handle on this memory.
    assert dataset.shared.to_numpy().tolist() == [1, 2, 3, 4]


def test_a_shared_tensor_comes_back_from_a_worker_as_the_same_memory():
    frame = nb.Tensor.from_cv_mat(pixels(0)).share_memory()
    with nb.trace() as log:
        (crop,) = DataLoader([frame.crop(10, 20, 30, 40)], batch_size=None, num_workers=1)
    crop.to_numpy()[0, 0] = (1, 2, 3)
    assert frame.to_numpy()[20, 10].tolist() == [1, 2, 3]
    assert (crop.fmt, log.bytes_copied) == (nb.PixelFormat.BGR, 0)


def test_unbatched_yuv_frames_keep_their_labels(clip):
    items = DataLoader(nb.VideoDataset([clip], backend="av", every=13), None, num_workers=1)
    frames = [item["frame"] for item in items]
    assert [(f.fmt.label, f.index, number_in(f.to_cv_mat())) for f in frames] == [
        ("i420", number, number) for number in (0, 13, 26, 39)
    ]


def test_batching_yuv_frames_names_the_remedy(clip):
    with pytest.raises(nb.ExchangeError, match="to_format"):
        list(DataLoader(nb.VideoDataset([clip], backend="av", every=20), batch_size=2))


def test_a_seeded_loader_gives_the_originals_random_crops():
    class Photos(list):
        def __getitem__(self, number):
            return self.transform(Image.fromarray(pixels(number)))

    def epoch(transform):
        photos = Photos(range(6))
        photos.transform = transform
        options = {"generator": torch.Generator().manual_seed(0), "multiprocessing_context": "fork"}
        return torch.cat(list(DataLoader(photos, 3, num_workers=2, **options)))

    usual = v2.Compose([v2.RandomResizedCrop(16), v2.RandomHorizontalFlip(), *TO_FLOAT])
    torch.testing.assert_close(epoch(nb.transforms.from_torchvision(usual)), epoch(usual))


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_pin_memory_keeps_the_batch_and_its_metadata():
    (plain,), (batch,) = (DataLoader(everything(), 4, pin_memory=pin) for pin in (False, True))
    assert torch.equal(batch["x"], plain["x"])
    assert batch["meta"] == plain["meta"]
    # Without a GPU the loader leaves this step out.
    assert torch.utils.data._utils.pin_memory.pin_memory(plain["meta"]) == plain["meta"]
    assert batch["x"].is_pinned() == torch.cuda.is_available()


@pytest.mark.cuda
def test_pin_memory_pins_an_unbatched_tensor():
    item = next(iter(DataLoader(everything(), batch_size=None, pin_memory=True)))
    assert item["x"].to_torch().is_pinned()
    assert item["x"].meta == item["meta"]
