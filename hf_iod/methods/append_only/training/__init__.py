"""How each kind of head is trained, calibrated and updated."""
