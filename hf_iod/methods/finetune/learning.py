"""Fine-tuning: every task trains the adapters and the whole head."""

from hf_iod.hub.manifest import Task
from hf_iod.methods.finetune.configuration import FinetuneOptions
from hf_iod.methods.finetune.modeling import FinetuneDetector
from hf_iod.training.adapted_path import train_path
from hf_iod.training.heads import HeadObjective, can_fix_queries, fix_queries, train_head_alone
from hf_iod.training.task_data import TaskData
from hf_iod.training.trainer import Trainer


def learn_task(
    model: FinetuneDetector, data: TaskData, trainer: Trainer, options: FinetuneOptions
) -> Task:
    data, trainer = trainer.framed(data)
    task, first_column = Task(classes=data.classes), model.head.class_count
    model.grow(data.number, task)
    model.to(trainer.run.device)
    if can_fix_queries(options, model.path.transformer.two_stage):
        decode = model.path.read if first_column else model.base_queries
        queries = fix_queries(trainer, data, decode, first_column)
        train_head_alone(trainer, "head", HeadObjective(model.head), queries, options)
    train_path(trainer, data, options, model.path, model.head, with_adapters=True)
    return task
