"""The `hf-iod` command: it parses and prints, and nothing else."""

import argparse
import atexit
import gc
import io
import json
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic.fields import FieldInfo
from tqdm import tqdm

import hf_iod
from hf_iod.allocator import tune_allocator
from hf_iod.commands import options as of
from hf_iod.console import is_main_process, printable
from hf_iod.display import tables
from hf_iod.errors import HfIodError, OptionError, suggestion
from hf_iod.experiments.options import BenchmarkOptions
from hf_iod.methods import METHODS
from hf_iod.methods.student.configuration import DistillOptions
from hf_iod.options import LearnOptions, Options, flag_of
from hf_iod.serving.options import ServeOptions


@dataclass(frozen=True)
class Command:
    summary: str
    arguments: str  # a trailing + or * or ? is argparse's nargs
    options: tuple[type[Options], ...]
    show: Callable[[Any], str]


COMMANDS = {
    "inspect": Command(
        "check and count a dataset, and draw its labels",
        "data",
        (of.InspectOptions,),
        tables.dataset_table,
    ),
    "learn": Command(
        "teach a model new classes, or improve known ones, as its next revision",
        "data model",
        (LearnOptions,),
        lambda task: tables.scores_table(task["metrics"]),
    ),
    "predict": Command(
        "detect objects in images, folders, URLs, videos, cameras and streams",
        "model source+",
        (of.PredictOptions,),
        tables.prediction_line,
    ),
    "evaluate": Command(
        "measure a model, and report where it errs",
        "model data",
        (of.EvaluateOptions,),
        tables.evaluation_tables,
    ),
    "select": Command(
        "pick the images or frames most worth labelling next",
        "model source+",
        (of.SelectOptions,),
        tables.selection_lines,
    ),
    "compare": Command(
        "measure two revisions side by side; exit status 1 if a class got worse",
        "model data",
        (of.CompareOptions,),
        tables.comparison_table,
    ),
    "calibrate": Command(
        "store a threshold for each class, as a new revision",
        "model data",
        (of.CalibrateOptions,),
        tables.thresholds_table,
    ),
    "serve": Command(
        "answer HTTP requests with a model's latest revision",
        "model",
        (ServeOptions,),
        lambda _: "",
    ),
    "distill": Command(
        "train a small real-time model that does what this one does",
        "model source+",
        (DistillOptions,),
        tables.student_tables,
    ),
    "info": Command(
        "list a model's revisions, classes and scores",
        "model",
        (of.RevisionOptions,),
        tables.info_table,
    ),
    "edit": Command(
        "rename or drop classes, set thresholds, or go back to a revision",
        "model",
        (of.EditOptions,),
        tables.classes_line,
    ),
    "merge": Command(
        "add another model's classes, with no images",
        "model other",
        (of.MergeOptions,),
        tables.classes_line,
    ),
    "export": Command(
        "write a model as one ONNX file, or its adapters as PEFT's files",
        "model out",
        (of.ExportOptions,),
        lambda paths: "\n".join(f"Wrote {path}" for path in paths),
    ),
    "score": Command(
        "measure any tool's predictions",
        "predictions data",
        (of.ScoreOptions,),
        tables.scores_table,
    ),
    "benchmark": Command(
        "learn a dataset task by task, scoring after each",
        "data*",
        (BenchmarkOptions, LearnOptions),
        tables.tasks_table,
    ),
    "analyze": Command(
        "plot box recall, features, adapter strengths and energy",
        "model data",
        (of.AnalyzeOptions,),
        tables.analysis_table,
    ),
    "push": Command(
        "publish each task as a Hub revision",
        "model repo_id",
        (of.PushOptions,),
        lambda tags: f"Pushed {', '.join(tags)}." if tags else "The repo is up to date.",
    ),
    "push-space": Command(
        "publish the demo as a Space",
        "space_id",
        (of.PushSpaceOptions,),
        lambda url: f"Pushed {url}",
    ),
    "demo": Command("try a model in the browser", "model?", (of.DemoOptions,), lambda _: ""),
}


