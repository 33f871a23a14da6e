"""Pictures and video: where they come from, decoding them, and writing files safely."""
