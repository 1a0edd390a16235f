"""Fine-tunes DistilGPT2 once in each storage format, and prints a table of held-out losses.

    python -m bench.finetune

The text is Python's own reference manual. Arithmetic is float32 throughout, so that only the
storage of weights, gradients and state differs. The model is downloaded from huggingface.co.
"""

from pydoc_data.topics import topics

import torch
import transformers

import fastopt.torch as ft

MODEL, STEPS, LENGTH, ROWS, RATE = "distilbert/distilgpt2", 80, 96, 2, 5e-5
FORMATS = [
    (torch.float32, {}),
    (torch.float32, {"state_dtype": "bfloat16"}),
    (torch.float32, {"state_dtype": "int8"}),
    (torch.bfloat16, {}),
    (torch.bfloat16, {"state_dtype": "bfloat16"}),
    (torch.bfloat16, {"state_dtype": "int8"}),
    (torch.float16, {}),
    (torch.bfloat16, {"stochastic_rounding": False}),
]


def passages() -> tuple[torch.Tensor, torch.Tensor]:
    paragraphs = dict.fromkeys(p for text in topics.values() for p in text.split("\n\n"))
    text = " ".join(" ".join(paragraphs).split())
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(MODEL)(text).input_ids)
    rows = tokens[: len(tokens) // LENGTH * LENGTH].view(-1, LENGTH)
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
    return rows[: STEPS * ROWS], rows[-48:]


@torch.no_grad()
def held_out_loss(model: torch.nn.Module, rows: torch.Tensor) -> float:
    return torch.stack([model(part, labels=part).loss for part in rows.split(8)]).mean().item()


def main() -> None:
    (train, held_out), baseline = passages(), None
    print("| Weights | State | Bytes a parameter | Held-out loss | Against float32 |")
    print("| --- | --- | --- | --- | --- |")
    for dtype, options in FORMATS:
        model = transformers.AutoModelForCausalLM.from_pretrained(MODEL).eval()  # no dropout
        if baseline is None:
            print(f"| before tuning | | | {held_out_loss(model, held_out):.4f} | |")
        stored = [param.detach().to(dtype, copy=True) for param in model.parameters()]
        optimizer = ft.AdamW(stored, RATE, **options)
        for batch in train.split(ROWS):
            model(batch, labels=batch).loss.backward()
            for param, weights in zip(model.parameters(), stored, strict=True):
                weights.grad, param.grad = param.grad.to(dtype), None
            optimizer.step()
            torch._foreach_copy_([param.data for param in model.parameters()], stored)
        loss = held_out_loss(model, held_out)
        baseline = baseline or loss
        state = sum(t.nbytes for entry in optimizer.state.values() for t in entry.values())
        size = 2 * dtype.itemsize + state / sum(weights.numel() for weights in stored)
        name = str(dtype).removeprefix("torch.") + ", to nearest" * (
            "stochastic_rounding" in options
        )
        cells = name, options.get("state_dtype", "float32"), f"{size:.3g}", f"{loss:.4f}"
        print(f"| {' | '.join(cells)} | {loss / baseline - 1:+.2%} |", flush=True)


if __name__ == "__main__":
    main()
