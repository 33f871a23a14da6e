"""The service's routes."""

import asyncio
import json
import os
from statistics import fmean
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from hf_iod.console import say
from hf_iod.detections import Detections
from hf_iod.errors import DatasetError, HfIodError, OptionError
from hf_iod.serving.bodies import Upload, from_base64, json_object
from hf_iod.serving.guards import Guard
from hf_iod.serving.label_studio import Images, controls_in
from hf_iod.serving.options import LABEL_STUDIO_KEY_VARIABLE, ServeOptions
from hf_iod.serving.revisions import Revisions
from hf_iod.serving.workers import Workers

PARAMETERS = "threshold", "unknown", "classes"
_JSON_BODY = {"inputs": "a picture in base64", "parameters": {"threshold": 0.5}}
_BODIES = {
    "image/jpeg": {"schema": {"type": "string", "format": "binary"}},
    "application/json": {"schema": {"type": "object"}, "example": _JSON_BODY},
}


class Service:
    def __init__(
        self, revisions: Revisions, workers: Workers, options: ServeOptions, token: str | None
    ) -> None:
        self.revisions, self.workers = revisions, workers
        self.guard = Guard(token, options.max_body_mb, options.max_queue)
        self.images = Images(options.label_studio, os.environ.get(LABEL_STUDIO_KEY_VARIABLE))

    async def health(self) -> dict[str, Any]:
        """The revision that is served. `behind` is true while a newer one cannot be loaded."""
        revision, behind = self.revisions.current.revision, bool(self.revisions.problem)
        return {"status": "UP", "revision": revision, "behind": behind}

    async def detect(self, request: Request) -> JSONResponse:
        """The objects in a picture. The headers X-Revision and X-Unfamiliar say more.

        `threshold`, `unknown` and `classes` go into the query, or into a JSON body's `parameters`.
        """
        async with self.guard.admitted(request) as body:
            predictor, parameters = self.revisions.current, dict[str, Any](request.query_params)
            picture = Upload(body)
            if body[:64].lstrip().startswith(b"{"):  # whichever type the client declares
                content = json_object(body)
                picture, more = from_base64(content.get("inputs")), content.get("parameters") or {}
                if not isinstance(more, dict):
                    raise OptionError("`parameters` must be a JSON object.")
                parameters |= more
            for name in parameters.keys() - PARAMETERS:
                raise OptionError(f"There is no parameter {name!a}. Use: {', '.join(PARAMETERS)}.")
            found, _ = await self._found(predictor, picture, parameters)
        answer = [
            each | {"box": {corner: round(value) for corner, value in each["box"].items()}}
            for each in found.to_json()
        ]
        headers = {"X-Revision": predictor.revision, "X-Unfamiliar": json.dumps(found.unfamiliar)}
        return JSONResponse(answer, headers=headers)

    async def set_up(self, request: Request) -> dict[str, Any]:
        """Label Studio calls this when it connects, and before it asks for predictions."""
        async with self.guard.admitted(request) as body:
            content = json_object(body)
        if isinstance(key := content.get("access_token"), str) and key.isalnum():
            self.images.offered_key = key
        return {"model_version": self.revisions.current.revision}

    async def pre_label(self, request: Request) -> dict[str, Any]:
        """Label Studio's predictions, one for each task."""
        async with self.guard.admitted(request) as body:
            content, predictor = json_object(body), self.revisions.current
            controls, tasks = controls_in(content.get("label_config")), content.get("tasks")
            if not (isinstance(tasks, list) and all(isinstance(task, dict) for task in tasks)):
                raise DatasetError("`tasks` must be a list of tasks.")
            outcomes = [await self._prediction(predictor, controls, task) for task in tasks]
        errors = [each for each in outcomes if isinstance(each, DatasetError)]
        if errors and len(errors) == len(outcomes):
            raise errors[0]
        # An empty list is no prediction, so that task is asked for again.
        return {"results": [[] if each in errors else each for each in outcomes]}

    async def hear(self) -> dict[str, str]:
        """Label Studio's events. The service learns nothing from them: use `hf-iod learn`."""
        return {"status": "ignored"}

    async def _prediction(self, predictor: Any, controls: list[Any], task: dict[str, Any]) -> Any:
        results = []
        try:
            for control in controls:
                if not (isinstance(data := task.get("data"), dict) and control.image_key in data):
                    raise DatasetError("A task lacks the image that the labelling config names.")
                picture = await run_in_threadpool(self.images.source_of, data[control.image_key])
                results += control.results(*await self._found(predictor, picture, {}))
        except DatasetError as error:
            say(f"No boxes for Label Studio's task {task.get('id')}: {error}")
            return error
        score = fmean([each["score"] for each in results] or [0])
        return {"model_version": predictor.revision, "score": score, "result": results}

    async def _found(
        self, predictor: Any, picture: Any, parameters: dict[str, Any]
    ) -> tuple[Detections, tuple[int, int]]:
        options = predictor.options_with(parameters)
        prepared = await run_in_threadpool(predictor.prepare, picture, options)
        found = await asyncio.wrap_future(self.workers.submit(predictor, options, prepared))
        return found, prepared.size_wh


def build_app(service: Service) -> FastAPI:
    app = FastAPI(title="hf-iod", redoc_url=None)
    guarded = APIRouter(dependencies=[Depends(service.guard.authorize)])
    guarded.post("/", openapi_extra={"requestBody": {"content": _BODIES}})(service.detect)
    guarded.post("/label-studio/setup")(service.set_up)
    guarded.post("/label-studio/predict")(service.pre_label)
    for route in ("webhook", "train"):
        guarded.post(f"/label-studio/{route}")(service.hear)
    app.include_router(guarded)
    for route in ("/health", "/label-studio/health"):
        app.get(route)(service.health)

    @app.exception_handler(HTTPException)
    @app.exception_handler(HfIodError)
    def refuse(_: Request, error: Any) -> JSONResponse:
        """The Hub's client shows the field `error`."""
        message = str(getattr(error, "detail", error)).encode(errors="replace").decode()
        status, headers = getattr(error, "status_code", 400), getattr(error, "headers", None)
        return JSONResponse({"error": message}, status, headers)

    return app
