"""Speed and memory studies. They need only torch, torchvision and timm; see docs/performance.md."""
