"""Distilling: label pictures with the teacher, train a student, calibrate it, report and save."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from hf_iod.console import say
from hf_iod.data.records import Sample
from hf_iod.data.splits import fingerprint, hold_out
from hf_iod.detectors.input_format import IMAGENET_MEAN, IMAGENET_STD, InputFormat
from hf_iod.detectors.pinning import pin
from hf_iod.errors import DatasetError, ModelError
from hf_iod.hub.folder import save_history
from hf_iod.hub.history import History
from hf_iod.hub.manifest import STUDENT, Framing, Manifest, Task
from hf_iod.learning.evaluation import detect_all, scores_of, store_for
from hf_iod.learning.scenes import scenes_of
from hf_iod.learning.unseen import ImageDigests, unseen_of
from hf_iod.methods.append_only.training.calibration import MIN_OBJECTS
from hf_iod.methods.append_only.training.held_back import calibration_of
from hf_iod.methods.append_only.training.mirroring import classes_to_mirror
from hf_iod.methods.append_only.training.self_training import labelled_by, sure_part
from hf_iod.methods.append_only.training.views import (
    WINDOW_SIDE,
    Views,
    class_frequencies,
    repeated,
)
from hf_iod.methods.auto import model_of
from hf_iod.methods.student.configuration import SIZES, DistillOptions
from hf_iod.methods.student.modeling import StudentBase, StudentDetector, StudentNetwork
from hf_iod.methods.student.training import train_student
from hf_iod.metrics.scores import score_detections
from hf_iod.seeding import seeded
from hf_iod.starter import SHIPPED, Starter
from hf_iod.training.cache import content_key
from hf_iod.training.checkpoints import Checkpoints
from hf_iod.training.run import Run, learning_run
from hf_iod.training.task_data import TaskData
from hf_iod.training.trainer import Trainer

HELD_OUT_SHARE, MAX_HELD_OUT = 0.1, 300
ENOUGH_PICTURES = 8  # that show a class, for a student to learn it

Given = tuple[Sample, Sequence[str]]  # a picture, and the classes that it has true labels for


@torch.inference_mode(False)
@torch.no_grad()
def distil(
    history: History, given: list[Given], test: list[Sample], options: DistillOptions
) -> dict[str, Any]:
    """`test` has true labels, and is only scored on."""
    folder, classes, digests = Path(options.out), history.manifest.classes, ImageDigests()
    student = _new_student(history, options)
    with learning_run(folder, options) as run:
        teacher, run.cache = model_of(history), None  # no picture's features are needed twice
        samples = _labelled(teacher, run, given)
        train, held_out = hold_out(
            samples, min(HELD_OUT_SHARE, MAX_HELD_OUT / len(samples)), "student"
        )
        shown = class_frequencies([sure_part(sample) for sample in train], classes)
        if not shown:
            raise DatasetError("The model finds none of its classes in these pictures.")
        task = _task_of(history.manifest, options)
        task.training_data = fingerprint(train, digests.of(train))
        key = content_key(repr((student.history.manifest, task)))
        trainer = Trainer(store_for(student, run), Checkpoints(run, key), 1, options.seed)
        if rare := [name for name in classes if shown[name] < ENOUGH_PICTURES]:
            trainer.note(
                f"Under {ENOUGH_PICTURES} of the pictures show these classes, so the student will "
                f"hardly learn them: {', '.join(f'{name} ({shown[name]})' for name in rare)}."
            )
        data = TaskData(1, classes, train, task.framings)
        sure = replace(data, classes=list(shown), samples=list(map(sure_part, train)))
        with seeded(trainer.seed):
            _train(
                student, data, classes_to_mirror(store_for(teacher, run), sure), trainer, options
            )
        task.scenes = scenes_of(student, task, 1, train, trainer.store)
        task.notes, task.train_images = trainer.notes, len(train)
        task.trained_parameters = sum(parameter.numel() for parameter in trainer.trained)
        seen = history.image_digests().union(digests.of(train))
        agreement = _calibrate(student, task, run, list(map(sure_part, held_out)))
        student.adopt(History(student.history.manifest.without_tasks()))
        student.adopt(student.history.extended(task, student.changed_state(), seen))
        task = student.history.manifest.tasks[0]
        if test := unseen_of(test, seen, digests):
            task.metrics = scores_of(student, detect_all(student, run, test, False), test)
            task.held_out = "the labelled images of the dataset's other splits"
        run.on_main(lambda: save_history(student.history, folder))
        trainer.checkpoints.clear()
    say(f"Saved the student in {folder}")
    if history.manifest.state().thresholds:
        say("The teacher's thresholds do not fit the student's scores. Run `calibrate` on it.")
    return {
        "classes": classes,
        "agreement": agreement,
        "rare_classes": rare,
        "metrics": task.metrics,
    }


def _new_student(history: History, options: DistillOptions) -> StudentDetector:
    teacher, source = history.manifest, options.backbone or SIZES[options.size].backbone
    base, files = pin(source)
    config = json.loads((files / "config.json").read_bytes())
    if not (architecture := config.get("architecture")):
        raise ModelError(f"--backbone needs a timm model, which '{source}' is not.")
    moments = config.get("pretrained_cfg", {})
    mean, std = tuple(moments.get("mean", IMAGENET_MEAN)), tuple(moments.get("std", IMAGENET_STD))
    framing = _framing_of(teacher)
    manifest = Manifest(
        method=STUDENT,
        base=base,
        input_format=InputFormat(
            framing.image_size, False, mean, std, teacher.input_format.as_displayed
        ),
        base_framing=framing,
        settings={
            "architecture": architecture,
            "outputs": len(teacher.classes),
            "teacher": {"revision": teacher.revisions[-1], "fingerprint": teacher.fingerprint()},
        },
    )
    with seeded(options.seed):
        network = StudentNetwork(architecture, len(teacher.classes), str(files))
    detector: Any = StudentBase(network)
    return StudentDetector(History(manifest), detector)


def _framing_of(teacher: Manifest) -> Framing:
    """One pass serves all classes, so it is that of the class that needs the most detail."""
    finest = min(teacher.framings, key=lambda each: (each.tile or 10**9) / each.image_size)
    longest = max(each.picture_side for each in teacher.framings)
    return finest.model_copy(update={"picture_side": longest, "precision": "auto"})


def _task_of(teacher: Manifest, options: DistillOptions) -> Task:
    return Task(
        classes=teacher.classes,
        framings=dict.fromkeys(teacher.classes, _framing_of(teacher)),
        former_names=teacher.state().former_names,
        options=options.model_dump(include={"size", "effort", "seed", "max_steps", "batch_size"}),
    )


def _labelled(teacher: Any, run: Run, given: list[Given]) -> list[Sample]:
    """The teacher labels each class that a picture has no true labels for."""
    classes = set(teacher.state.columns)
    pictures = [sample for sample, known in given if classes.difference(known)]
    found = detect_all(teacher, run, pictures, False, title="labelling")
    guessed = {each.image: each.boxes for each in labelled_by(found, pictures)}
    return [
        replace(s, boxes=(*s.boxes, *(b for b in guessed.get(s.image, ()) if b.name not in known)))
        for s, known in given
    ]


def _train(
    student: Any, data: TaskData, mirrored: list[str], trainer: Trainer, options: DistillOptions
) -> None:
    data, framed = trainer.framed(data)
    form, outputs = framed.store.input_format, data.columns()
    views = Views(
        repeated(data.with_few_negatives(), outputs, trainer.seed),
        outputs,
        lambda sample: form.size_wh(*sample.size_wh),
        form.as_displayed,
        mirrored,
        trainer.seed,
        WINDOW_SIDE,
    )
    say(f"Training a {options.size} student on {len(data.samples)} pictures.")
    start = Starter.load(SHIPPED).expert
    train_student(student.detector.backbone, start, views, len(data.positives), framed, options)


def _calibrate(student: Any, task: Task, run: Run, held_out: list[Sample]) -> dict[str, Any]:
    """So that it shows what its teacher shows. Returns its scores against those boxes."""
    manifest = student.history.manifest
    student.adopt(History(manifest.model_copy(update={"tasks": [task]})))
    found = detect_all(student, run, held_out, False, title="calibrating")
    if sum(len(sample.boxes) for sample in held_out) >= MIN_OBJECTS:
        calibration = calibration_of(found, held_out, task.classes)
        student.detector.backbone.expert.calibration.copy_(torch.tensor(calibration))
        found = list(map(calibration.of, found))
    return score_detections(found, [sample.boxes for sample in held_out], task.classes)
