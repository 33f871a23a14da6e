"""Each part of REAL-OW, at its default weight, moves training as the paper claims."""

from functools import cache

import pytest
import torch

from hf_iod.data.reading import read_corpus
from hf_iod.methods.auto import open_model
from hf_iod.methods.real_ow import losses
from hf_iod.methods.real_ow.objectness import moments, sums_of
from hf_iod.training.batches import target_of
from hf_iod.training.losses import match
from tests.support.tools import FIRST, SECOND, learn

LEARNING_ALONE = {"max_steps": 24, "consolidation_steps": 0, "lr": 0.03, "head_lr": 0.02}
BOTH_PHASES = {"max_steps": 48, "consolidation_steps": 10, "lr": 0.05, "head_lr": 0.01}


class Outcome:
    """A model, and what it makes of the training images of its latest task."""

    def __init__(self, folder, samples):
        self.folder, self.model = folder, open_model(folder)
        manifest = self.model.history.manifest
        names, form = manifest.tasks[-1].classes, manifest.input_format
        samples = [sample for sample in samples if sample.only(names).boxes]
        self.pixels = torch.stack([form.normalize(form.read(s.image)[0]) for s in samples])
        self.queries = self.decode(self.model)
        self.logits = self.model.head.tasks[-1](self.queries.hidden)
        columns = {name: column for column, name in enumerate(names)}
        targets = [target_of(sample, columns, torch.device("cpu")) for sample in samples]
        self.is_known = match(self.logits, self.queries.boxes, targets).mask(self.logits)

    def decode(self, model):
        return model.passes.decode(model.detector.backbone(self.pixels))

    def unknown_score(self):
        return self.model(self.pixels).unknown_logits[~self.is_known].sigmoid().mean()


@pytest.fixture(scope="module")
def after(shapes, base, tmp_path_factory):
    samples = read_corpus(shapes).splits["train"]

    @cache
    def outcome(task, **options):
        folder = tmp_path_factory.mktemp("real-ow") / "model"
        start = {"classes": SECOND, "from_": outcome(1).folder} if task == 2 else {"classes": FIRST}
        learn(shapes, folder, base, "real-ow", **LEARNING_ALONE | start | options)
        return Outcome(folder, samples)

    return outcome


def test_sparsity_shrinks_the_general_adapters_and_lets_them_learn(after):
    held, free = (
        each.model.passes.general.up_norms().sum()
        for each in (after(1), after(1, sparsity_weight=0))
    )
    assert 0.3 * free < held < 0.95 * free


def test_distillation_keeps_the_features_of_the_task_before(after):
    held, free = (
        (each.queries.encoder_features() - each.decode(after(1).model).encoder_features()).norm()
        for each in (after(2), after(2, distillation_weight=0))
    )
    assert held < 0.8 * free


def test_orthogonality_moves_a_task_to_the_layers_that_earlier_ones_use_least(after):
    def share_of_the_busiest_layer(outcome):
        first, second = outcome.model.passes.strengths()
        return second[first.argmax()] / second.sum()

    with_it, without = after(2), after(2, orthogonality_weight=0)
    assert share_of_the_busiest_layer(with_it) < 0.9 * share_of_the_busiest_layer(without)
    assert with_it.logits.shape[1] == with_it.model(with_it.pixels).logits.shape[1]  # one pass


def test_the_kl_term_keeps_the_spread_that_the_queries_began_with(after):
    def divergence(outcome):
        began = outcome.model.detector.transformer(outcome.model.detector.backbone(outcome.pixels))
        now, prior = (moments(sums_of(q.hidden.flatten(0, 1))) for q in (outcome.queries, began))
        torch.testing.assert_close(outcome.model.all_queries.variance, prior[1], rtol=0.01, atol=0)
        return losses.gaussian_kl(*now, *prior)

    with_it, without = after(1, **BOTH_PHASES), after(1, **BOTH_PHASES, kl_weight=0)
    assert divergence(with_it) < 0.7 * divergence(without)


def test_the_margin_parts_the_energies_of_known_objects_from_the_rest(after):
    with_it, without = (
        losses.energy_margin(losses.energy(each.logits), each.is_known, 0.2)
        for each in (after(1, **BOTH_PHASES), after(1, **BOTH_PHASES, margin_weight=0))
    )
    assert with_it < 0.9 * without


def test_objectness_teaches_the_unknown_score(after):
    assert after(1).unknown_score() > 5 * after(1, objectness=False).unknown_score()


def test_cg_nll_tolerates_more_than_the_mahalanobis_distance(after):
    assert after(1).model.known.calibration() > 1.01
    assert after(1).unknown_score() > after(1, distance="mahalanobis").unknown_score()
