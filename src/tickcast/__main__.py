"""`python -m tickcast`, the form that `torchrun -m` needs."""

from tickcast.cli.app import main

if __name__ == "__main__":
    main()
