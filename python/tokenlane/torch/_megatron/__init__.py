"""The parts of `tokenlane.torch.megatron`. They import Megatron only when it calls them."""
