"""Fine-tunes Whisper on batches of like duration, and then transcribes one of them.

    python whisper_buckets.py 'speech-*.tar' --model openai/whisper-tiny

Each sample has a sound of up to 30 seconds, and its words as `txt`. Whisper pads all sound to 30 seconds, so here the
buckets spare the decoder its padding. With a model such as wav2vec 2.0 they spare the encoder's too.
"""

import argparse

import tarfeed
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

SOUND, RATE = "flac;mp3;wav;ogg;opus;m4a", 16_000

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("shards")
parser.add_argument("--model", required=True, help="a folder, or a name on the hub")
parser.add_argument("--language", default="en")
parser.add_argument("--budget", type=float, default=120, help="seconds of sound in a batch")
parser.add_argument("--steps", type=int, default=100)
args = parser.parse_args()

data = tarfeed.open(args.shards)
seconds = data.column(tarfeed.Duration(SOUND))
fits = seconds <= 30
loader = tarfeed.Loader(
    data.take(fits),
    {"audio": tarfeed.Audio(SOUND, rate=RATE), "text": tarfeed.Text("txt")},
    batch_size=32,
    buckets=tarfeed.LengthBuckets(seconds[fits], budget=args.budget),
    shuffle=True,
    steps=args.steps,
)

device = "cuda" if torch.cuda.is_available() else "cpu"
processor = WhisperProcessor.from_pretrained(args.model, language=args.language, task="transcribe")
model = WhisperForConditionalGeneration.from_pretrained(args.model).to(device).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

for step, batch in enumerate(loader):
    features = processor.feature_extractor(
        batch["audio"], sampling_rate=RATE, return_tensors="pt", device=device
    )
    tokens = processor.tokenizer(batch["text"], padding=True, return_tensors="pt")
    # The model puts the first token before the labels itself.
    labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, -100)[:, 1:]
    loss = model(features.input_features.to(device), labels=labels.to(device)).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    filled = batch["audio_length"].sum() / batch["audio"].size
    print(
        f"step {step}: loss {loss.item():.3f} on {len(labels)} sounds, which fill {filled:.0%} of their batch"
    )

heard = model.eval().generate(features.input_features.to(device), language=args.language)
for said, words in zip(batch["text"], processor.batch_decode(heard, skip_special_tokens=True), strict=True):
    print(f"said {said!r}, heard {words.strip()!r}")
