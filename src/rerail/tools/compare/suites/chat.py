"""Greetings, after which a model runs past its turn, and open-ended writing, in which it loops."""

from random import Random

_FORMS = (
    "Hi! What do you know about {}?",
    "Hello. One sentence on {}, please.",
    "Thanks, that is all about {} for today.",
    "Is it worth learning about {}?",
    "Write a poem about {}.",
    "Write a ballad about {}.",
    "Write a bedtime story about {}.",
    "Write a toast to {}.",
    "Give me twenty facts about {}.",
    "Suggest thirty titles for a book about {}.",
    "Explain {} to a beginner.",
    "Write a letter to a friend about {}.",
    "What are the arguments for and against spending money on {}?",
    "Plan a week of lessons on {}.",
)
_TOPICS = (
    *("the ocean", "lighthouses", "beekeeping", "the night sky", "old railways", "sourdough bread", "volcanoes"),
    *("chess", "city parks", "the printing press", "migrating birds", "jazz", "deserts", "bicycles", "glaciers"),
    *("public libraries", "thunderstorms", "pottery", "the moon", "rivers", "clocks", "coral reefs", "bridges"),
    *("autumn", "map making", "windmills", "tea", "caves", "street markets", "telescopes"),
)
_MANNERS = (
    *("", " Keep the words simple.", " Be warm.", " Be formal.", " It is for a child.", " Take your time."),
    *(" A little humour is welcome.", " I am new to this."),
)


def draw(random: Random) -> str:
    return random.choice(_FORMS).format(random.choice(_TOPICS)) + random.choice(_MANNERS)
