"""Writes `dinov2.json` from the makers' implementation. It needs `torch` and `transformers`."""

import json
from pathlib import Path

import numpy as np

FILE = Path(__file__).with_name("dinov2.json")
KEPT = slice(None, None, 32)


def pictures():
    y, x, channel = np.indices((168, 168, 3))
    waves = 128 + 120 * np.sin(x / (5 + channel) + y**2 / 400)
    return np.stack([waves, (x // 9 * 40 + y // 20 * 70 * channel) % 256]).astype(np.uint8)


if __name__ == "__main__":
    import torch
    import transformers

    model = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small").eval()
    scaled = (pictures() / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        tokens = model(torch.tensor(scaled).float().permute(0, 3, 1, 2)).last_hidden_state
    features = torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).double().numpy()
    found = {
        "transformers": transformers.__version__,
        "features": features[:, KEPT].round(5).tolist(),
    }
    FILE.write_text(json.dumps(found) + "\n")
