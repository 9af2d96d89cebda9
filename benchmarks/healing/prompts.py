"""Prompts that make a small model loop by itself. Retries are tuned on one half, and reported on the other."""

FORMS = {
    "prose": [
        "Write a long poem about {}.",
        "Write song lyrics about {} with a chorus.",
        "Write a ballad about {}.",
        "Write a lullaby about {}.",
        "Write a monologue for someone who misses {}.",
        "Write a short story about {}.",
        "List everything that comes to mind about {}.",
    ],
    "code": [
        "Write a Python class for {}, with tests.",
        "Write an SQL schema for {}.",
        "Write the CSS for a page about {}.",
    ],
    "reasoning": ["Think step by step: how much would it cost to visit {} for 17 days with 3 people?"],
}
SUBJECTS = {
    "tune": ["the ocean", "a lost dog", "an old train", "winter", "a garden"],
    "report": ["the desert", "a black cat", "the stars", "a lighthouse", "rain", "a mountain", "a school"],
}
SAMPLINGS = [{"temperature": 0}, {"temperature": 0.6, "top_p": 0.8}]


def requests(half):
    """Yields the kind and the body of each request. Half are greedy, and half sampled."""
    for kind, forms in FORMS.items():
        for row, subject in enumerate(SUBJECTS[half]):
            for column, form in enumerate(forms):
                sampling = SAMPLINGS[(row + column) % 2] | {"seed": row * 100 + column}
                yield kind, {"messages": [{"role": "user", "content": form.format(subject)}], **sampling}
