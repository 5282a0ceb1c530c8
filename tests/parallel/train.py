"""Fits a line with DistributedDataParallel. Each rank sees only its own points, and prints what all have learnt."""

import os
from pathlib import Path

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

distributed.init_process_group("gloo")
rank = distributed.get_rank()
size = distributed.get_world_size()

# Alone, rank 0 would learn the slope 1 and rank 1 the slope 2. Together they learn the mean.
points = torch.tensor([[-1.0], [1.0]])
targets = points * (rank + 1)
model = DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
optimiser = torch.optim.SGD(model.parameters(), lr=0.2)
for _ in range(50):
    optimiser.zero_grad()
    torch.nn.functional.mse_loss(model(points), targets).backward()
    optimiser.step()

groups = Path("/proc/self/cgroup").read_text().splitlines()
group = next((line for line in groups if ":memory:" in line), groups[-1])
print(f"rank {rank} of {size}: slope {model.module.weight.item():.3f} in {group}", flush=True)
distributed.barrier()
# On a busy machine, a thread of Gloo can outlast Python's shutdown, and then aborts the process.
os._exit(0)
