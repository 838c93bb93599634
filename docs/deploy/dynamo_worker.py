"""A worker for NVIDIA Dynamo that passes token ids to a running `stoic serve`, and back.

Dynamo's front end renders the chat template, tokenises, and cuts replies at stop strings.
"""

import argparse
import asyncio
import json
import logging
import os
import re
import signal
import sys
from collections.abc import AsyncGenerator
from typing import Any

import aiohttp
from dynamo.common.backend import EngineConfig, LLMEngine, LlmRegistration, WorkerConfig
from dynamo.common.backend.health_check import build_health_check_payload
from dynamo.common.backend.publisher import ZmqSource
from dynamo.common.backend.run import run
from dynamo.llm.exceptions import CannotConnect, Disconnected, InvalidArgument, Unknown

JSON = dict[str, Any]

# Dynamo's router takes a string in a KV event for a cache_salt only if it starts so.
SALT_PREFIX = "dynamo-cache-salt:"
HEALTH_SECONDS = 1
HEALTH_FAILURES = 3

log = logging.getLogger("stoic")


def completion_request(request: JSON) -> JSON:
    """Options keep Dynamo's names, which are vLLM's, so Stoic itself refuses those that it lacks."""
    if request.get("multi_modal_data"):
        raise InvalidArgument(
            "this worker passes on only text; send pictures to Stoic itself"
        )
    sampling = (request.get("sampling_options") or {}) | (
        request.get("extra_args") or {}
    ).get("sampling_options", {})
    if (sampling.get("n") or 1) > 1:
        raise InvalidArgument(
            "n must be 1, since Dynamo ends a reply with its first finished choice"
        )
    guided = sampling.pop("guided_decoding", None) or {}
    stop = request.get("stop_conditions") or {}
    output = request.get("output_options") or {}
    salt = (request.get("routing") or {}).get("cache_salt")
    body = {
        **sampling,
        "structured_outputs": {
            k: v for k, v in guided.items() if v is not None and k != "backend"
        }
        or None,
        "prompt": request["token_ids"],
        "prompt_embeds": request.get("prompt_embeds"),
        "max_tokens": -1 if stop.get("max_tokens") is None else stop["max_tokens"],
        "min_tokens": stop.get("min_tokens"),
        "ignore_eos": stop.get("ignore_eos"),
        "stop_token_ids": [
            t
            for kind in ("", "_visible", "_hidden")
            for t in stop.get("stop_token_ids" + kind) or []
        ],
        "bad_words": sampling.get("bad_words_token_ids"),
        "thinking_token_budget": stop.get("max_thinking_tokens"),
        "logprobs": output.get("logprobs"),
        # A stream would take 0 and carry no scores, so that is sent to be refused too.
        "prompt_logprobs": None if output.get("prompt_logprobs") is None else 1,
        "cache_salt": SALT_PREFIX + salt if salt else None,
        "return_token_ids": True,
        "return_tokens_as_token_ids": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    return {name: value for name, value in body.items() if value is not None}


def dynamo_chunk(choice: JSON) -> JSON:
    chunk = {"index": choice["index"], "token_ids": choice.get("token_ids") or []}
    if chunk["token_ids"] and (logprobs := choice.get("logprobs")):
        chunk["log_probs"] = logprobs["token_logprobs"]
        chunk["top_logprobs"] = [
            [
                {
                    "rank": rank,
                    "token_id": int(token.removeprefix("token_id:")),
                    "token": None,
                    "logprob": logprob,
                }
                for rank, (token, logprob) in enumerate(alternatives.items(), 1)
            ]
            for alternatives in logprobs["top_logprobs"]
        ]
    return chunk


class StoicEngine(LLMEngine):  # type: ignore[misc, unused-ignore]
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        key = os.environ.get("STOIC_API_KEY")
        self.http = aiohttp.ClientSession(
            args.url,
            headers={"Authorization": f"Bearer {key}"} if key else None,
            connector=aiohttp.TCPConnector(limit=0),  # Stoic has a queue of its own
            read_bufsize=1
            << 26,  # bounds a line, and the first repeats all the ids of the prompt
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
        )
        self.watcher: asyncio.Task[None] | None = None

    @classmethod
    async def from_args(
        cls, argv: list[str] | None = None
    ) -> tuple["StoicEngine", WorkerConfig]:
        parser = argparse.ArgumentParser(description=__doc__)
        add, env = parser.add_argument, os.environ.get
        add(
            "--model",
            required=True,
            help="hub id or folder that has the tokenizer and the chat template",
        )
        add(
            "--served-model-name",
            help="what clients call the model (default: what Stoic calls it)",
        )
        add(
            "--url",
            default="http://127.0.0.1:8000",
            help="of Stoic, whose key, if any, is in STOIC_API_KEY",
        )
        add(
            "--kv-events-endpoint",
            help="where Stoic publishes its KV-cache events, for --router-mode kv",
        )
        add("--namespace", default=env("DYN_NAMESPACE", "dynamo"))
        add("--discovery-backend", default=env("DYN_DISCOVERY_BACKEND", "etcd"))
        add("--request-plane", default=env("DYN_REQUEST_PLANE", "tcp"))
        add("--event-plane", default=env("DYN_EVENT_PLANE"))
        add("--dyn-tool-call-parser")
        add("--dyn-reasoning-parser")
        args = parser.parse_args(argv)
        return cls(args), WorkerConfig.from_runtime_config(
            args, args.model, args.served_model_name
        )

    async def start(self, worker_id: int) -> EngineConfig:
        log.info("waiting for Stoic at %s", self.args.url)
        while not await self.healthy():
            await asyncio.sleep(HEALTH_SECONDS)
        async with self.http.get("/v1/models") as response:
            if not response.ok:
                raise InvalidArgument(
                    f"Stoic answered {await response.text()}; check --url and STOIC_API_KEY"
                )
            model = (await response.json())["data"][0]
        async with self.http.get("/metrics") as response:
            caches = re.findall(
                r"^vllm:cache_config_info\{(.*)\}", await response.text(), re.MULTILINE
            )
        if len(caches) != 1:
            raise InvalidArgument(
                f"Stoic at {self.args.url} has {len(caches)} models; a worker needs it to have one"
            )
        cache = dict(re.findall(r'(\w+)="([^"]*)"', caches[0]))
        self.watcher = asyncio.create_task(self.leave_when_unhealthy())
        return EngineConfig(
            model=self.args.model,
            served_model_name=self.args.served_model_name or model["id"],
            llm=LlmRegistration(
                context_length=model["max_model_len"],
                kv_cache_block_size=int(cache["block_size"]),
                total_kv_blocks=int(cache["num_gpu_blocks"]),
            ),
        )

    async def kv_event_sources(self) -> list[ZmqSource]:
        return (
            [ZmqSource(self.args.kv_events_endpoint)]
            if self.args.kv_events_endpoint
            else []
        )

    async def health_check_payload(self) -> JSON:
        return dict(build_health_check_payload(bos_token_id=0))

    async def healthy(self) -> bool:
        try:
            async with self.http.get(
                "/health", timeout=aiohttp.ClientTimeout(total=5)
            ) as response:
                return bool(response.ok)
        except (aiohttp.ClientError, asyncio.TimeoutError):  # noqa: UP041, for Python 3.10
            return False

    async def leave_when_unhealthy(self) -> None:
        global exit_status
        failures = 0
        while failures < HEALTH_FAILURES:
            await asyncio.sleep(HEALTH_SECONDS)
            failures = 0 if await self.healthy() else failures + 1
        log.error("Stoic at %s is not healthy, so this worker stops", self.args.url)
        exit_status = 1
        signal.raise_signal(
            signal.SIGTERM
        )  # Dynamo then takes the worker out of service

    async def generate(self, request: JSON, context: Any) -> AsyncGenerator[JSON, None]:
        """Stoic cancels a request when its connection closes, which may be while it still queues."""
        chunks: asyncio.Queue[JSON | None] = asyncio.Queue()
        reader = asyncio.create_task(
            self.complete(completion_request(request), context.id(), chunks)
        )
        reader.add_done_callback(lambda _: chunks.put_nowait(None))
        stopped = asyncio.ensure_future(context.async_killed_or_stopped())
        stopped.add_done_callback(lambda _: reader.cancel())
        try:
            while chunk := await chunks.get():
                yield chunk
            yield (
                {"index": 0, "token_ids": [], "finish_reason": "cancelled"}
                if reader.cancelled()
                else reader.result()
            )
        finally:
            stopped.cancel()
            reader.cancel()

    async def complete(
        self, body: JSON, request_id: str, chunks: asyncio.Queue[JSON | None]
    ) -> JSON:
        """Queues a reply's chunks but for the last, which it returns with the usage.

        Dynamo may move a request to another worker after CannotConnect or Disconnected.
        """
        last: JSON = {}
        try:
            async with self.http.post(
                "/v1/completions", json=body, headers={"X-Request-Id": request_id}
            ) as response:
                if not response.ok:
                    error = {
                        400: InvalidArgument,
                        413: InvalidArgument,
                        429: CannotConnect,
                        503: CannotConnect,
                    }
                    raise error.get(response.status, Unknown)(
                        (await response.json())["error"]["message"]
                    )
                async for line in response.content:
                    event = (
                        json.loads(line.removeprefix(b"data: "))
                        if line.startswith(b"data: {")
                        else {}
                    )
                    if "error" in event:
                        raise Disconnected(event["error"]["message"])
                    for choice in event.get("choices", []):
                        if choice["finish_reason"]:
                            last = dynamo_chunk(choice) | {
                                "finish_reason": choice["finish_reason"]
                            }
                        elif choice.get("token_ids"):
                            chunks.put_nowait(dynamo_chunk(choice))
                    if event.get("usage"):
                        last["completion_usage"] = event["usage"]
        except (aiohttp.ClientError, json.JSONDecodeError) as error:
            raise Disconnected(f"Stoic at {self.args.url}: {error}") from error
        if "finish_reason" not in last:
            raise Disconnected(f"Stoic at {self.args.url} broke off its reply")
        return last

    async def cleanup(self) -> None:
        if self.watcher:
            self.watcher.cancel()
        await self.http.close()


exit_status = 0

if __name__ == "__main__":
    run(StoicEngine)
    sys.exit(exit_status)
