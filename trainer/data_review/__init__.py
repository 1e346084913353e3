"""Reviews a site's history for instrument faults before anything is learnt from it."""

from trainer.data_review.finding import DataFinding
from trainer.data_review.review import DataReview, review_data

__all__ = ["DataFinding", "DataReview", "review_data"]
