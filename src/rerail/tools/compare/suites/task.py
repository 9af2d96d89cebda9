from rerail.guard.wire.events import Json

Task = tuple[Json, tuple[str, ...]]  # a request's messages and tools, and the right answers if there are any


def asking(question: str, *answers: object, **fields: object) -> Task:
    return {"messages": [{"role": "user", "content": question}], **fields}, tuple(map(str, answers))
