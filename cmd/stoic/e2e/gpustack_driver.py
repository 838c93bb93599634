"""Takes docs/deploy/gpustack.yaml through GPUStack's own code, without a database or containers.

Reads a deployment as JSON from its argument. `command` prints what GPUStack would run for it,
and `ready` what GPUStack's health check says of it.
"""

import asyncio
import json
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import AsyncMock, MagicMock, patch

from gpustack.routes import inference_backend as routes
from gpustack.schemas.inference_backend import InferenceBackend
from gpustack.schemas.models import Model, ModelInstance
from gpustack.schemas.workers import GPUDeviceStatus
from gpustack.worker.backends.custom import CustomServer
from gpustack.worker.serve_manager import is_ready


def upload(path: str) -> Any:
    """Calls the handler behind the form in which an administrator pastes the file."""
    with (
        patch.object(InferenceBackend, "one_by_fields", AsyncMock(return_value=None)),
        patch.object(
            InferenceBackend,
            "create",
            AsyncMock(side_effect=lambda _, backend: backend),
        ),
    ):
        backend = asyncio.run(
            routes.create_inference_backend_from_yaml(
                None, MagicMock(), {"content": Path(path).read_text()}
            )
        )
    routes.validate_custom_suffix(backend.backend_name, backend.version_configs)
    return backend


def main(action: str, deployment: dict[str, Any]) -> Any:
    backend, cards = upload(deployment["file"]), list(range(deployment["cards"]))
    model = Model(
        name=deployment["name"],
        backend=backend.backend_name,
        backend_version=deployment["version"],
        backend_parameters=deployment["parameters"],
    )
    instance = ModelInstance(
        worker_id=1,
        worker_ip="127.0.0.1",
        port=int(deployment["port"]),
        gpu_indexes=cards,
        gpu_type="cuda",
    )
    if action == "ready":
        return is_ready(
            backend.backend_name, instance, backend.health_check_path, model
        )

    server = CustomServer.__new__(
        CustomServer
    )  # its constructor calls GPUStack's server
    server.inference_backend, server._model, server._model_instance = (
        backend,
        model,
        instance,
    )
    server._model_path = deployment["folder"]
    devices = [GPUDeviceStatus(index=card, type="cuda") for card in cards]
    server._worker = SimpleNamespace(
        id=1,
        ip=instance.worker_ip,
        ifname="lo",
        status=SimpleNamespace(gpu_devices=devices),
    )
    entrypoint = backend.get_container_entrypoint(model.backend_version)
    arguments, _ = server._build_command_args(entrypoint)
    return entrypoint + arguments


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], json.loads(sys.argv[2]))))
