"""Diffusion on aspect buckets, with latents that are made once and joined to the captions.

    python diffusion_buckets.py photos/ latents/

The samples have a picture and a `txt`. The encoder and the model are toys, to be swapped for your own.
"""

import argparse
from pathlib import Path

import tarfeed
import torch

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("photos")
parser.add_argument("latents", type=Path, help="a folder for the latents, which are made if it is missing")
parser.add_argument("--side", type=int, default=512, help="the side of the square bucket")
parser.add_argument("--steps", type=int, default=60)
args = parser.parse_args()

photos = tarfeed.open(args.photos)
sizes = [(args.side * height // 8, args.side * width // 8) for height, width in [(6, 10), (8, 8), (10, 6)]]
buckets = tarfeed.AspectBuckets(sizes)

if not args.latents.exists():
    image = tarfeed.Image(size="bucket", dtype="float32", mean=0.5, std=0.5)
    encoder = torch.nn.AvgPool2d(8)
    with tarfeed.ShardWriter(args.latents / "%06d.tar") as writer:
        for batch in tarfeed.Loader(photos, {"image": image}, batch_size=32, buckets=buckets, format="torch"):
            for key, latent in zip(batch["__key__"], encoder(batch["image"]).half(), strict=True):
                writer.write({"__key__": key, "latent.npy": latent})

# No picture is read from here on: their sizes are in the cache, and no spec names them.
loader = tarfeed.Loader(
    photos.join(tarfeed.open(args.latents)),
    (tarfeed.Array("latent.npy"), tarfeed.Text("txt", default="")),
    batch_size=8,
    buckets=buckets,
    shuffle=True,
    steps=args.steps,
    device="auto",
    format="torch",
)

torch.manual_seed(0)
model = torch.nn.Conv2d(3, 3, 3, padding=1).to("cuda" if torch.cuda.is_available() else "cpu")
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)

for step, (latents, captions) in enumerate(loader):
    noise = torch.randn_like(latents, dtype=torch.float32)
    loss = torch.nn.functional.mse_loss(model(0.6 * latents + 0.8 * noise), noise)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.3f} on {list(latents.shape)}, such as {captions[0]!r}")
