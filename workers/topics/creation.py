"""Creates the topics that gateways share, when a gateway starts."""

import logging
import time
from collections.abc import Callable

from workers.topics.admin import Admin
from workers.topics.shared import BLOCKS, SHARED_TOPICS, SharedTopicError

logger = logging.getLogger(__name__)

_PAUSE_S = 1.0


def create_shared_topics(admin: Callable[[], Admin]) -> None:
    """Keep trying while Kafka is away, or has too few brokers. `admin` gives the current client."""
    missing, existed, has_warned = list(SHARED_TOPICS), {}, False
    while missing:
        refusals = []
        for topic in list(missing):
            try:
                existed[topic.suffix] = admin().ensure_topic(topic)
            except SharedTopicError as error:
                if not error.is_from_broker:
                    break
                refusals.append(error)
                if not error.denied:
                    continue
            missing.remove(topic)
        if refusals and not has_warned:
            has_warned = True
            warn_of_missing_topics(refusals)
        time.sleep(_PAUSE_S if missing else 0)
    # Every gateway creates the block list first, so the other topics show that it once existed.
    if existed.get(BLOCKS.suffix) is False and any(existed.values()):
        name = BLOCKS.name(admin().config)
        logger.error("%s was missing, and is now empty. Any blocks in it were lost.", name)


def warn_of_missing_topics(errors: list[SharedTopicError]) -> None:
    advice = "".join(dict.fromkeys(f" {error.advice}" for error in errors if error.advice))
    causes = "; ".join(map(str, errors))
    logger.warning("Serving without some of what gateways share. %s.%s", causes, advice)
