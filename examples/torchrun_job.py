"""Run a model over every frame of many videos, on as many processes and machines as there are.

    torchrun --nproc-per-node 2 examples/torchrun_job.py results/ videos/*.mp4

Each rank writes results/rank-N.csv, with a line for each frame. It needs PyAV.
"""

import csv
import sys
from pathlib import Path

import torch
from torch import distributed
from torch.utils.data import DataLoader

import neat_bridge as nb


def model(batch):
    """Score each frame by its brightness. Put your own model here."""
    return batch.mean(dim=(1, 2, 3))


@torch.inference_mode()
def score(results, videos):
    """Write this rank's scores, and return how many frames it saw."""
    pre = nb.Preprocess(nb.Stretch(224))
    frames = nb.VideoDataset(videos, pre, backend="av", on_error="skip")
    count = 0
    results.mkdir(parents=True, exist_ok=True)
    with open(results / f"rank-{distributed.get_rank()}.csv", "w", newline="") as file:
        for batch in DataLoader(frames, batch_size=16, num_workers=2):
            names = [videos[number] for number in batch["video"]]
            scores = model(batch["frame"]).tolist()
            csv.writer(file).writerows(zip(names, batch["index"].tolist(), scores, strict=True))
            count += len(scores)
    return count


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    distributed.init_process_group("gloo")
    total = torch.tensor(score(Path(sys.argv[1]), sys.argv[2:]))
    distributed.all_reduce(total)
    if distributed.get_rank() == 0:
        print(f"{total.item()} frames on {distributed.get_world_size()} ranks")
    distributed.destroy_process_group()
