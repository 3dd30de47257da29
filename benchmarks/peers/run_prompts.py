"""Optimises one task's prompt with GEPA or DSPy's MIPROv2, and prints its test score and its calls of the model."""

import json
import re
import sys
import urllib.request
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))
from language.tasks import TASKS

PEER, TASK, URL, FOLDER, CALLS = sys.argv[1:]
TRAIN, TEST = (
    [json.loads(line) for line in Path(FOLDER, f"{part}.jsonl").read_text().splitlines()] for part in ("train", "test")
)
VALIDATION_ROWS = 16
# GEPA needs a text to start from. This is the one that the model's own template gives.
START = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
calls = 0


def ask(messages: list[Any], max_tokens: int, temperature: float) -> str:
    global calls
    calls += 1
    body = json.dumps({"messages": messages, "max_tokens": max_tokens, "temperature": temperature}).encode()
    request = urllib.request.Request(f"{URL}/v1/chat/completions", body, {"content-type": "application/json"})
    with urllib.request.urlopen(request) as response:
        return str(json.load(response)["choices"][0]["message"]["content"])


def score(reply: str, answer: str) -> float:
    return TASKS[TASK].check([reply], [answer])[0]


def by_gepa() -> list[float]:
    import gepa
    from gepa.adapters.default_adapter.default_adapter import EvaluationResult

    def reply(messages: list[Any]) -> str:
        return ask(messages, TASKS[TASK].max_tokens, 0)

    def evaluate(row: Any, text: str) -> Any:
        return EvaluationResult(score(text, row["answer"]), f"The right reply is: {row['answer']}", None)

    rows = [{"input": row["prompt"], "answer": row["answer"], "additional_context": {}} for row in TRAIN]
    best = gepa.optimize(
        seed_candidate={"system_prompt": START},
        trainset=rows[VALIDATION_ROWS:],
        valset=rows[:VALIDATION_ROWS],
        task_lm=reply,
        evaluator=evaluate,
        reflection_lm=lambda text: ask([{"role": "user", "content": text}], 256, 0.8),
        max_metric_calls=int(CALLS),
    ).best_candidate["system_prompt"]
    asked = ([{"role": "system", "content": best}, {"role": "user", "content": row["prompt"]}] for row in TEST)
    return [score(reply(messages), row["answer"]) for messages, row in zip(asked, TEST, strict=True)]


def by_mipro() -> list[float]:
    import dspy

    class Lenient(dspy.ChatAdapter):  # type: ignore[misc]
        """A small model often leaves out the field markers, which would cost a second call, or end the search."""

        def parse(self, signature: Any, completion: str) -> Any:
            try:
                return super().parse(signature, completion)
            except dspy.utils.exceptions.AdapterParseError:
                return dict.fromkeys(signature.output_fields, re.sub(r"\[\[ ## \w+ ## ]]", "", completion).strip())

    global calls
    # DSPy's field markers need room beside the answer.
    options = {"api_base": f"{URL}/v1", "api_key": "none", "cache": False, "model_type": "chat"}
    model = dspy.LM("openai/model", max_tokens=TASKS[TASK].max_tokens + 32, temperature=0, **options)
    writer = dspy.LM("openai/model", max_tokens=256, temperature=0.8, **options)
    dspy.configure(lm=model, adapter=Lenient())
    rows = [dspy.Example(request=row["prompt"], reply=row["answer"]).with_inputs("request") for row in TRAIN]
    search = dspy.MIPROv2(
        lambda row, found, trace=None: score(found.reply or "", row.reply),
        prompt_model=writer,
        auto=None,
        num_candidates=3,
        max_errors=10_000,
    )
    program = search.compile(
        dspy.Predict("request -> reply"),
        trainset=rows[VALIDATION_ROWS : 3 * VALIDATION_ROWS],
        valset=rows[:VALIDATION_ROWS],
        num_trials=max(1, int(CALLS) // VALIDATION_ROWS - 3),
        minibatch=False,
        program_aware_proposer=False,
    )
    scores = [score(program(request=row["prompt"]).reply or "", row["answer"]) for row in TEST]
    calls = len(model.history) + len(writer.history)
    return scores


if __name__ == "__main__":
    scores = by_gepa() if PEER == "gepa" else by_mipro()
    print("\n" + json.dumps({"score": sum(scores) / len(scores), "calls": calls - len(TEST)}))
