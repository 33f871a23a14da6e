"""The papers' protocols and diagnostics."""
