"""The Gradio demo, served by `hf-iod demo` and by the Space."""
