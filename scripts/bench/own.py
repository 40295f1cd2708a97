"""A decoder as a user would bring it: a plain module, trained in a plain loop."""

import torch
from torch import nn

LATENT, EPOCHS, BATCH = 32, 15, 256


class OwnDecoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(LATENT, 256)
        self.second = nn.Linear(256, 256)
        self.last = nn.Linear(256, 784)

    def forward(self, z):
        hidden = nn.functional.silu(self.second(nn.functional.silu(self.first(z))))
        return torch.sigmoid(self.last(hidden)).view(-1, 1, 28, 28)


def own_decoder(path, digits):
    """The decoder stored at `path`, which is first trained on `digits()` if need be."""
    torch.manual_seed(0)
    decoder = OwnDecoder()
    if not path.exists():
        _train(decoder, digits())
        torch.save(decoder.state_dict(), path)
    decoder.load_state_dict(torch.load(path))
    return decoder.eval()


@torch.enable_grad()
def _train(decoder, digits):
    layers = nn.Linear(784, 256), nn.SiLU(), nn.Linear(256, 256), nn.SiLU()
    encoder = nn.Sequential(nn.Flatten(), *layers, nn.Linear(256, 2 * LATENT))
    optimiser = torch.optim.AdamW([*encoder.parameters(), *decoder.parameters()], fused=True)
    steps = EPOCHS * (len(digits) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
    for _ in range(steps):
        x = digits[torch.randint(len(digits), (BATCH,))]
        mean, log_variance = encoder(x).chunk(2, 1)
        z = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum(1).mean() / 2
        optimiser.zero_grad()
        (784 / 2 * nn.functional.mse_loss(decoder(z), x).log() + divergence).backward()
        optimiser.step()
        schedule.step()
