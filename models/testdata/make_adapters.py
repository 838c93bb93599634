"""Writes adapters/: LoRA adapters that PEFT made for checkpoints/, with its logprobs.

Given names, it writes only those. PEFT starts B at zero, which would change nothing,
so each B is drawn large enough to move the logprobs far.
"""

import importlib
import json
import shutil
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import make_checkpoints as checkpoints
import safetensors.torch
import torch

hf = checkpoints.hf
peft: Any = importlib.import_module("peft")

HERE = Path(__file__).parent
PROMPT_TOKENS = 200
# Of an update's output, for an input of size 1.
GAIN = 0.25
LEAST_MOVE = 0.6
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
MLP = ["gate_proj", "up_proj", "down_proj"]
# PEFT takes a bare "up_proj" to mean the routed experts too.
BESIDE_EXPERTS = [*ATTENTION, "shared_expert_gate"] + [
    f"shared_expert.{name}" for name in MLP
]


@dataclass
class Fixture:
    base: str  # one of checkpoints/
    dtype: torch.dtype
    config: dict[str, Any]
    gguf: str = ""  # one of gguf/ with the base's shapes, to be scored too


FIXTURES = {
    "qwen3-all": Fixture(
        "qwen3",
        torch.bfloat16,
        {"r": 4, "lora_alpha": 8, "target_modules": "all-linear"},
    ),
    "qwen3-qv": Fixture(
        "qwen3",
        torch.float32,
        {
            "r": 2,
            "lora_alpha": 3,
            "target_modules": ["q_proj", "v_proj"],
            "use_rslora": True,
            # The first key that matches counts, which is not the first when sorted.
            # A key must match from a dot, so "proj" matches nothing.
            "rank_pattern": {"proj": 9, r"layers\.1\..*v_proj": 5, ".*v_proj": 3},
            "alpha_pattern": {"^model.layers.0.self_attn.q_proj": 7.5, r"(?!q)\w+": 1},
        },
    ),
    "llama3": Fixture(
        "llama3",
        torch.float16,
        {"r": 3, "lora_alpha": 2, "target_modules": "all-linear"},
        gguf="llama3-mixed",
    ),
    "qwen2-moe": Fixture(
        "qwen2-moe",
        torch.bfloat16,
        {"r": 2, "target_modules": BESIDE_EXPERTS + [f"mlp.{name}" for name in MLP]},
    ),
    "qwen3.5": Fixture(
        "qwen3.5", torch.bfloat16, {"r": 2, "target_modules": "all-linear"}
    ),
    # The bases of the rest are in converted/ too, where the hybrids' rows have moved.
    "qwen3-next": Fixture(
        "qwen3-next",
        torch.bfloat16,
        {
            "r": 2,
            "target_modules": [
                *BESIDE_EXPERTS,
                "in_proj_qkvz",
                "in_proj_ba",
                "out_proj",
            ],
        },
    ),
    "qwen3.5-vl": Fixture(
        "qwen3.5-vl",
        torch.bfloat16,
        {"r": 2, "target_modules": "all-linear", "exclude_modules": ".*visual.*"},
    ),
}


def load(base: str) -> Any:
    kind = (
        hf.AutoModelForImageTextToText
        if base.endswith("-vl")
        else hf.AutoModelForCausalLM
    )
    return kind.from_pretrained(HERE / "checkpoints" / base, dtype=torch.float32)


def load_gguf(fixture: Fixture) -> Any:
    """Keeps the base's config, since transformers reads no RoPE scaling from GGUF."""
    (path,) = (HERE / "gguf" / fixture.gguf).iterdir()
    dequantised = hf.AutoModelForCausalLM.from_pretrained(
        path.parent, gguf_file=path.name, dtype=torch.float32
    )
    model = load(fixture.base)
    model.load_state_dict(dequantised.state_dict())
    return model


def score(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    logits: torch.Tensor = model(input_ids=tokens[None]).logits[0, :-1]
    return logits.log_softmax(-1).gather(1, tokens[1:, None])[:, 0]


def randomise(model: Any) -> None:
    for name, module in model.named_modules():
        if isinstance(module, peft.tuners.lora.Linear):
            a, b = module.lora_A.default.weight, module.lora_B.default.weight
            gain = GAIN * checkpoints.GAINS.get(name.split(".")[-1], 1.0)
            a.normal_(0, a.shape[1] ** -0.5)
            b.normal_(0, gain / module.scaling["default"] / b.shape[1] ** 0.5)


def write(name: str, fixture: Fixture) -> None:
    torch.manual_seed(zlib.crc32(name.encode()))
    config = peft.LoraConfig(task_type="CAUSAL_LM", **fixture.config)
    model = peft.get_peft_model(load(fixture.base), config)
    randomise(model)
    model.peft_config["default"].base_model_name_or_path = fixture.base
    folder = HERE / "adapters" / name
    shutil.rmtree(folder, ignore_errors=True)
    model.to(fixture.dtype).save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink()
    saved = safetensors.torch.load_file(folder / "adapter_model.safetensors")

    # Tokens below 256 are bytes, which stand for no picture.
    tokens = torch.randint(256, (PROMPT_TOKENS,))
    logprobs = score(peft.PeftModel.from_pretrained(load(fixture.base), folder), tokens)
    reference = {
        "base": fixture.base,
        "tokens": tokens.tolist(),
        "logprobs": [round(logprob, 5) for logprob in logprobs.tolist()],
    }
    if fixture.gguf:
        on_gguf = score(
            peft.PeftModel.from_pretrained(load_gguf(fixture), folder), tokens
        )
        reference["gguf"] = fixture.gguf
        reference["gguf_logprobs"] = [round(logprob, 5) for logprob in on_gguf.tolist()]
    (folder.parent / f"{name}.json").write_text(json.dumps(reference) + "\n")

    move = (score(load(fixture.base), tokens) - logprobs).abs().max()
    print(f"{name}: {len(saved) // 2} modules move logprobs by up to {move:.2f}")
    if move < LEAST_MOVE:
        raise SystemExit("raise the gain")


def main() -> None:
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for name, fixture in FIXTURES.items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            write(name, fixture)


if __name__ == "__main__":
    main()
