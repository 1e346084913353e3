"""How each point moves over the years at equal loads. It needs the readings and the site file, and no model."""

from trainer.trends.analysis import Analysis, Trends, analyse_trends

__all__ = ["Analysis", "Trends", "analyse_trends"]
