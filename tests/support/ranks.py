"""Two ranks under torchrun, on loopback: `python -m support.ranks FOLDER`. Each writes to its own folder."""

import os
import socket
import sys
from pathlib import Path

import numpy as np
import torch
from torch.distributed import run as torchrun

from support.training import process, run, untrained
from tickcast.cli.app import main
from tickcast.config import FitOptions
from tickcast.training.distributed import Rank
from tickcast.training.learner import Learner


def gradients():
    """Of a batch that splits unevenly, with masked targets, uneven weights and a forget penalty."""
    examples, _ = process()
    examples.targets[:700, 1:] = np.nan
    examples.weights[1000:] = 4
    network = untrained(dropout=0.0)
    network.encoder.layers[0].bias_hh_l0.data[8:16] = 4
    learner = Learner(network, examples, FitOptions(batch_size=5), Rank.join("cpu"))
    learner.gradients(1)
    return {name: x.grad.numpy() for name, x in learner.weights.items()}


def short_run(**options):
    return run(untrained(dropout=0.0), max_steps=20, **options).network.tensors()


def work(folder):
    (own := folder / os.environ["RANK"]).mkdir()
    np.savez(own / "gradients", **gradients())
    np.savez(own / "weights", **short_run(checkpoint=str(own / "checkpoint")))
    # The ranks' clocks disagree, and yet they must stop at the same step.
    run(max_time=1e-9 if own.name == "1" else 600)
    options = "--max-steps", "2", "--hidden", "8", "--calendar", "none", "--device", "cpu"
    main(["fit", str(folder / "bars.parquet"), "-o", str(own / "model"), *options])


def launch(folder):
    # torchrun's own store would listen on every address. It shares this one, which is on loopback.
    listener = socket.create_server(("127.0.0.1", 0))
    host, port = listener.getsockname()
    store = torch.distributed.TCPStore(
        host, port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach()
    )
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    addresses = f"--master-addr={host}", f"--local-addr={host}", f"--master-port={store.port}"
    torchrun.main(["--nproc-per-node=2", *addresses, "-m", "support.ranks", str(folder)])


if __name__ == "__main__":
    (work if "LOCAL_RANK" in os.environ else launch)(Path(sys.argv[1]))
