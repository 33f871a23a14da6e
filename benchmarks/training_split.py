"""A dataset for choosing settings: only its training images, of which every fourth is scored."""

from dataclasses import replace

from hf_iod.data.reading import read_corpus
from hf_iod.data.records import Corpus


def training_images_only(data: str) -> Corpus:
    corpus = read_corpus(data)
    samples = corpus.splits["train"]
    train = [sample for index, sample in enumerate(samples) if index % 4]
    return replace(corpus, splits={"train": train, "test": samples[::4]})
