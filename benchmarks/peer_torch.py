"""FeatNet's formulas written plainly in PyTorch, with dense Adam. `peers.py` runs this."""

import itertools

import torch
from timing import time_peer
from torch import nn

WIDTH = 16


class FilterBlock(nn.Module):
    def __init__(self, subsets, heads, fields):
        super().__init__()
        shape, joined = (subsets, heads, fields, WIDTH // 2 + 1), heads * WIDTH
        self.spectrum = nn.Parameter(0.02 * torch.randn(shape, dtype=torch.complex64))
        self.dropout = nn.Dropout(0.5)
        self.mix = nn.Sequential(
            nn.Linear(joined, joined // 2),
            nn.ReLU(inplace=True),
            nn.Linear(joined // 2, WIDTH),
            nn.ReLU(inplace=True),
            nn.LayerNorm([fields, WIDTH]),
        )

    def forward(self, x):
        x = x.unsqueeze(2)  # [B, K, 1, M, D]
        heads = x + self.dropout(torch.fft.irfft(self.spectrum * torch.fft.rfft(x), WIDTH))
        return self.mix(torch.cat(heads.unbind(2), -1))  # [B, K, M, D]


class FeatNet(nn.Module):
    def __init__(self, fields, ids, subsets, heads):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(ids // fields, WIDTH) for _ in range(fields))
        self.strengths = nn.Parameter(torch.empty(subsets, fields).uniform_(0.4, 1))
        self.thresholds = nn.Parameter(torch.empty(subsets, fields).uniform_(-4, -2))
        layers = [*(FilterBlock(subsets, count, fields) for count in heads), nn.Flatten()]
        for before, after in itertools.pairwise((subsets * fields * WIDTH, 512, 128, 64)):
            layers += [nn.Linear(before, after), nn.Dropout(0.1), nn.ReLU()]
        self.rest = nn.Sequential(*layers, nn.Linear(64, 1), nn.Sigmoid())

    def forward(self, ids):
        x = torch.stack([table(ids[:, i]) for i, table in enumerate(self.tables)], 1)  # [B, M, D]
        weights = torch.relu(self.strengths - torch.sigmoid(self.thresholds))  # [K, M]
        weights = weights / weights.sum(1, keepdim=True)
        return self.rest(x.unsqueeze(1) * weights.unsqueeze(2))[:, 0]


def prepare(job, ids, labels, build=FeatNet):
    model = build(job["fields"], job["ids"], **job["theirs"])
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, weight_decay=1e-5)
    ids, labels = torch.as_tensor(ids).long(), torch.as_tensor(labels).float()

    def fit(rows):
        model.train()
        for batch in torch.randperm(rows).split(job["batch"]):
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy(model(ids[batch]), labels[batch]).backward()
            optimizer.step()

    @torch.no_grad()
    def predict(rows, batch_size):
        model.eval()
        return torch.cat([model(batch) for batch in ids[:rows].split(batch_size)])

    return fit, predict


if __name__ == "__main__":
    time_peer(prepare)