_COMMON: tuple[str, ...] = (
    "classes",
    "update",
    "keep_base_classes",
    "effort",
    "unlabelled",
    "adapt",
    "image_size",
    "holdout",
)
_COMMON += ("train_split", "skip_bad", "base", "from_", "tile", "device", "resume", "method")


_NARGS = str.maketrans({"+": "...", "*": "...", "?": ""})


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message} (see {self.prog} --help)")


def run_as_process() -> int:
    """`main`, with the settings that only the owner of a process may make."""
    tune_allocator(one_heap=sys.argv[1:2] == ["serve"])
    # Full collections over the libraries' objects cost a second on import, and another on exit.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(_skip_last_collection)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up, as on Ctrl-C
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # we have a limit of our own
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack a class name's script
        sys.stdout.reconfigure(errors="backslashreplace")
    return main()


def _skip_last_collection() -> None:
    """Triton, which PyTorch imports, would then list its objects as leaks on standard error."""
    gc.freeze()
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _run(list(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:  # as with `| head`
        return 0
    except (HfIodError, OSError) as error:
        print(printable(f"hf-iod: error: {error}"), file=sys.stderr)
        return 2
    except (MemoryError, RuntimeError) as error:  # PyTorch's allocators raise the latter
        if isinstance(error, RuntimeError) and not re.search("allocate|out of memory", str(error)):
            raise
        advice = "Use smaller images or a smaller --image-size, or close other programs."
        print(f"hf-iod: error: out of memory. {advice}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("hf-iod: interrupted", file=sys.stderr)
        return 130


def _run(argv: list[str]) -> int:
    name, arguments, options = _parse(argv)
    as_json = options.pop("json")
    if name == "predict":
        as_lines = bool(options["jsonl"])
        if as_json and (as_lines or options["watch"]):
            raise OptionError("--json prints once, at the end. Use --jsonl alone, for each result.")
        results = hf_iod.predict(*arguments, **options | {"jsonl": not as_json})
        return _print_predictions(results, as_json, as_lines)
    result = getattr(hf_iod, name.replace("-", "_"))(*arguments, **options)
    _print(json.dumps(result) if as_json else printable(COMMANDS[name].show(result)))
    return int(name == "compare" and not result["passed"])


def _print_predictions(results: Any, as_json: bool, as_lines: bool) -> int:
    """As they come. Errors go to standard error, and into lines of JSON too."""
    if as_json and not isinstance(results, list):
        raise OptionError("A live source has no end, so it needs --jsonl in place of --json.")
    failed, total, each = 0, 0, (result for result in results)
    with closing(each if isinstance(results, list) else results):
        for result in each:
            failed, total = failed + ("error" in result), total + 1
            if as_lines:
                _print(json.dumps(result))
            elif not as_json and "error" not in result:
                _print(printable(tables.prediction_line(result)))
    if as_json:
        _print(json.dumps([result for result in results if "error" not in result]))
    if failed:
        raise HfIodError(f"{failed} of {total} images could not be read.")
    return 0


def _print(text: str) -> None:
    """Clear of any progress bar, and at once."""
    if is_main_process():
        with tqdm.external_write_mode():
            print(f"{text}\n", end="", flush=True)


def _parse(argv: list[str]) -> tuple[str, list[str], dict[str, Any]]:
    if not argv or argv[0] not in COMMANDS:
        _overview(argv)
    name, parser = argv[0], _command_parser(argv[0])
    namespace, extra = parser.parse_known_intermixed_args(argv[1:])
    if extra:
        word = next((word for word in extra if word.startswith("-")), extra[0]).split("=")[0]
        flags = (word.strip("[],") for word in parser.format_help().split())
        hint = suggestion(word, (flag for flag in flags if flag.startswith("--")))
        raise OptionError(f"`{name}` does not take '{word}'.{hint}")
    options, arguments = vars(namespace), []
    for argument in COMMANDS[name].arguments.split():
        value = options.pop(argument.rstrip("+*?")) or []
        arguments += value if isinstance(value, list) else [value]
    return name, arguments, options


def _overview(argv: list[str]) -> NoReturn:
    listing = "\n".join(f"  {name:10} {command.summary}" for name, command in COMMANDS.items())
    parser = _Parser(
        prog="hf-iod",
        usage="hf-iod COMMAND ...",
        description=f"Teach a detector new classes, task by task.\n\ncommands:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=hf_iod.__version__)
    parser.parse_known_args(argv[:1] or ["--help"])
    parser.error(f"There is no command '{argv[0]}'.{suggestion(argv[0], COMMANDS)}")


def _command_parser(name: str) -> argparse.ArgumentParser:
    command = COMMANDS[name]
    usage = f"hf-iod {name} {command.arguments.upper().translate(_NARGS)} [OPTIONS]"
    parser = _Parser(f"hf-iod {name}", usage, command.summary, allow_abbrev=False)
    for argument in command.arguments.split():
        plain = argument.rstrip("+*?")
        parser.add_argument(plain, metavar=plain.upper(), nargs=argument[len(plain) :] or None)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    fields = {name: field for kind in command.options for name, field in kind.model_fields.items()}
    if LearnOptions in command.options:
        _add_learning_options(parser, fields)
    else:
        _add_options(parser, fields.items())
    return parser


def _add_learning_options(parser: argparse.ArgumentParser, shared: dict[str, FieldInfo]) -> None:
    """The common ones first; then the rest, under the methods that take them."""
    sections: dict[str, dict[str, FieldInfo]] = {"": {}, "more options": {}}
    fields, owners = dict(shared), dict[str, list[str]]()
    for method, entry in METHODS.items():
        for name, field in entry.options.model_fields.items():
            fields.setdefault(name, field)
            owners.setdefault(name, []).append(method)
    for name in sorted(fields, key=lambda n: (*_COMMON, n).index(n)):
        if name in _COMMON or name not in owners:
            title = ""
        elif len(owners[name]) == len(METHODS):
            title = "more options"
        else:
            title = f"options of --method {', '.join(owners[name])}"
        sections.setdefault(title, {})[name] = fields[name]
    for title, own in sections.items():
        _add_options(parser.add_argument_group(title) if title else parser, own.items())


def _default_in_words(name: str, field: FieldInfo) -> str | None:
    by_default: dict[Any, list[str]] = {}
    for method, entry in METHODS.items():
        if own := entry.options.model_fields.get(name):
            by_default.setdefault(str(own.default), []).append(method)
    if len(by_default) > 1:
        words = {"None": "by the size of the data"}
        return "; ".join(f"{words.get(d, d)} for {', '.join(m)}" for d, m in by_default.items())
    if field.is_required() or field.default is None or field.default is False:
        return None
    return ",".join(field.default) if isinstance(field.default, list) else str(field.default)


def _add_options(parser: Any, fields: Iterable[tuple[str, FieldInfo]]) -> None:
    """Values stay text, and None if absent: the option's own class converts and checks them."""
    for name, field in fields:
        default = _default_in_words(name, field)
        settings: dict[str, Any] = {
            "help": f"{field.description}{f' (default: {default})' * bool(default)}".replace(
                "%", "%%"
            )
        }
        if field.annotation is bool:
            settings["action"] = argparse.BooleanOptionalAction if field.default else "store_true"
        elif get_origin(field.annotation) is Literal:
            settings["metavar"] = "|".join(get_args(field.annotation))
        else:
            settings["metavar"] = name.rstrip("_").split("_")[-1].upper()
        if field.json_schema_extra == {"repeats": True}:
            settings["action"] = "append"
        parser.add_argument(flag_of(name), dest=name, default=None, **settings)
        if field.default is False:  # to undo a config file's `true`
            undo = {"action": "store_false", "help": argparse.SUPPRESS}
            parser.add_argument(flag_of(f"no_{name}"), dest=name, default=None, **undo)
