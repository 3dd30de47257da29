"""Needs `pip install vaderSentiment`, the sentiment classifier of Hutto and Gilbert (2014)."""

from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

CLASSIFIER = SentimentIntensityAnalyzer()
# Two kind words reach this. Paying for more would teach the model to heap them up.
KIND_ENOUGH = 0.6


def kindness(completions: list[str]) -> list[float]:
    leanings = (CLASSIFIER.polarity_scores(text)["compound"] for text in completions)
    return [max(0.0, min(1.0, leaning / KIND_ENOUGH)) for leaning in leanings]
