"""The commands, as Python functions with the same options. `hf_iod` exports each of them."""
