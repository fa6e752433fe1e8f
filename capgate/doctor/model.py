"""The model endpoint, asked directly: no tools, authz or sandbox take part."""

from collections.abc import AsyncIterator

from authz.config.file import Config
from authz.formats.ijson import JsonObject
from authz.vocabulary.errors import CapgateError
from capgate.doctor.diagnosis import Diagnosis, failure
from launcher.relay.provider import configured_provider


async def check_model(config: Config) -> AsyncIterator[Diagnosis]:
    try:
        if (provider := configured_provider(config)) is None:
            yield Diagnosis("endpoint", "skipped", "The config has no `model:` section.")
            return
        request: JsonObject = {"messages": [{"role": "user", "content": "Answer with the one word: OK"}]}
        # Anthropic requires this field, and some of OpenAI's models refuse it.
        await provider.complete(request | ({"max_tokens": 16} if provider.api == "anthropic" else {}))
    except CapgateError as error:
        yield failure("endpoint", error, "Correct `model:`.")
    else:
        yield Diagnosis("endpoint", "ok", f"{provider.name} answered at {provider.url}.")
