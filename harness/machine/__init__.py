"""What a run takes of this machine: disk, GPUs, the network and downloads."""
