"""Where training runs: the device, its precision, and the ranks that `torchrun` starts."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import distributed, nn

from tickcast.errors import ConfigError

BF16_MIN_HIDDEN = 32  # below this, casts cost a CPU about what BF16 products save
RESIDENT_SHARE = 0.5  # of a GPU's free memory may hold the training data


def _launched() -> bool:
    """Whether `torchrun` started this process as one of several ranks."""
    return "MASTER_ADDR" in os.environ and int(os.environ.get("WORLD_SIZE", "1")) > 1


def is_main() -> bool:
    """Whether this is the process that writes files and shows progress: rank 0, or the only one."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank() == 0
    return not _launched() or os.environ.get("RANK") == "0"


def choose_device(name: str) -> torch.device:
    """The device that `auto`, `cpu`, `cuda` or `cuda:N` stands for in this process."""
    kind, _, index = name.partition(":")
    if name not in ("auto", "cpu", "cuda") and not (kind == "cuda" and index.isdecimal()):
        raise ConfigError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    number = int(index or os.environ.get("LOCAL_RANK", "0"))
    if number >= (found := torch.cuda.device_count()):
        raise ConfigError(f"device {name} needs CUDA GPU {number}, but PyTorch sees {found}: use device cpu")
    return torch.device("cuda", number)


@dataclass(frozen=True)
class Rank:
    """This process's place in a run."""

    device: torch.device
    index: int = 0
    count: int = 1

    @classmethod
    def join(cls, device_name: str) -> Rank:
        """Choose the device and, under `torchrun`, meet the other ranks."""
        device = choose_device(device_name)
        if _launched() and not distributed.is_initialized():
            if device.type == "cuda":
                torch.cuda.set_device(device)
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
            atexit.register(distributed.destroy_process_group)
        if distributed.is_available() and distributed.is_initialized():
            return cls(device, distributed.get_rank(), distributed.get_world_size())
        return cls(device)

    def part(self, batch_size: int) -> slice:
        """This rank's segments of a batch."""
        if batch_size < self.count:
            raise ConfigError(f"batch_size is {batch_size}, too few segments for {self.count} ranks")
        return slice(batch_size * self.index // self.count, batch_size * (self.index + 1) // self.count)

    def parallel(self, module: nn.Module) -> nn.Module:
        """`module`, with its gradients averaged over the ranks."""
        return nn.parallel.DistributedDataParallel(module) if self.count > 1 else module

    def total(self, *values: float) -> list[float]:
        """Each value summed over the ranks, so that all take the same decision."""
        if self.count == 1:
            return list(values)
        sums = torch.tensor(values, dtype=torch.float64, device=self.device)
        distributed.all_reduce(sums)
        return sums.tolist()

    def home(self, nbytes: int) -> torch.device:
        """Where to hold this much training data: on the GPU if it fits there with room to spare."""
        fits = (
            self.device.type == "cuda" and nbytes <= RESIDENT_SHARE * torch.cuda.mem_get_info(self.device)[0]
        )
        return self.device if fits else torch.device("cpu")

    def uses_bf16(self, hidden_dim: int) -> bool:
        """Whether the device has BF16 instructions, and they pay at this size."""
        if self.device.type == "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        return hidden_dim >= BF16_MIN_HIDDEN and torch.cpu._is_avx512_bf16_supported()


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed PyTorch on the CPU and on `device` for a while, then put the user's random state back."""
    gpus = [device.index] if device is not None and device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        yield
