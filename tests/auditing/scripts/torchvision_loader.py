"""Evaluate a classifier over a DataLoader with the usual ImageNet transform."""

import sys

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

transform = transforms.Compose(
    [
        transforms.Resize(256),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)


class Photos(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        image = Image.open(sys.argv[2])
        image = image.convert("RGB")
        return transform(image)


model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 16, 16), torch.nn.Flatten()).eval()
with torch.inference_mode():
    for batch in DataLoader(Photos(), batch_size=2):
        batch = batch.contiguous()
        scores = model(batch)
