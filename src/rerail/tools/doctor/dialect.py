"""Builds requests in a form that this server takes. Some servers refuse a field, a role or a stream."""

from dataclasses import dataclass, field
from uuid import uuid4

from rerail.guard.wire.events import Json
from rerail.guard.wire.ollama import API_CHAT, API_GENERATE
from rerail.guard.wire.request import CHAT, COMPLETIONS
from rerail.tools.doctor.findings import Case
from rerail.tools.doctor.tasks import Task, greeting, user
from rerail.tools.trials.server import ANY_LENGTH, Server
from rerail.tools.trials.trial import Trial

NO_PENALTIES: Json = {"frequency_penalty": 0, "presence_penalty": 0, "repetition_penalty": 1}
MILD: Json = {"temperature": 0.6, "top_p": 0.9, "top_k": 40}
SPECIALS: Json = {"skip_special_tokens": False}
CONTINUE: Json = {"continue_final_message": True, "add_generation_prompt": False}
_OWN_PENALTIES: dict[str, Json] = {
    "llamacpp": {"repeat_penalty": 1, "dry_multiplier": 0},
    "ollama": {"repeat_penalty": 1},
}
_REFUSED = (400, 404, 405, 422, 500, 501)


@dataclass
class Dialect:
    server: Server
    native: bool = False  # Ollama's own API, which alone applies and overrides a Modelfile's sampling
    whole: bool = False
    has_system: bool = True
    refused: set[str] = field(default_factory=set)  # fields
    context_length: int = ANY_LENGTH  # in tokens, if the server declares it

    @property
    def no_penalties(self) -> Json:
        return NO_PENALTIES | _OWN_PENALTIES.get(self.server.engine.name, {})

    def accepted(self, fields: Json) -> Json:
        return {name: value for name, value in fields.items() if name not in self.refused}

    def uncached(self) -> Json:
        """Returns the fields that make one request miss the prefix cache."""
        fields = self.server.engine.bypass(uuid4().hex)
        return {} if self.refused & fields.keys() else fields

    async def learn(self) -> Trial:
        """Tries forms of chat until one works, and then each extra field. Returns that reply, or the first refusal."""
        forms = [(False, False, True), (False, True, True), (False, False, False)]  # native, whole, with a system role
        if self.server.engine.name == "ollama":
            forms.insert(0, (True, False, True))
        refusals = []
        for form in forms:
            self.native, self.whole, self.has_system = form
            if (trial := await self._try({})).status not in _REFUSED:
                break
            refusals.append(trial)
        else:
            return refusals[0]
        extras = self.no_penalties | MILD | SPECIALS | self.uncached() | {"logprobs": True}
        if trial.status == 200 and (await self._try(extras)).status in _REFUSED:
            self.refused = {name for name in extras if (await self._try({name: extras[name]})).status in _REFUSED}
        self.context_length = await self.server.context_length()
        return trial

    async def _try(self, fields: Json) -> Trial:
        case = self.chat(greeting(uuid4().int)._replace(limit=1), fields)
        return await self.server.send(case.bodies[0], case.path, whole=case.whole)

    def chat(self, task: Task, fields: Json) -> Case:
        messages = task.messages
        if not self.has_system:
            messages = [user(f"{messages[0]['content']}\n\n{messages[1]['content']}"), *messages[2:]]
        if messages[-1]["role"] == "assistant":
            fields = fields | CONTINUE
        return self._case(API_CHAT if self.native else CHAT, {"messages": messages}, task, fields)

    def raw(self, prompt: str, task: Task, fields: Json) -> Case:
        if self.native:
            return self._case(API_GENERATE, {"prompt": prompt, "raw": True}, task, fields)
        return self._case(COMPLETIONS, {"prompt": prompt}, task, fields)

    def _case(self, path: str, body: Json, task: Task, fields: Json) -> Case:
        fields = self.accepted(fields)
        if self.native:
            body |= {name: fields.pop(name) for name in ("tools", "logprobs") if name in fields}
            body |= {"format": "json"} if fields.pop("response_format", None) else {}
            body["options"] = {name: value for name, value in fields.items() if name not in CONTINUE}
            body["options"]["num_predict"] = task.limit
        else:
            body |= fields | {"max_tokens": task.limit}
        return Case(path, (body,), expected=task.expected, ends=task.ends, whole=self.whole)
