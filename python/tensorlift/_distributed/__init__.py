"""Loading and saving with the ranks of a torch.distributed process group."""
