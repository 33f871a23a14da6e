"""The kinds of head. `interface.py` has all that the rest of the method knows of them."""
