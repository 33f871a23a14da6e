"""The `hf-iod` command: it parses and prints, and nothing else."""

import argparse
import io
import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic.fields import FieldInfo

import hf_iod
from hf_iod.benchmarks.options import BenchmarkOptions
from hf_iod.console import is_main_process
from hf_iod.display import tables
from hf_iod.errors import HfIodError, OptionError, suggestion
from hf_iod.methods import METHODS
from hf_iod.options import LearnOptions, Options, flag_of
from hf_iod.verbs import options as verbs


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
        (verbs.InspectOptions,),
        tables.dataset_table,
    ),
    "learn": Command(
        "add one task to a model folder, creating it if need be",
        "data model",
        (LearnOptions,),
        lambda task: tables.scores_table(task["metrics"]),
    ),
    "predict": Command(
        "detect objects in images and folders",
        "model image+",
        (verbs.PredictOptions,),
        tables.predictions_table,
    ),
    "evaluate": Command(
        "measure a model's AP", "model data", (verbs.EvaluateOptions,), tables.scores_table
    ),
    "score": Command(
        "measure any tool's predictions",
        "predictions data",
        (verbs.ScoreOptions,),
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
        (verbs.AnalyzeOptions,),
        tables.analysis_table,
    ),
    "push": Command(
        "publish each task as a Hub revision",
        "model repo_id",
        (verbs.PushOptions,),
        lambda tags: f"Pushed {', '.join(tags)}." if tags else "The repo is up to date.",
    ),
    "demo": Command("try a model in the browser", "model?", (verbs.DemoOptions,), lambda _: ""),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message} (see {self.prog} --help)")


def main(argv: Sequence[str] | None = None) -> int:
    # PyTorch reads this once. Huge pages spare a tenth of the backbone's time on Linux.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack a class name's script
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _run(list(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:  # as with `| head`
        return 0
    except (HfIodError, OSError) as error:
        print(f"hf-iod: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("hf-iod: interrupted", file=sys.stderr)
        return 130


def _run(argv: list[str]) -> int:
    name, arguments, options = _parse(argv)
    as_json = options.pop("json")
    result = getattr(hf_iod, name)(*arguments, **options)
    failed = [entry for entry in result if "error" in entry] if name == "predict" else []
    result = [entry for entry in result if "error" not in entry] if failed else result
    if is_main_process():
        print(json.dumps(result) if as_json else COMMANDS[name].show(result))
    if failed:
        raise HfIodError(f"{len(failed)} of {len(failed) + len(result)} images could not be read.")
    return 0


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
    parser = _Parser(prog=f"hf-iod {name}", description=command.summary, allow_abbrev=False)
    for argument in command.arguments.split():
        plain = argument.rstrip("+*?")
        parser.add_argument(plain, metavar=plain.upper(), nargs=argument[len(plain) :] or None)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    added: set[str] = set()
    for kind in command.options:
        _add_options(parser, kind.model_fields.items(), added)
    for method, entry in METHODS.items() if LearnOptions in command.options else ():
        group = parser.add_argument_group(
            f"options of {method}, and of later methods that share them"
        )
        _add_options(group, entry.options.model_fields.items(), added)
    return parser


def _default_in_words(name: str, field: FieldInfo) -> str:
    own = {
        method: entry.options.model_fields[name].default
        for method, entry in METHODS.items()
        if name in entry.options.model_fields
    }
    if len(set(map(str, own.values()))) > 1:
        return ", ".join(f"{default} for {method}" for method, default in own.items())
    return ",".join(field.default) if isinstance(field.default, list) else str(field.default)


def _add_options(parser: Any, fields: Iterable[tuple[str, FieldInfo]], added: set[str]) -> None:
    """Values stay text, and None if absent: the option's own class converts and checks them."""
    for name, field in fields:
        if name in added:
            continue
        added.add(name)
        silent = field.is_required() or field.default is None or field.default is False
        default = _default_in_words(name, field)
        settings: dict[str, Any] = {
            "help": f"{field.description}{f' (default: {default})' * (not silent)}"
        }
        if field.annotation is bool:
            settings["action"] = argparse.BooleanOptionalAction if field.default else "store_true"
        elif get_origin(field.annotation) is Literal:
            settings["metavar"] = "|".join(get_args(field.annotation))
        else:
            settings["metavar"] = name.rstrip("_").split("_")[-1].upper()
        parser.add_argument(flag_of(name), dest=name, default=None, **settings)
        if field.default is False:  # to undo a config file's `true`
            undo = {"action": "store_false", "help": argparse.SUPPRESS}
            parser.add_argument(flag_of(f"no_{name}"), dest=name, default=None, **undo)
