"""The client of an OpenAI-compatible model, with its failures translated."""

from collections.abc import AsyncGenerator, Sequence

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import Runnable
from langchain_openai import ChatOpenAI
from openai import APIStatusError
from pydantic import SecretStr

from upstream_agent.agents.graph.reader import finish_reason
from upstream_agent.agents.meter import Usage
from upstream_agent.agents.travel.writing import Token
from upstream_agent.conversations import Said
from upstream_agent.failures import ModelFailed, log

SILENCE_LIMIT = 120


def connect(name: str, base_url: str | None, key: str | None) -> ChatOpenAI:
    return ChatOpenAI(
        model=name,
        base_url=base_url,
        api_key=SecretStr(key or "unused"),
        timeout=SILENCE_LIMIT,
        max_retries=0,  # the agents retry, since they can also do so in mid-stream
        stream_usage=True,
        use_responses_api=False,
    )


async def generate(
    model: Runnable[LanguageModelInput, AIMessage], messages: LanguageModelInput
) -> AsyncGenerator[AIMessageChunk, None]:
    """One whole reply, or `ModelFailed`. A provider's own words may quote the key: none pass."""
    finished = False
    try:
        async for chunk in model.astream(messages):
            assert isinstance(chunk, AIMessageChunk)
            # Gateways report a provider's failure in mid-stream as the finish reason "error".
            finished |= chunk.response_metadata.get("finish_reason", "error") != "error"
            yield chunk
    except APIStatusError as error:
        status = error.status_code
        log.warning("the model's endpoint answered %d (%r)", status, error.code)
        passing = status in (408, 429) or status >= 500
        raise ModelFailed(f"The model answered with status {status}.", passing=passing) from None
    except Exception as error:
        log.warning("the model call failed with %s", type(error).__name__)
        raise ModelFailed("The connection to the model failed.", passing=True) from None
    if not finished:
        raise ModelFailed("The model's reply was cut short.", passing=True)


class ModelWriter:
    """The model as the travel agent's writer."""

    notice = None

    def __init__(self, model: ChatOpenAI) -> None:
        self._model = model
        self.name = model.model_name

    async def write(self, messages: Sequence[Said], usage: Usage) -> AsyncGenerator[Token, None]:
        async for chunk in generate(self._model, messages):
            if counts := chunk.usage_metadata:
                usage.tokens = counts["input_tokens"], counts["output_tokens"]
            yield Token(str(chunk.text), finish_reason(chunk))
