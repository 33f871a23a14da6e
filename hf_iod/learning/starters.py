"""The run that makes a starter."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from hf_iod.data.records import Corpus
from hf_iod.detectors.pinning import pin
from hf_iod.learning.evaluation import store_for
from hf_iod.learning.new_model import new_model
from hf_iod.methods.append_only.configuration import AppendOnlyOptions
from hf_iod.methods.append_only.training.pretraining import pretrain
from hf_iod.seeding import seeded
from hf_iod.training.cache import content_key
from hf_iod.training.checkpoints import Checkpoints
from hf_iod.training.run import learning_run
from hf_iod.training.trainer import Trainer


def make_starter(
    out: Path, datasets: Sequence[tuple[Corpus, int]], steps: int, **options: Any
) -> None:
    """Each dataset comes with the most pictures that it may give. `options` are `learn`'s."""
    settings = AppendOnlyOptions.parse(options)
    model = new_model(settings)
    with learning_run(out, settings) as run, torch.no_grad():
        key = content_key(repr((datasets, steps, settings.model_dump(exclude={"resume"}))))
        trainer = Trainer(store_for(model, run), Checkpoints(run, key), 0, settings.seed)
        with seeded(settings.seed):
            starter = pretrain(model, pin(settings.second_look)[0], datasets, trainer, steps)
        run.on_main(lambda: starter.save(out))
        trainer.checkpoints.clear()
