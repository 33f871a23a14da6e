"""`python -m hf_iod`, and `accelerate launch -m hf_iod`."""

from hf_iod.cli import main

raise SystemExit(main())
